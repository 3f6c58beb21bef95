/* Bad input. */
#include "test.h"

#define NEW_HEAP(...) gleaner_heap_new(&(gleaner_heap_options){__VA_ARGS__})
#define BAD_TYPE(text, ...) \
    IS_REFUSED(gleaner_define_type(heap, &(gleaner_layout){.name = "thing", __VA_ARGS__}), GLEANER_BAD_TYPE, text)

TEST(bad_options_are_named) {
    IS_REFUSED(NEW_HEAP(.options = "heep=1g"), GLEANER_BAD_OPTION, "`heep=1g`: the options are heap,");
    IS_REFUSED(NEW_HEAP(.options = "workers=\xff"), GLEANER_BAD_OPTION, "whole number");
    IS_REFUSED(NEW_HEAP(.heap = 100), GLEANER_BAD_OPTION, "1.0 MiB");
    IS_REFUSED(NEW_HEAP(.heap = SIZE_MAX), GLEANER_BAD_OPTION, "heap=");
    IS_REFUSED(NEW_HEAP(.flags = 64), GLEANER_BAD_OPTION, "unknown flags 0x40");
    IS_REFUSED(NEW_HEAP(.tag_mask = 15), GLEANER_BAD_OPTION, "covers address bits");
    IS_REFUSED(NEW_HEAP(.flags = GLEANER_COMPRESSED, .tag_mask = UINT64_C(1) << 63), GLEANER_BAD_OPTION, "low 3");
    IS_REFUSED(NEW_HEAP(.tag_mask = 1, .tag_test = 3), GLEANER_BAD_OPTION, "outside tag_mask");
    IS_REFUSED(NEW_HEAP(.tag_mask = 3, .tag_test = 1, .tag_value = 2), GLEANER_BAD_OPTION, "outside tag_test");
    IS_REFUSED(NEW_HEAP(.flags = GLEANER_COMPRESSED, .tag_mask = 1, .options = "heap=5g"), GLEANER_BAD_OPTION, "4.0 GiB");
}

static size_t limit_of(gleaner_heap *made) {
    CHECK((heap = made));
    size_t limit = statistics().limit;
    OK(gleaner_heap_free(heap));
    return limit >> 20;
}

TEST(the_environment_overrides_the_text_which_overrides_the_limit) {
    CHECK(limit_of(NEW_HEAP(.heap = 4 << 20)) == 4);
    CHECK(limit_of(NEW_HEAP(.heap = 4 << 20, .options = " Heap = 8 MiB\r\n")) == 8);
    setenv("GLEANER_OPTIONS", "heap=16m", 1);
    CHECK(limit_of(NEW_HEAP(.options = "heap=8m")) == 16 && limit_of(gleaner_heap_new(NULL)) == 16);
    CHECK(limit_of(NEW_HEAP(.flags = GLEANER_IGNORE_ENV, .options = "heap=8m")) == 8);
}

TEST(structs_may_be_older_or_newer_than_the_library) {
    struct {
        gleaner_heap_options known;
        uint64_t future;
    } newer = {{.heap = 4 << 20}, 0};
    CHECK(limit_of(gleaner_heap_new_sized(&newer.known, sizeof newer)) == 4);
    newer.future = 1;
    IS_REFUSED(gleaner_heap_new_sized(&newer.known, sizeof newer), GLEANER_BAD_OPTION, "use a newer library");
    IS_REFUSED(gleaner_heap_new_sized(&newer.known, 0), GLEANER_BAD_ARGUMENT, "0 bytes");
    newer.known.options = "beyond the older struct";
    CHECK(limit_of(gleaner_heap_new_sized(&newer.known, offsetof(gleaner_heap_options, options))) == 4);

    start("heap=4m");
    OK(gleaner_collect(self, GLEANER_COLLECT_FULL));
    struct {
        gleaner_statistics known;
        uint64_t future;
    } totals = {{.full_collections = 77}, 77};
    OK(gleaner_get_statistics_sized(heap, &totals.known, 8));
    CHECK(totals.known.collections == 1 && totals.known.full_collections == 77);
    OK(gleaner_get_statistics_sized(heap, &totals.known, sizeof totals));
    CHECK(totals.known.full_collections == 1 && totals.future == 0);
    finish();
}

