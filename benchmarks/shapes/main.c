/* Usage: shapes [NAME SCALE]
 * Runs one shape at SCALE times its size and prints its checksum. With no arguments it lists the shapes. */
#include "shapes.h"
#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static const shape *const groups[] = {
    finalizer_shapes, retention_shapes, thread_shapes, buffer_shapes, sizing_shapes, root_shapes, NULL,
};

void fail(const char *why) {
    fprintf(stderr, "shapes: %s\n", why);
    exit(1);
}

static void run_in_child(const shape *chosen, long scale) {
    pid_t child = fork();
    if (child == 0) {
        GC_INIT();
        printf("%016" PRIx64 "\n", chosen->run(scale));
        exit(0);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0) fail("no process could be started");
    if (WIFSIGNALED(status)) fail(strsignal(WTERMSIG(status)));
    if (status) exit(1);
}

int main(int count, char **arguments) {
    if (count != 1 && (count != 3 || atol(arguments[2]) < 1)) fail("usage: shapes [NAME SCALE]");
    for (const shape *const *group = groups; *group; group++) {
        for (const shape *each = *group; each->name; each++) {
            if (count == 1) {
                printf("%s\t%s\n", each->name, each->description);
            } else if (!strcmp(each->name, arguments[1])) {
                for (int done = 0; done < each->processes; done++) run_in_child(each, atol(arguments[2]));
                return 0;
            }
        }
    }
    if (count != 1) fail("no shape has that name");
}
