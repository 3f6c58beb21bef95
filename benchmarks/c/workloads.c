/* `trees` and `splay` of docs/workloads.md, written against gleaner.h. Prints one JSON line.
 *
 * Usage: workloads trees|splay small|full OPTIONS [live]
 * With `live` it also collects at the point where the most is kept, and the time is not valid.
 *
 * Roots are a shadow stack, or with -DSCAN_STACK the native one. -DCOMPRESSED makes slots 32 bits.
 * Any allocation may collect. */
#define _POSIX_C_SOURCE 200809L
#include <gleaner.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#ifndef _WIN32
#include <sys/resource.h>
#endif

typedef uint64_t u64;

#ifdef COMPRESSED
typedef uint32_t ref;
#define HEAP_FLAGS GLEANER_COMPRESSED
#define REF(object) gleaner_compress(thread, object)
#define GET(slot) gleaner_expand(thread, slot)
#define SET(slot, word) gleaner_store32(thread, &(slot), word)
#else
typedef void *ref;
#define HEAP_FLAGS 0
#define REF(object) (object)
#define GET(slot) (slot)
#define SET(slot, word) gleaner_store(thread, &(slot), word)
#endif

/* KEEP makes a local variable, a pointer or a struct of them, a root until RELEASE. */
#ifdef SCAN_STACK
#define THREAD_FLAGS GLEANER_SCAN_NATIVE_STACK
#define KEEP(roots) (void)0
#define RELEASE() (void)0
#else
#define THREAD_FLAGS 0
#define KEEP(roots)      \
    gleaner_frame frame; \
    gleaner_push_frame(thread, &frame, &(roots), sizeof(roots))
#define RELEASE() gleaner_pop_frame(thread, &frame)
#endif

typedef struct {
    gleaner_header header;
    ref left, right;
    u64 value;
} Node;

typedef struct {
    gleaner_header header;
    ref first, second;
} Pair;

typedef struct {
    gleaner_header header;
    ref left, right, payload;
    u64 key;
} SplayNode;

typedef struct {
    gleaner_array_header header;
    uint8_t data[];
} Bytes;

typedef struct {
    void *first, *second;
} Children;

static gleaner_heap *heap;
static const gleaner_type *node_type, *pair_type, *splay_type, *bytes_type;
static bool measures_live;
static size_t live_bytes;

static inline void require(bool has_worked) {
    if (__builtin_expect(has_worked, 1)) return;
    fprintf(stderr, "workloads: %s\n", gleaner_error_message());
    exit(1);
}

static gleaner_statistics statistics(void) {
    gleaner_statistics totals;
    require(!gleaner_get_statistics(heap, &totals));
    return totals;
}

static void measure_live(gleaner_thread *thread) {
    if (!measures_live) return;
    require(!gleaner_collect(thread, GLEANER_COLLECT_FULL));
    live_bytes = statistics().used;
}

#define GOLDEN UINT64_C(0x9E3779B97F4A7C15)

static u64 next(u64 *state) {
    u64 z = *state += GOLDEN;
    z = (z ^ z >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ z >> 27) * UINT64_C(0x94D049BB133111EB);
    return z ^ z >> 31;
}

static u64 fold(u64 h, u64 x) { return ((h << 5 | h >> 59) ^ x) * GOLDEN; }

/* ---- trees ---- */

static inline Node *new_node(gleaner_thread *thread, u64 value) {
    Node *made = gleaner_new(thread, node_type, sizeof *made);
    require(made);
    made->value = value;
    return made;
}

static Node *build(gleaner_thread *thread, int depth, u64 value) {
    if (depth == 0) return new_node(thread, value);
    Children children = {build(thread, depth - 1, 2 * value), NULL};
    KEEP(children);
    children.second = build(thread, depth - 1, 2 * value + 1);
    Node *made = new_node(thread, value);
    made->left = REF(children.first), made->right = REF(children.second);
    RELEASE();
    return made;
}

static u64 digest(gleaner_thread *thread, const Node *node) {
    if (!node->left) return node->value;
    u64 left = digest(thread, GET(node->left));
    return node->value + 3 * left + 5 * digest(thread, GET(node->right));
}

/* Not inlined, so that no stale copy of the root stays in the caller's frame. */
static __attribute__((noinline)) u64 temporary_tree(gleaner_thread *thread, int depth, u64 value) {
    return digest(thread, build(thread, depth, value));
}

static u64 trees(gleaner_thread *thread, bool is_full) {
    const int deepest = is_full ? 20 : 16;
    u64 random = 1, h = 0;
    Node *kept = build(thread, deepest, next(&random));
    KEEP(kept);
    measure_live(thread);
    for (int depth = 4; depth <= deepest; depth += 2)
        for (u64 left = (u64)1 << (deepest - depth + 2); left > 0; left--)
            h = fold(h, temporary_tree(thread, depth, next(&random)));
    RELEASE();
    return fold(h, digest(thread, kept));
}

/* ---- splay ---- */

static inline Bytes *new_bytes(gleaner_thread *thread, size_t length, u64 fill) {
    Bytes *made = gleaner_new_array_uninit(thread, bytes_type, length);
    require(made);
    memset(made->data, (uint8_t)fill, length);
    return made;
}

static u64 probe(const Bytes *bytes) {
    size_t length = bytes->header.length;
    return length << 16 | (u64)bytes->data[0] << 8 | bytes->data[length - 1];
}