static void no_slots(void *object, const gleaner_visit *visit, gleaner_slots *slots) {
    (void)object, (void)visit, (void)slots;
}

TEST(bad_types_are_named) {
    start("heap=4m");
    uint64_t far[2] = {0, 1 << 10};
    BAD_TYPE("bad type `thing`: a size of 0 has no room for the gleaner_header", .size = 0);
    BAD_TYPE("gleaner_array_header", .size = 8, .element_size = 8);
    BAD_TYPE("the most is 1.0 GiB", .size = SIZE_MAX, .long_references = far);
    BAD_TYPE("the most is 1.0 GiB", .size = 16, .element_size = SIZE_MAX);
    BAD_TYPE("bit 0 names offset 0, in the 8-byte header", .size = 16, .references = 1);
    BAD_TYPE("in the 16-byte header", .size = 24, .element_size = 1, .references = 2);
    BAD_TYPE("offset 16, outside the object of 20 bytes", .size = 20, .references = 4);
    BAD_TYPE("bit 74 ", .size = 70 * 8, .long_references = far);
    BAD_TYPE("outside the element of 8 bytes", .size = 16, .element_size = 8, .element_references = 2);
    BAD_TYPE("outside the element of 0 bytes", .size = 16, .element_references = 1);
    BAD_TYPE("no element_size", .size = 16, .long_element_references = far);
    BAD_TYPE("both a short and a long", .size = 800, .references = 2, .long_references = far);
    BAD_TYPE("measure 12", .size = 16, .element_size = 12, .element_references = 1);
    BAD_TYPE("start at 20", .size = 20, .element_size = 8, .element_references = 1);
    BAD_TYPE("needs a `trace`", .size = 16, .flags = GLEANER_LOGGED);
    BAD_TYPE("past the first 64", .size = 800, .flags = GLEANER_LOGGED, .trace = no_slots, .long_references = far);
    BAD_TYPE("a weak type", .size = 24, .flags = GLEANER_WEAK, .element_size = 8);
    BAD_TYPE("a weak type", .size = 24, .flags = GLEANER_WEAK, .trace = no_slots);
    BAD_TYPE("no room for 2 weak", .size = 16, .flags = GLEANER_EPHEMERON);
    BAD_TYPE("unknown flags", .size = 16, .flags = 8);
    IS_REFUSED(gleaner_define_type(heap, &(gleaner_layout){.size = 8}), GLEANER_BAD_TYPE, "no name");

    new_box(0);
    IS_REFUSED(gleaner_new(self, box_type, 8), GLEANER_BAD_TYPE, "`box` has 16 bytes, not 8");
    IS_REFUSED(gleaner_new(self, vector_type, 0), GLEANER_BAD_TYPE, "use gleaner_new_array");
    IS_REFUSED(gleaner_new_array(self, box_type, 0), GLEANER_BAD_TYPE, "has no elements");
    IS_REFUSED(gleaner_new_array(self, vector_type, SIZE_MAX / 8 + 2), GLEANER_OUT_OF_MEMORY, "overflows");
    IS_REFUSED(gleaner_new_array(self, vector_type, 1 << 20), GLEANER_OUT_OF_MEMORY, "above the heap limit");
    CHECK(statistics().collections == 0);
    finish();
}

