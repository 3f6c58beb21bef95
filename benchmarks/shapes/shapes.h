/* What the shapes share. A shape is a pattern of allocation that real programs have. */
#define GC_THREADS
#include <gc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t u64;

#define KIB (1L << 10)
#define MIB (1L << 20)

typedef struct {
    const char *name;
    /* Returns a checksum of what it read back from the heap. It must not depend on when collections came. */
    u64 (*run)(long scale);
    /* A shape that is over too soon to be timed runs in several processes, one after another. */
    int processes;
    const char *description;
} shape;

/* Each ends with an empty entry. */
extern const shape buffer_shapes[], finalizer_shapes[], retention_shapes[], root_shapes[], sizing_shapes[],
    thread_shapes[];

typedef struct node {
    struct node *next;
    u64 value;
} node;

_Noreturn void fail(const char *why);

static inline void *must(void *memory) {
    if (!memory) fail("out of memory");
    return memory;
}

/* Knuth's linear congruential generator, without its weak low bits. */
static inline u64 random_below(u64 *state, u64 bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (*state >> 24) % bound;
}

static inline u64 mix(u64 checksum, u64 value) { return checksum * 1000003 + value; }

static inline node *new_node(size_t size, node *next, u64 value) {
    node *made = must(GC_MALLOC(size));
    *made = (node){next, value};
    return made;
}

static inline node *new_list(long length, size_t size) {
    node *list = NULL;
    for (long at = 0; at < length; at++) list = new_node(size, list, at);
    return list;
}

static inline u64 sum_list(const node *list) {
    u64 sum = 0;
    for (; list; list = list->next) sum += list->value;
    return sum;
}

/* Makes `count` small objects that die at once. */
static inline u64 make_garbage(long count) {
    u64 sum = 0;
    for (long at = 0; at < count; at++) sum += new_node(16 + at % 3 * 16, NULL, at)->value;
    return sum;
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
    /* Thousands of default stacks would not fit under the cap on address space. */
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 * KIB);
    pthread_t thread;
    if (pthread_create(&thread, &attributes, body, argument)) fail("no thread could be started");
    pthread_attr_destroy(&attributes);
    return thread;
}

static inline u64 join_thread(pthread_t thread) {
    void *result;
    if (pthread_join(thread, &result)) fail("a thread could not be joined");
    return (u64)result;
}
