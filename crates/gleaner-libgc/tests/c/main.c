/* Usage: suite                 lists the tests as "FILE NAME WHAT-IT-DOES-ON-LIBGC"
 *        suite LIBRARY NAME    runs one, having checked that LIBRARY is the libgc in use */
#include "test.h"

#include <fcntl.h>

enum { MOST_TESTS = 300, WRONG_USE = 99 };

static struct {
    const char *file, *name, *on_libgc;
    action *body;
} tests[MOST_TESTS];
static size_t test_count;

void enrol(const char *file, const char *name, const char *on_libgc, action *body) {
    CHECK(test_count < MOST_TESTS);
    tests[test_count++] = (typeof(*tests)){strrchr(file, '/') + 1, name, on_libgc, body};
}

static int diverted = -1, original, diversion;

void fail(const char *file, int line, const char *condition) {
    if (diverted >= 0) fputs(captured(), stderr);
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    _exit(1);
}

Batch *new_batch(void) { return calloc(1, sizeof(Batch)); }

void *watch(Batch *batch, size_t index, void *object) {
    CHECK(object);
    batch->links[index] = batch;
    CHECK(GC_general_register_disappearing_link(&batch->links[index], GC_base(object)) == 0);
    return object;
}

NOINLINE Batch *fill(void **places, size_t size, size_t offset) {
    Batch *batch = new_batch();
    REPEAT(i, BATCH) places[i] = (char *)watch(batch, i, GC_malloc(size)) + offset;
    return batch;
}

static size_t survivors(const Batch *batch) {
    size_t count = 0;
    collect();
    REPEAT(i, BATCH) count += batch->links[i] != NULL;
    return count;
}

bool all_survive(const Batch *batch) { return survivors(batch) == BATCH; }
bool most_die(const Batch *batch) { return survivors(batch) < BATCH / 10; }

NOINLINE void wipe_stack(void) {
    char area[16 * KIB] = {0};
    KEEP(area);
}

void collect(void) {
    wipe_stack();
    GC_gcollect();
}

NOINLINE void churn(size_t bytes) {
    for (size_t size = 8, done = 0; done < bytes; done += size, size = size % 256 + 8)
        memset(size % 16 ? GC_malloc(size) : GC_malloc_atomic(size), 0x55, size);
}

void await(atomic_int *flag, int value) {
    while (*flag < value) usleep(200);
}

void capture(int descriptor) {
    original = dup(diverted = descriptor);
    char *path = temporary_file();
#ifdef _WIN32
    diversion = open(path, O_RDWR | O_BINARY | O_TEMPORARY);
#else
    diversion = open(path, O_RDWR), unlink(path);
#endif
    CHECK(dup2(diversion, descriptor) >= 0);
}

const char *captured(void) {
    char *text = calloc(1, MIB);
    dup2(original, diverted);
    diverted = -1;
    CHECK(lseek(diversion, 0, SEEK_SET) == 0 && read(diversion, text, MIB - 1) >= 0);
    return text;
}

size_t occurrences(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}

int main(int count, char **arguments) {
    if (count == 1) {
        REPEAT(i, test_count) printf("%s %s %s\n", tests[i].file, tests[i].name, tests[i].on_libgc);
        return 0;
    }
    if (count != 3 || !is_running_on(arguments[1])) {
        fprintf(stderr, "not running on %s\n", arguments[1]);
        return WRONG_USE;
    }
    start_process();
    REPEAT(i, test_count) {
        if (strcmp(tests[i].name, arguments[2])) continue;
        tests[i].body();
        return 0;
    }
    fprintf(stderr, "no test is called %s\n", arguments[2]);
    return WRONG_USE;
}
