/* Programs with more roots than objects. */
#include "shapes.h"

static u64 descend(long depth) {
    node *volatile held = new_node(sizeof(node), NULL, depth);
    u64 checksum = make_garbage(200);
    if (depth) checksum = mix(checksum, descend(depth - 1));
    return mix(checksum, held->value);
}

static void *descend_from(void *depth) { return (void *)descend((long)depth); }

static u64 deep_stack(long scale) {
    long depth = 100000 * scale;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 * depth);
    pthread_t thread;
    if (pthread_create(&thread, &attributes, descend_from, (void *)depth)) fail("no thread could be started");
    return join_thread(thread);
}

static u64 garbage_beside_ranges(long count, long words, long garbage) {
    /* The gaps keep the ranges from merging. */
    long stride = words + 64;
    node **memory = must(calloc(count * stride, sizeof *memory));
    for (long at = 0; at < count; at++) {
        node **range = &memory[at * stride];
        GC_add_roots(range, range + words);
        for (long word = 0; word < words; word += 100) range[word] = new_node(sizeof(node), NULL, word);
    }
    u64 checksum = make_garbage(garbage);
    for (long word = 0; word < count * stride; word++) checksum += sum_list(memory[word]);
    return checksum;
}

static u64 large_roots(long scale) { return garbage_beside_ranges(1, 4 * MIB * scale, 20000000 * scale); }

/* libgc has room for 2,048 ranges, so it is their length that scales. */
static u64 many_roots(long scale) { return garbage_beside_ranges(1500, 16 * scale, 20000000); }

const shape root_shapes[] = {
    {"deep-stack", deep_stack, 1, "Recursion 100,000 deep, with an object and some garbage in each frame"},
    {"large-roots", large_roots, 1, "Garbage beside 32 MiB of roots"},
    {"many-roots", many_roots, 1, "Garbage beside 1,500 small ranges of roots"},
    {0},
};
