/* Objects whose death the program waits for, since they own something that the collector cannot see. */
#include "shapes.h"

typedef struct {
    u64 *owned;
    u64 number;
} owner;

static void release(void *object, void *unused) {
    owner *dead = object;
    if (*dead->owned != dead->number) fail("a finalizer found its object changed");
    free(dead->owned);
}

static owner *new_owner(size_t owned_size, u64 number) {
    owner *made = must(GC_NEW(owner));
    *made = (owner){memset(must(malloc(owned_size)), 1, owned_size), number};
    *made->owned = number;
    GC_REGISTER_FINALIZER(made, release, NULL, NULL, NULL);
    return made;
}

static u64 drop_owners(long count, size_t owned_size) {
    u64 checksum = 0;
    for (long at = 0; at < count; at++) checksum = mix(checksum, *new_owner(owned_size, at)->owned);
    return checksum;
}

static u64 finalizers(long scale) { return drop_owners(3000000 * scale, 200); }

static u64 finalizers_large(long scale) { return drop_owners(200000 * scale, 16 * KIB); }

/* Here and in the cache the live objects do not scale, since libgc would then take minutes. */
static u64 finalizers_beside_live(long scale) {
    node *live = new_list(250000, 48);
    u64 checksum = drop_owners(1500000 * scale, 200);
    return mix(checksum, sum_list(live));
}

static u64 finalizers_on_demand(long scale) {
    GC_set_finalize_on_demand(1);
    u64 checksum = 0;
    for (long batch = 0; batch < 3000 * scale; batch++) {
        checksum = mix(checksum, drop_owners(1000, 200));
        if (GC_should_invoke_finalizers()) GC_invoke_finalizers();
    }
    return checksum;
}

static u64 finalizers_cached(long scale) {
    long entries = 100000;
    owner **cache = must(GC_MALLOC(entries * sizeof *cache));
    u64 checksum = 0, random = 1;
    for (long at = 0; at < 10 * entries * scale; at++) {
        owner **entry = &cache[random_below(&random, entries)];
        if (*entry) checksum = mix(checksum, *(*entry)->owned);
        *entry = new_owner(200, at);
    }
    return checksum;
}

static u64 weak_table(long scale) {
    long entries = 100000 * scale;
    node **table = memset(must(GC_MALLOC_ATOMIC(entries * sizeof *table)), 0, entries * sizeof *table);
    u64 checksum = 0, random = 1;
    for (long at = 0; at < 50 * entries; at++) {
        u64 key = random_below(&random, entries);
        node *found = table[key];
        if (!found) {
            found = table[key] = new_node(64, NULL, key);
            if (GC_GENERAL_REGISTER_DISAPPEARING_LINK((void **)&table[key], found)) fail("a link was refused");
        }
        checksum = mix(checksum, found->value + make_garbage(2));
    }
    return checksum;
}

const shape finalizer_shapes[] = {
    {"finalizers", finalizers, 1, "3 million small objects each own 200 bytes from `malloc`, which a finalizer frees"},
    {"finalizers-large", finalizers_large, 1, "200,000 such objects each own 16 KiB"},
    {"finalizers-beside-live", finalizers_beside_live, 1, "1.5 million such objects die beside 250,000 live ones"},
    {"finalizers-on-demand", finalizers_on_demand, 1, "The program runs the finalizers after every 1,000 objects"},
    {"finalizers-cached", finalizers_cached, 1, "100,000 objects with finalizers are replaced at random"},
    {"weak-table", weak_table, 1, "A table of 100,000 disappearing links is filled again as they clear"},
    {0},
};
