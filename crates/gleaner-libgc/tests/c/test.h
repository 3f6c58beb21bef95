/* What the tests share. Each runs in a process of its own. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api.h"
#include "system.h"

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define NOINLINE __attribute__((noinline))
#define KEEP(value) ({ __asm__ volatile("" : : "r"(value) : "memory"); })
#define REPEAT(i, count) for (size_t i = 0; i < (size_t)(count); i++)
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

#define DEFINE_TEST(on_libgc, name)                                \
    static void name(void);                                        \
    __attribute__((constructor)) static void enrol_##name(void) {  \
        enrol(__FILE__, #name, on_libgc, name);                    \
    }                                                              \
    static void name(void)

/* Passes on both libraries. */
#define TEST(name) DEFINE_TEST("passes", name)
/* Fails on libgc 8.2.2. */
#define BETTER(name) DEFINE_TEST("fails", name)
/* Says nothing about libgc, where it is unspecified or a matter of luck. */
#define OURS(name) DEFINE_TEST("unspecified", name)

void enrol(const char *file, const char *name, const char *on_libgc, action *body);
_Noreturn void fail(const char *file, int line, const char *condition);

/* Objects whose deaths can be seen. A stale word may keep a few alive, so tests judge them in a batch. */
enum { BATCH = 100 };
typedef struct {
    void *links[BATCH];
} Batch;

Batch *new_batch(void);
void *watch(Batch *, size_t index, void *object);
/* Stores `offset` bytes past the start of each of a batch of new objects in `places`. */
Batch *fill(void **places, size_t size, size_t offset);
/* These collect first. */
bool all_survive(const Batch *), most_die(const Batch *);

/* For a test of what only stopped marking does, when the suite is run in incremental mode. */
#define MARKING_IS_STOPPED() unsetenv("GLEANER_OPTIONS")

/* Clears the stale words below the caller's frame. */
void wipe_stack(void);
/* Collects with no stale words on the stack. */
void collect(void);
/* Allocates and scribbles on garbage, so that a lost object is overwritten. */
void churn(size_t bytes);
void await(atomic_int *flag, int value);

/* Diverts a descriptor until `captured`, which returns what was written. */
void capture(int descriptor);
const char *captured(void);
size_t occurrences(const char *text, const char *part);
