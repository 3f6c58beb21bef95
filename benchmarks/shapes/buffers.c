/* Large objects, and objects that the program frees itself. */
#include "shapes.h"

static u64 keep_sparse(long count, long size, void *(*allocate)(size_t)) {
    u64 **buffers = must(GC_MALLOC(count * sizeof *buffers));
    u64 checksum = 0;
    for (long at = 0; at < count; at++) *(buffers[at] = must(allocate(size))) = at;
    for (long at = 0; at < count; at++) checksum = mix(checksum, *buffers[at]);
    return checksum;
}

static u64 sparse(long scale) { return keep_sparse(5000 * scale, 64 * KIB, GC_malloc_atomic); }

static u64 sparse_medium(long scale) { return keep_sparse(10000 * scale, 20 * KIB, GC_malloc_atomic); }

static u64 sparse_huge(long scale) { return keep_sparse(100 * scale, 3 * MIB, GC_malloc_atomic); }

static u64 holes(long scale) {
    long count = 16000 * scale;
    u64 **kept = must(GC_MALLOC(count * sizeof *kept));
    u64 checksum = 0;
    for (long at = 0; at < count; at++) *(kept[at] = must(GC_MALLOC_ATOMIC(48000))) = at;
    for (long at = 0; at < count; at += 2) GC_FREE(kept[at]), kept[at] = NULL;
    for (long at = 0; at < 20000 * scale; at++) {
        volatile u64 *buffer = must(GC_MALLOC_ATOMIC(600 * KIB));
        *buffer = at;
        checksum = mix(checksum, *buffer);
        GC_FREE((void *)buffer);
    }
    for (long at = 1; at < count; at += 2) checksum = mix(checksum, *kept[at]);
    return checksum;
}

static u64 fill_repeatedly(long count, long size, void *(*allocate)(size_t), int frees) {
    u64 checksum = 0;
    for (long at = 0; at < count; at++) {
        volatile unsigned char *buffer = memset(must(allocate(size)), at, size);
        checksum = mix(checksum, buffer[at % size]);
        if (frees) GC_FREE((void *)buffer);
    }
    return checksum;
}

static u64 scratch(long scale) { return fill_repeatedly(1000, 10 * MIB * scale, GC_malloc_atomic, 1); }

static u64 scratch_scanned(long scale) { return fill_repeatedly(500, 10 * MIB * scale, GC_malloc, 1); }

static u64 scratch_dropped(long scale) { return fill_repeatedly(500, 10 * MIB * scale, GC_malloc_atomic, 0); }

static u64 growing(long scale) {
    u64 checksum = 0;
    for (int round = 0; round < 30; round++) {
        long capacity = 16, length = 4000000 * scale;
        u64 *vector = must(GC_MALLOC_ATOMIC(capacity * sizeof *vector));
        for (long at = 0; at < length; at++) {
            if (at == capacity) vector = must(GC_REALLOC(vector, (capacity += capacity / 2) * sizeof *vector));
            vector[at] = at;
        }
        for (long at = 0; at < length; at += 500) checksum = mix(checksum, vector[at]);
    }
    return checksum;
}

static u64 mixed_buffers(long scale) {
    long entries = 500 * scale;
    unsigned char **cache = must(GC_MALLOC(entries * sizeof *cache));
    u64 checksum = 0, random = 1;
    for (long at = 0; at < 80 * entries; at++) {
        long size = 2 * KIB << random_below(&random, 9);
        size += random_below(&random, size);
        unsigned char **entry = &cache[random_below(&random, entries)];
        if (*entry) checksum = mix(checksum, (*entry)[KIB]);
        *entry = memset(must(GC_MALLOC_ATOMIC(size)), at, size);
    }
    return checksum;
}

static u64 replace_and_free(long entries, long count, void *(*allocate)(size_t)) {
    u64 **table = must(GC_MALLOC(entries * sizeof *table));
    u64 checksum = 0, random = 1;
    for (long at = 0; at < count; at++) {
        u64 **entry = &table[random_below(&random, entries)];
        if (*entry) checksum = mix(checksum, **entry);
        GC_FREE(*entry);
        *entry = NULL;
        *(*entry = must(allocate(16 + random_below(&random, 240)))) = at;
    }
    return checksum;
}

static u64 freed(long scale) { return replace_and_free(50000 * scale, 10000000 * scale, GC_malloc); }

static u64 uncollectable(long scale) {
    return replace_and_free(50000 * scale, 10000000 * scale, GC_malloc_uncollectable);
}

const shape buffer_shapes[] = {
    {"sparse", sparse, 30, "5,000 atomic buffers of 64 KiB, of which only the start is written"},
    {"sparse-medium", sparse_medium, 12, "The same, with 10,000 of 20 KiB"},
    {"sparse-huge", sparse_huge, 80, "The same, with 100 of 3 MiB"},
    {"holes", holes, 3, "8,000 holes of 48 KB, and then buffers of 600 KiB made and freed"},
    {"scratch", scratch, 3, "An atomic buffer of 10 MiB is made, filled and freed, again and again"},
    {"scratch-scanned", scratch_scanned, 3, "The same, from `GC_malloc`"},
    {"scratch-dropped", scratch_dropped, 2, "The same, atomic and left to the collector"},
    {"growing", growing, 2, "Vectors grow to 32 MB through `GC_realloc`"},
    {"mixed-buffers", mixed_buffers, 1, "500 buffers of 2 KiB to 1 MiB are replaced at random"},
    {"freed", freed, 1, "50,000 small objects are freed and replaced at random"},
    {"uncollectable", uncollectable, 1, "The same, with uncollectable objects"},
    {0},
};