static Pair *payload(gleaner_thread *thread, int depth, u64 v) {
    Children children = {depth ? (void *)payload(thread, depth - 1, 3 * v + 1) : new_bytes(thread, 40, v), NULL};
    KEEP(children);
    children.second = depth ? (void *)payload(thread, depth - 1, 5 * v + 2) : new_bytes(thread, 16 + (v & 31), v >> 8);
    Pair *made = gleaner_new(thread, pair_type, sizeof *made);
    require(made);
    made->first = REF(children.first), made->second = REF(children.second);
    RELEASE();
    return made;
}

static SplayNode *splay_to_top(gleaner_thread *thread, SplayNode *top, u64 key) {
    SplayNode *low = NULL, *high = NULL, *low_last = NULL, *high_last = NULL;
    while (key != top->key) {
        if (key < top->key) {
            SplayNode *child = GET(top->left);
            if (child && key < child->key) {
                SET(top->left, child->right), SET(child->right, REF(top));
                top = child;
            }
            if (!top->left) break;
            if (high_last) SET(high_last->left, REF(top));
            else high = top;
            high_last = top, top = GET(top->left);
        } else {
            SplayNode *child = GET(top->right);
            if (child && key > child->key) {
                SET(top->right, child->left), SET(child->left, REF(top));
                top = child;
            }
            if (!top->right) break;
            if (low_last) SET(low_last->right, REF(top));
            else low = top;
            low_last = top, top = GET(top->right);
        }
    }
    if (low_last) SET(low_last->right, top->left), SET(top->left, REF(low));
    if (high_last) SET(high_last->left, top->right), SET(top->right, REF(high));
    return top;
}

static void insert(gleaner_thread *thread, SplayNode **root, u64 key) {
    Pair *load = payload(thread, 3, key);
    KEEP(load);
    SplayNode *made = gleaner_new(thread, splay_type, sizeof *made);
    require(made);
    made->payload = REF(load), made->key = key;
    RELEASE();
    if (*root) {
        SplayNode *top = splay_to_top(thread, *root, key);
        if (key < top->key)
            SET(made->left, top->left), SET(made->right, REF(top)), SET(top->left, 0);
        else
            SET(made->right, top->right), SET(made->left, REF(top)), SET(top->right, 0);
    }
    *root = made;
}

static u64 take(gleaner_thread *thread, SplayNode **root, u64 key) {
    SplayNode *taken = splay_to_top(thread, *root, key);
    Pair *pair = GET(taken->payload);
    for (int bit = 0; bit < 3; bit++) pair = GET(taken->key >> bit & 1 ? pair->second : pair->first);
    u64 sample = taken->key + probe(GET(pair->first)) + 3 * probe(GET(pair->second));
    if (taken->left) {
        *root = splay_to_top(thread, GET(taken->left), taken->key);
        SET((*root)->right, taken->right);
    } else {
        *root = GET(taken->right);
    }
    SET(taken->left, 0), SET(taken->right, 0);
    return sample;
}

static u64 splay(gleaner_thread *thread, bool is_full) {
    u64 random = 3, h = 0;
    SplayNode *root = NULL;
    KEEP(root);
    for (int left = is_full ? 50000 : 4000; left > 0; left--) insert(thread, &root, next(&random));
    measure_live(thread);
    for (int left = is_full ? 600000 : 40000; left > 0; left--) {
        insert(thread, &root, next(&random));
        h = fold(h, take(thread, &root, next(&random)));
    }
    while (root) h = fold(h, take(thread, &root, 0));
    RELEASE();
    return h;
}

/* ---- Running ---- */

static const gleaner_type *define(const char *name, size_t size, uint64_t references, size_t element_size) {
    gleaner_layout layout = {.name = name, .size = size, .references = references, .element_size = element_size};
    const gleaner_type *type = gleaner_define_type(heap, &layout);
    require(type);
    return type;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
    measures_live = count == 5 && !strcmp(arguments[4], "live");
    if (count != 4 + measures_live || (strcmp(arguments[1], "trees") && strcmp(arguments[1], "splay")) ||
        (strcmp(arguments[2], "small") && strcmp(arguments[2], "full"))) {
        fputs("usage: workloads trees|splay small|full OPTIONS [live]\n", stderr);
        return 2;
    }
    heap = gleaner_heap_new(&(gleaner_heap_options){.flags = HEAP_FLAGS, .options = arguments[3]});
    require(heap);
    node_type = define("Node", sizeof(Node), GLEANER_SLOTS(Node, left, right), 0);
    pair_type = define("Pair", sizeof(Pair), GLEANER_SLOTS(Pair, first, second), 0);
    splay_type = define("SplayNode", sizeof(SplayNode), GLEANER_SLOTS(SplayNode, left, payload), 0);
    bytes_type = define("Bytes", sizeof(Bytes), 0, 1);

    double began = now();
    gleaner_thread *thread = gleaner_attach(heap, &(gleaner_thread_options){.flags = THREAD_FLAGS});
    require(thread);
    u64 checksum = (strcmp(arguments[1], "trees") ? splay : trees)(thread, !strcmp(arguments[2], "full"));
    double seconds = now() - began;

#ifdef _WIN32
    struct { long ru_maxrss; } usage = {0}; /* Memory is compared only on Linux. */
#else
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
#endif
    printf("{\"workload\":\"%s\",\"size\":\"%s\",\"checksum\":\"%016" PRIx64 "\",\"seconds\":%.6f,\"max_rss_mib\":%.1f,"
           "\"full_collections\":%" PRIu64 ",\"live_bytes\":%zu}\n",
           arguments[1], arguments[2], checksum, seconds, (double)usage.ru_maxrss / 1024, statistics().full_collections,
           live_bytes);
    require(!gleaner_detach(thread) && !gleaner_heap_free(heap));
}