TEST(null_arguments_are_named) {
    start("heap=4m");
    IS_REFUSED(gleaner_attach(NULL, NULL), GLEANER_BAD_ARGUMENT, "`heap` is null");
    IS_REFUSED(gleaner_define_type(heap, NULL), GLEANER_BAD_ARGUMENT, "`layout` is null");
    IS_REFUSED(gleaner_pin_new(self, NULL), GLEANER_BAD_ARGUMENT, "`object` is null");
    IS_REFUSED(gleaner_pin_new(self, (char *)new_box(0) + 1), GLEANER_BAD_ARGUMENT, "remove its tags");
    FAILS(gleaner_blocking(self, NULL, NULL), GLEANER_BAD_ARGUMENT, "`wait` is null");
    FAILS(gleaner_register_finalizer(self, NULL, new_box(0)), GLEANER_BAD_ARGUMENT, "`queue` is null");
    FAILS(gleaner_collect(self, (gleaner_request)9), GLEANER_BAD_ARGUMENT, "9 is no gleaner_request");
    void *slots[3] = {0};
    FAILS(gleaner_add_roots(self, slots, 3), GLEANER_BAD_ARGUMENT, "pass the size, not the count");
    gleaner_pin_free(NULL), gleaner_queue_free(NULL), gleaner_external_free(NULL);
    finish();
}

static void *borrow_thread(void *thread) {
    FAILS(gleaner_collect(thread, GLEANER_COLLECT_YOUNG), GLEANER_NOT_ATTACHED, "belongs to another thread");
    FAILS(gleaner_detach(thread), GLEANER_NOT_ATTACHED, "belongs to another thread");
    return NULL;
}

static void use_the_heap(void *unused) {
    (void)unused;
    FAILS(gleaner_collect(self, GLEANER_COLLECT_YOUNG), GLEANER_IN_USE, "from a callback or inside gleaner_blocking");
}

TEST(unattached_threads_are_named) {
    start("heap=4m");
    FAILS(gleaner_collect(NULL, GLEANER_COLLECT_YOUNG), GLEANER_NOT_ATTACHED, "is null");
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, borrow_thread, self) && !pthread_join(other, NULL));
    IS_REFUSED(gleaner_attach(heap, NULL), GLEANER_IN_USE, "is attached");
    FAILS(gleaner_heap_free(heap), GLEANER_IN_USE, "1 attached");
    OK(gleaner_blocking(self, use_the_heap, NULL));
    new_box(0);
    OK(gleaner_detach(self));
    IS_REFUSED(gleaner_new(self, box_type, sizeof(box)), GLEANER_NOT_ATTACHED, "was detached");
    IS_REFUSED(gleaner_new_array(self, vector_type, 1), GLEANER_NOT_ATTACHED, "was detached");
    FAILS(gleaner_safepoint(self), GLEANER_NOT_ATTACHED, "was detached");
    FAILS(gleaner_detach(self), GLEANER_NOT_ATTACHED, "was detached");
    OK(gleaner_heap_free(heap));
}

TEST_ABORTS(a_store_by_a_detached_thread, "gleaner_store: this thread is not attached") {
    start("heap=4m");
    void *vector = new_vector(1);
    OK(gleaner_detach(self));
    set(vector, 0, NULL);
}

TEST_EACH_ENCODING(what_belongs_to_another_heap_is_named) {
    start("heap=4m");
    gleaner_heap *first_heap = heap;
    gleaner_thread *first = self;
    const gleaner_type *first_type = box_type;
    gleaner_queue *queue = gleaner_queue_new(heap);
    box *object = new_box(1);
    uint64_t slot = slot_size == 8 ? encode(object) : (uintptr_t)object | (current == COMPRESSED_TAGS);
    start("heap=4m");
    FAILS(gleaner_add_roots(self, &slot, 8), GLEANER_WRONG_HEAP, "in another heap");
    OK(gleaner_add_roots(first, &slot, 8));
    FAILS(gleaner_add_roots(first, &slot, 8), GLEANER_IN_USE, "added already");
    FAILS(gleaner_remove_roots(self, &slot), GLEANER_WRONG_HEAP, "no roots");
    OK(gleaner_remove_roots(first, &slot));
    IS_REFUSED(gleaner_new(self, first_type, sizeof(box)), GLEANER_WRONG_HEAP, "`box` is another heap's");
    IS_REFUSED(gleaner_pin_new(self, object), GLEANER_WRONG_HEAP, "not in this thread's heap");
    FAILS(gleaner_register_finalizer(self, queue, new_box(2)), GLEANER_WRONG_HEAP, "queue");
    finish();
    heap = first_heap, self = first;
    finish();
    gleaner_queue_free(queue);
}

