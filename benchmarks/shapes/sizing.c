/* Loads whose cost depends on when the heap collects and how far it grows. */
#include "shapes.h"

/* Like LilyPond, it builds up a document among much garbage. */
static u64 build_document(long scale, int divisor) {
    GC_set_free_space_divisor(divisor);
    long parts = 20000 * scale;
    node **document = must(GC_MALLOC(parts * sizeof *document));
    u64 checksum = 0;
    for (long at = 0; at < parts; at++) {
        document[at] = new_list(50, 24 + at % 4 * 16);
        checksum = mix(checksum, make_garbage(600));
    }
    for (long at = 0; at < parts; at++) checksum = mix(checksum, sum_list(document[at]));
    return checksum;
}

static u64 divisor_1(long scale) { return build_document(scale, 1); }
static u64 divisor_2(long scale) { return build_document(scale, 2); }
static u64 divisor_3(long scale) { return build_document(scale, 3); }
static u64 divisor_6(long scale) { return build_document(scale, 6); }
static u64 divisor_20(long scale) { return build_document(scale, 20); }

static u64 expanded(long scale) {
    if (!GC_expand_hp(100 * MIB * scale)) fail("the heap was not expanded");
    return build_document(scale, 3);
}

static u64 garbage_beside(long live_count, long garbage) {
    node *live = new_list(live_count, 24);
    u64 checksum = make_garbage(garbage);
    return mix(checksum, sum_list(live));
}

static u64 live_tiny(long scale) { return garbage_beside(1000 * scale, 30000000); }

static u64 live_small(long scale) { return garbage_beside(300000 * scale, 20000000 * scale); }

static u64 live_atomic(long scale) {
    long count = 500000 * scale;
    char **strings = must(GC_MALLOC(count * sizeof *strings));
    for (long at = 0; at < count; at++) strings[at] = memset(must(GC_MALLOC_ATOMIC(120)), at % 100, 120);
    u64 checksum = make_garbage(20000000 * scale);
    for (long at = 0; at < count; at++) checksum = mix(checksum, strings[at][119]);
    return checksum;
}

/* Each phase leaves a few survivors scattered among cells of a size that no later phase asks for. */
static u64 phases(long scale) {
    node *survivors = NULL;
    for (long size = 24; size < 1500; size += size / 4) {
        long count = 24 * MIB * scale / size;
        node **made = must(GC_MALLOC(count * sizeof *made));
        for (long at = 0; at < count; at++) made[at] = new_node(size, NULL, at);
        for (long at = 0; at < count; at += 500) made[at]->next = survivors, survivors = made[at];
        GC_FREE(made);
    }
    return sum_list(survivors);
}

static u64 frames(long scale) {
    u64 checksum = 0;
    for (long frame = 0; frame < 3000 * scale; frame++) {
        GC_disable();
        checksum = mix(checksum, make_garbage(5000));
        GC_enable();
        GC_collect_a_little();
    }
    return checksum;
}

static u64 forced(long scale) {
    node *live = new_list(5000 * scale, 24);
    u64 checksum = 0;
    for (int round = 0; round < 5000; round++) {
        checksum = mix(checksum, make_garbage(100));
        GC_gcollect();
    }
    return mix(checksum, sum_list(live));
}

const shape sizing_shapes[] = {
    {"divisor-1", divisor_1, 2, "A document grows to 53 MiB among garbage, with `GC_free_space_divisor` at 1"},
    {"divisor-2", divisor_2, 2, "The same at 2"},
    {"divisor-3", divisor_3, 2, "The same at 3, the default"},
    {"divisor-6", divisor_6, 1, "The same at 6"},
    {"divisor-20", divisor_20, 1, "The same at 20"},
    {"expanded", expanded, 2, "The same at 3, after `GC_expand_hp` of 100 MiB"},
    {"live-tiny", live_tiny, 1, "Garbage beside 1,000 live objects"},
    {"live-small", live_small, 1, "Garbage beside 9 MiB of live objects"},
    {"live-atomic", live_atomic, 1, "Garbage beside 61 MiB of live strings"},
    {"phases", phases, 2, "Phases each fill 24 MiB with one size, of which one object in 500 survives"},
    {"frames", frames, 3, "Collection is off but for `GC_collect_a_little` between frames"},
    {"forced", forced, 2, "`GC_gcollect` after every 100 objects"},
    {0},
};
