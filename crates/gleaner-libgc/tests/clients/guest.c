/* Loads that show what the heap takes from its process, for scripts/external/guest.
 * Usage: guest keep MB | leak OWNED-BYTES | start */
#include <gc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LINKS = 1000, LINK_BYTES = 32 };

/* Keeps `megabytes` in lists, and replaces each `rounds` times. Returns an exit status. */
static int keep(size_t megabytes, size_t rounds) {
    size_t count = megabytes * 1000000 / (LINKS * LINK_BYTES);
    void **lists = GC_MALLOC_UNCOLLECTABLE(count * sizeof *lists);
    for (size_t at = 0; at < count * rounds; at++) {
        void **list = NULL;
        for (int length = 0; length < LINKS; length++) {
            void **link = GC_MALLOC(LINK_BYTES - 8);
            if (!link) return 1;
            *link = list, list = link;
        }
        lists[at % count] = list;
    }
    return 0;
}

static void release(void *owner, void *owned) { (void)owner, free(owned); }

/* Leaks objects that each own `size` bytes from malloc, until one is refused. */
static int leak(size_t size) {
    static void *volatile leaked;
    for (void **owner; (owner = GC_MALLOC(LINK_BYTES - 8)); leaked = owner) {
        *owner = leaked;
        if (size) GC_REGISTER_FINALIZER_NO_ORDER(owner, release, memset(malloc(size), 1, size), NULL, NULL);
    }
    return 0;
}

int main(int count, char **arguments) {
    GC_INIT();
    if (count == 3 && !strcmp(arguments[1], "keep")) return keep(strtoul(arguments[2], NULL, 10), 6);
    if (count == 3 && !strcmp(arguments[1], "leak")) return leak(strtoul(arguments[2], NULL, 10));
    if (count == 2 && !strcmp(arguments[1], "start")) return keep(10, 1);
    fputs("usage: guest keep MB | leak OWNED-BYTES | start\n", stderr);
    return 2;
}