TEST_ABORTS(verify_finds_a_frame_that_holds_another_heaps_object, "in another heap") {
    start("heap=4m");
    box *foreign = new_box(1);
    start("heap=4m,verify");
    gleaner_frame frame;
    gleaner_push_frame(self, &frame, &foreign, sizeof foreign);
    collect_in_turn(0);
}

TEST_ABORTS(verify_finds_a_missed_barrier, "missed write barrier*`vector`*at offset 24") {
    start("heap=4m,verify");
    set_root(0, new_vector(2));
    OK(gleaner_collect(self, GLEANER_COLLECT_FULL));
    box *young = new_box(1);
    ((box **)root(0))[3] = young;
    collect_in_turn(0);
}

TEST_ABORTS(verify_finds_a_missed_root, "dangling reference*`vector`*at offset 16") {
    start("heap=4m,verify");
    new_vector(100);
    box *unrooted = new_box(1);
    collect_in_turn(0);
    set_root(0, new_vector(1));
    set(root(0), 0, unrooted);
    collect_in_turn(0);
}

TEST_ABORTS(verify_finds_a_skipped_field, "skipped field*`forgetful`*at offset 16*dangling reference") {
    start("heap=4m,verify");
    set_root(0, gleaner_new(self, DEFINE(.name = "forgetful", .size = 24, .trace = no_slots), 24));
    box *skipped = new_box(1);
    store_word(slot_at(root(0), 16, 0), encode(skipped));
    collect_in_turn(0);
    set_root(1, get(root(0), 0));
    collect_in_turn(0);
}

TEST_ABORTS(a_store_of_the_wrong_width, "this heap's slots need gleaner_store") {
    start("heap=4m");
    gleaner_store32_slow(self, slot_at(new_vector(1), 16, 0), 0);
}

TEST_EACH_ENCODING(running_out_beside_weak_tables_and_finalizers_loses_nothing) {
    enum { MOST = 4000 };
    start("heap=4m,workers=2,verify");
    gleaner_queue *queue = gleaner_queue_new(heap);
    set_root(0, new_vector(MOST));
    set_root(1, new_vector(MOST));
    size_t count = 0;
    for (void *made; count < MOST; count++) {
        if (!(made = gleaner_new_array(self, vector_type, 2000 / slot_size))) break;
        set_root(3, made);
        if (!(made = gleaner_new(self, box_type, sizeof(box)))) break;
        set_root(2, made);
        ((box *)made)->number = count;
        if (!(made = new_weak(ephemeron_type, 2, 3))) break;
        set(root(0), count, root(2));
        set(root(1), count, made);
        OK(gleaner_register_finalizer(self, queue, root(2)));
    }
    LAST_ERROR_IS(GLEANER_OUT_OF_MEMORY, "raise the `heap` option");
    CHECK(count > 1000 && count < MOST);
    for (size_t index = 0; index < count; index++)
        CHECK(number_of(read_weak(get(root(1), index), 0)) == index && read_weak(get(root(1), index), 1));

    set_root(0, NULL), set_root(2, NULL), set_root(3, NULL);
    new_vector((2 << 20) / slot_size);
    size_t delivered = 0;
    for (void *object; OK(gleaner_next_finalizable(self, queue, &object)), object;) delivered++;
    CHECK(delivered == count && !read_weak(get(root(1), 0), 1));
    gleaner_queue_free(queue);
    finish();
}
