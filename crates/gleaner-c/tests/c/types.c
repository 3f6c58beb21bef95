/* Layouts, tags, roots and the barrier. */
#include "test.h"

#include <setjmp.h>

/* A number that would be a reference in a slot. The collector must leave it alone. */
static uint64_t decoy;

/* Fills `count` slots from `offset` of root 0: each `period`-th with a box, and the rest with the decoy. */
static void fill(size_t offset, size_t count, size_t period) {
    decoy = encode(new_box(0));
    for (size_t index = 0; index < count; index++) {
        uint64_t word = index % period ? decoy : encode(new_box(index));
        if (index % period)
            memcpy(slot_at(root(0), offset, index), &word, slot_size);
        else
            store_word(slot_at(root(0), offset, index), word);
    }
}

/* Twice, so that the holder is young at first and then old. */
static void survives(size_t offset, size_t count, size_t period) {
    for (int way = 0; way < 6; way++) {
        fill(offset, count, period);
        collect_in_turn(way);
        for (size_t index = 0; index < count; index++) {
            uint64_t word = load_word(slot_at(root(0), offset, index));
            CHECK(index % period ? word == decoy : number_of(decode(word)) == index);
        }
    }
}

static void every_third(uint64_t *bitmap, size_t first, size_t count) {
    for (size_t bit = first; bit < first + count; bit += 3) bitmap[bit / 64] |= UINT64_C(1) << bit % 64;
}

TEST_EACH_ENCODING(a_bitmap_may_have_any_length) {
    start("heap=8m,workers=2,verify");
    for (size_t count = 1; count < 1000; count = count * 4 + 1) {
        uint64_t bitmap[16] = {0};
        every_third(bitmap, 8 / slot_size, count);
        const gleaner_type *type = DEFINE(.name = "record", .size = 8 + count * slot_size, .long_references = bitmap);
        set_root(0, gleaner_new(self, type, type->size));
        survives(8, count, 3);
    }
    finish();
}

TEST_EACH_ENCODING(arrays_of_references_and_of_structs) {
    start("heap=8m,workers=2,verify");
    set_root(0, new_vector(9000));
    survives(16, 9000, 1);
    const gleaner_type *triples = DEFINE(.name = "triples", .size = 24, .element_size = 3 * slot_size, .element_references = 1);
    set_root(0, gleaner_new_array(self, triples, 50));
    survives(24, 150, 3);
    uint64_t bitmap[3] = {0};
    every_third(bitmap, 0, 150);
    const gleaner_type *rows = DEFINE(.name = "rows", .size = 16, .element_size = 150 * slot_size, .long_element_references = bitmap);
    set_root(0, gleaner_new_array(self, rows, 40));
    survives(16, 150 * 40, 3);
    finish();
}

static void trace_even(void *object, const gleaner_visit *visit, gleaner_slots *slots) {
    for (size_t index = (visit->start + 1) & ~(size_t)1; index < visit->end; index += 2)
        (slot_size == 4 ? gleaner_report32 : gleaner_report)(slots, slot_at(object, 16, index), 1);
}

TEST_EACH_ENCODING(a_callback_reports_the_odd_case) {
    start("heap=8m,workers=2,verify");
    const gleaner_type *type = DEFINE(.name = "evens", .size = 16, .element_size = slot_size, .trace = trace_even, .data = &decoy);
    set_root(0, gleaner_new_array(self, type, 9000));
    survives(16, 9000, 2);
    CHECK(gleaner_type_of(root(0))->data == &decoy && !strcmp(gleaner_type_of(root(0))->name, "evens"));
    finish();
}

TEST(leaves_of_every_length_are_zeroed_and_keep_their_bytes) {
    typedef struct {
        gleaner_array_header header;
        uint32_t hash;
        unsigned char bytes[];
    } string;
    start("heap=2m,verify");
    const gleaner_type *type = DEFINE(.name = "string", .size = offsetof(string, bytes), .element_size = 1);
    set_root(0, new_vector(100));
    for (size_t turn = 0; turn < 100000; turn++) {
        size_t length = turn % 100;
        string *made = (turn % 3 ? gleaner_new_array : gleaner_new_array_uninit)(self, type, length);
        for (size_t index = 0; turn % 3 && index < length; index++) CHECK(!made->bytes[index] && !made->hash);
        memset(made->bytes, (int)length, length);
        string *old = get(root(0), length);
        for (size_t index = 0; old && index < length; index++) CHECK(old->bytes[index] == length);
        set(root(0), length, made);
    }
    CHECK(statistics().collections > 3);
    finish();
}

