/* Data that is dead, unless a stale word or an integer is taken for a pointer to it. */
#include "shapes.h"

/* Only the tail is held, but one stale pointer to an old node keeps every later one. */
static u64 extend_queue(long count, node *(*allocate)(long)) {
    node *volatile tail = allocate(0);
    u64 checksum = 0;
    for (long at = 0; at < count; at++) {
        checksum = mix(checksum, tail->value);
        tail = tail->next = allocate(at);
    }
    return checksum;
}

static node *small_node(long at) { return new_node(sizeof(node), NULL, at); }

static node *node_of_any_size(long at) { return new_node(at % 1000 ? 16 + at % 13 * 24 : 50 * KIB, NULL, at); }

static node *node_from_batch(long at) {
    static node *batch;
    node *made = batch ? batch : must(GC_malloc_many(sizeof(node)));
    batch = GC_NEXT(made);
    *made = (node){NULL, at};
    return made;
}

static u64 queue(long scale) { return extend_queue(20000000 * scale, small_node); }

static u64 queue_mixed(long scale) { return extend_queue(3000000 * scale, node_of_any_size); }

static u64 queue_batched(long scale) { return extend_queue(20000000 * scale, node_from_batch); }

static void *extend_own_queue(void *count) { return (void *)extend_queue((long)count, small_node); }

static u64 queue_threads(long scale) {
    pthread_t other = start_thread(extend_own_queue, (void *)(5000000 * scale));
    u64 checksum = extend_queue(5000000 * scale, small_node);
    return mix(checksum, join_thread(other));
}

static u64 use_buffer(unsigned char *buffer, long size, long number) {
    memset(buffer, number, size);
    return buffer[size / 2];
}

static u64 ignore_off_page(long scale) {
    long count = 700 * scale;
    volatile u64 *integers = must(GC_MALLOC_UNCOLLECTABLE(count * sizeof *integers));
    u64 checksum = 0, random = 1;
    for (long at = 0; at < count; at++) {
        void *buffer = must(at % 2 ? GC_MALLOC_IGNORE_OFF_PAGE(MIB) : GC_MALLOC_ATOMIC_IGNORE_OFF_PAGE(MIB));
        checksum = mix(checksum, use_buffer(buffer, MIB, at));
        integers[at] = (u64)buffer + MIB / 4 + random_below(&random, MIB / 2);
    }
    return checksum;
}

/* The integers are there before the objects, so a collector can see them and allocate elsewhere. */
static u64 allocate_among_integers(long integer_count, long count, long size) {
    volatile u64 *integers = must(GC_MALLOC_UNCOLLECTABLE(integer_count * sizeof *integers));
    u64 checksum = 0, random = 1;
    for (long at = 0; at < integer_count; at++) {
        integers[at] = (u64)integers - 512 * MIB + random_below(&random, 1024 * MIB);
    }
    GC_gcollect();
    for (long at = 0; at < count; at++) checksum = mix(checksum, use_buffer(must(GC_MALLOC(size)), size, at));
    return checksum;
}

static u64 integers_large(long scale) { return allocate_among_integers(4000, 20000 * scale, 256 * KIB); }

static u64 integers_medium(long scale) { return allocate_among_integers(30000, 100000 * scale, 24 * KIB); }

const shape retention_shapes[] = {
    {"queue", queue, 2, "A queue of which only the tail is held"},
    {"queue-mixed", queue_mixed, 5, "The same, with nodes of 16 bytes to 50 KiB"},
    {"queue-batched", queue_batched, 4, "The same, with nodes from `GC_malloc_many`"},
    {"queue-threads", queue_threads, 4, "The same, in each of two threads"},
    {"ignore-off-page", ignore_off_page, 8, "`_ignore_off_page` objects of 1 MiB, with an integer inside each"},
    {"integers-large", integers_large, 1, "Buffers of 256 KiB die among 4,000 integers that look like addresses"},
    {"integers-medium", integers_medium, 1, "Buffers of 24 KiB die among 30,000 such integers"},
    {0},
};