TEST_EACH_ENCODING(a_word_that_fails_the_tag_test_is_a_number) {
    start("heap=4m,verify");
    set_root(0, new_vector(1));
    set_root(1, new_box(1));
    uint64_t not_a_reference[] = {
        [PLAIN] = (uintptr_t)&decoy, [LOW_TAGS] = encode(root(1)) ^ 1, [NAN_BOXED] = (uintptr_t)root(1),
        [COMPRESSED] = UINT32_MAX,   [COMPRESSED_TAGS] = encode(root(1)) ^ 1,
    };
    void *before = root(1);
    store_word(slot_at(root(0), 16, 0), not_a_reference[current]);
    collect_in_every_way();
    CHECK(root(1) != before && load_word(slot_at(root(0), 16, 0)) == not_a_reference[current]);
    finish();
}

static jmp_buf escape;

static void descend(uint64_t depth) {
    if (depth == 0) longjmp(escape, 1);
    box *held = new_box(depth);
    gleaner_frame frame;
    gleaner_push_frame(self, &frame, &held, sizeof held);
    collect_in_turn((int)depth);
    CHECK(number_of(held) == depth);
    if (number_of(held)) descend(depth - 1);
    gleaner_pop_frame(self, &frame);
}

TEST(popping_a_frame_drops_those_that_a_longjmp_left) {
    start("heap=4m,verify");
    gleaner_frame frame;
    gleaner_push_frame(self, &frame, NULL, 0);
    if (!setjmp(escape)) descend(10);
    CHECK(statistics().used >= 9 * sizeof(box));
    gleaner_pop_frame(self, &frame);
    OK(gleaner_collect(self, GLEANER_COLLECT_FULL));
    CHECK(statistics().used == 0);
    finish();
}

static void report_one(void *slot, gleaner_slots *slots) {
    gleaner_report(slots, slot, 1);
    gleaner_flush(slots);
}

TEST(callbacks_report_the_roots_of_heaps_and_threads) {
    box *global = NULL, *local = NULL;
    start_with((gleaner_heap_options){.options = "heap=4m,verify", .trace_roots = report_one, .data = &global},
               (gleaner_thread_options){.trace_roots = report_one, .data = &local});
    box *before = global = new_box(1);
    local = new_box(2);
    collect_in_every_way();
    CHECK(global != before && number_of(global) == 1 && number_of(local) == 2);
    finish();
}

TEST_EACH_ENCODING(references_shuffled_in_every_kind_of_pause_survive) {
    enum { COUNT = 2000 };
    start("heap=4m,region=4k,workers=2,verify,stress=401");
    set_root(0, new_vector(COUNT));
    static uint64_t expected[COUNT];
    for (uint64_t turn = 0; turn < 30000; turn++) {
        size_t from = turn < COUNT ? turn : (size_t)rand() % COUNT, to = (size_t)rand() % COUNT;
        uint64_t made = encode(new_box(turn));
        void *source = slot_at(root(0), 16, from), *target = slot_at(root(0), 16, to);
        store_word(source, made);
        expected[from] = turn;
        if (turn < COUNT) continue;
        uint64_t displaced = gleaner_swap(self, target, made);
        CHECK(gleaner_compare_exchange(self, source, 0, displaced) == made);
        CHECK(gleaner_compare_exchange(self, source, made, displaced) == made);
        expected[from] = expected[to];
        expected[to] = turn;
    }
    for (size_t index = 0; index < COUNT; index++) CHECK(number_of(get(root(0), index)) == expected[index]);
    gleaner_statistics totals = statistics();
    CHECK(totals.marking_cycles && totals.full_collections && totals.copied && totals.max_pause_ns);
    finish();
}

TEST(a_thread_may_collect_only_at_polls) {
    start_with((gleaner_heap_options){.options = "heap=4m,verify"}, (gleaner_thread_options){.flags = GLEANER_EXPLICIT_SAFEPOINTS});
    while (gleaner_new_array(self, vector_type, 100)) {}
    LAST_ERROR_IS(GLEANER_OUT_OF_MEMORY, "without a collection");
    CHECK(statistics().collections == 0);
    OK(gleaner_safepoint(self));
    OK(gleaner_reserve(self, 16 + 8 * 300000));
    void *vector = new_vector(300000);
    for (size_t index = 0; index < 300000; index++) CHECK(!get(vector, index));
    finish();
}
