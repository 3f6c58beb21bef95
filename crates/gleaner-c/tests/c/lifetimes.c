/* Weakness, clean-up, pins and ambiguous roots. */
#include "test.h"

TEST_EACH_ENCODING(weak_slots_and_ephemerons_follow_the_live_and_drop_the_dead) {
    start("heap=4m,workers=2,verify");
    for (int way = 0; way < 3; way++) {
        set_root(0, new_box(1)), set_root(1, new_box(2));
        set_root(2, new_weak(weak_type, 1, 1));
        set_root(3, new_weak(ephemeron_type, 0, 1));
        set_root(1, NULL);
        /* Only a concurrent cycle or a full collection can judge what this makes old. */
        OK(gleaner_collect(self, way ? GLEANER_COLLECT_FULL : GLEANER_COLLECT_YOUNG));
        CHECK(read_weak(root(3), 0) == root(0) && number_of(read_weak(root(3), 1)) == 2);
        CHECK(read_weak(root(2), 0) == read_weak(root(3), 1));
        set_root(0, NULL);
        collect_in_turn(way);
        CHECK(!read_weak(root(2), 0) && !read_weak(root(3), 0) && !read_weak(root(3), 1));
    }
    finish();
}

TEST_EACH_ENCODING(a_dead_cycle_is_handed_back_once) {
    start("heap=4m,verify");
    gleaner_queue *queue = gleaner_queue_new(heap);
    set_root(0, new_vector(1)), set_root(1, new_vector(1));
    uint64_t hashes = 0;
    for (int index = 0; index < 2; index++) {
        set(root(index), 0, root(1 - index));
        hashes += gleaner_identity_hash(self, root(index));
        OK(gleaner_register_finalizer(self, queue, root(index)));
    }
    void *first, *second, *third;
    collect_in_every_way();
    OK(gleaner_next_finalizable(self, queue, &first));
    CHECK(!first);
    set_root(0, NULL), set_root(1, NULL);
    collect_in_every_way();
    OK(gleaner_next_finalizable(self, queue, &first));
    OK(gleaner_next_finalizable(self, queue, &second));
    CHECK(first && get(first, 0) == second && get(second, 0) == first);
    CHECK(gleaner_identity_hash(self, first) + gleaner_identity_hash(self, second) == hashes);
    collect_in_every_way();
    OK(gleaner_next_finalizable(self, queue, &third));
    CHECK(!third);
    finish();
    gleaner_queue_free(queue);
}

typedef struct {
    gleaner_header header;
    gleaner_external *external;
} owner;

static size_t owners;

static void destroy_owner(void *object) {
    gleaner_external_free(((owner *)object)->external);
    owners--;
}

TEST(a_million_owners_of_big_buffers_do_not_run_away) {
    start("heap=64m,workers=1");
    const gleaner_type *type = DEFINE(.name = "owner", .size = sizeof(owner), .destroy = destroy_owner);
    for (int turn = 0; turn < 1000000; turn++) {
        owner *made = gleaner_new(self, type, sizeof *made);
        CHECK(made && (made->external = gleaner_external_new(self, 1)));
        OK(gleaner_external_resize(self, made->external, 16 << 10));
        set_root(turn % 8, made);
        CHECK(++owners * (16 << 10) < 256 << 20);
        OK(gleaner_safepoint(self));
    }
    CHECK(owners >= 8);
    finish();
    CHECK(owners == 0);
}

static void *collect_elsewhere(void *unused) {
    CHECK((self = gleaner_attach(heap, NULL)));
    collect_in_every_way();
    OK(gleaner_detach(self));
    return unused;
}

static void read_while_another_collects(void *pinned) {
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, collect_elsewhere, NULL) && !pthread_join(other, NULL));
    CHECK(number_of(pinned) == 1);
}

TEST_EACH_ENCODING(a_pin_holds_one_object_and_no_collection) {
    start("heap=4m,verify");
    new_box(0); /* Without this, compaction would slide the neighbour back to where it began. */
    set_root(0, new_box(0));
    box *neighbour = root(0), *pinned = new_box(1);
    gleaner_pin *pin = gleaner_pin_new(self, pinned);
    OK(gleaner_blocking(self, read_while_another_collects, pinned));
    CHECK(root(0) != neighbour && statistics().full_collections == 1);
    set_root(1, pinned);
    set_root(1, new_weak(weak_type, 1, 1));
    gleaner_pin_free(pin);
    OK(gleaner_collect(self, GLEANER_COLLECT_FULL));
    CHECK(!read_weak(root(1), 0));
    finish();
}

static void report_two_words(void *first, gleaner_words *words) {
    gleaner_report_ambiguous(words, first, (uint64_t *)first + 2);
}

TEST_EACH_ENCODING(ambiguous_words_pin_by_interior_pointer_or_by_reference) {
    static uint64_t stack[2];
    start_with((gleaner_heap_options){.options = "heap=4m,verify"},
               (gleaner_thread_options){.trace_ambiguous = report_two_words, .data = stack});
    box *first = new_box(1), *second = new_box(2);
    stack[0] = (uintptr_t)&first->number + 3;
    stack[1] = encode(second);
    collect_in_every_way();
    CHECK(number_of(first) == 1 && number_of(second) == 2);
    finish();
}

static void *tree(int depth) {
    if (depth == 0) return new_box(1);
    uint64_t left = encode(tree(depth - 1)), right = encode(tree(depth - 1));
    void *pair = new_vector(2);
    set(pair, 0, decode(left)), set(pair, 1, decode(right));
    return pair;
}

static uint64_t leaves(void *node) {
    return gleaner_type_of(node) == box_type ? number_of(node) : leaves(get(node, 0)) + leaves(get(node, 1));
}

static void *build_trees(void *unused) {
    CHECK((self = gleaner_attach(heap, &(gleaner_thread_options){.flags = GLEANER_SCAN_NATIVE_STACK})));
    void *kept = tree(8);
    for (int turn = 0; turn < 20; turn++) CHECK(leaves(tree(9)) == 512 && leaves(kept) == 256);
    OK(gleaner_detach(self));
    return unused;
}

TEST_EACH_ENCODING(native_stacks_are_roots) {
    start("heap=4m,workers=2,verify,stress=701");
    OK(gleaner_detach(self));
    pthread_t threads[3];
    for (int index = 0; index < 3; index++) CHECK(!pthread_create(&threads[index], NULL, build_trees, NULL));
    build_trees(NULL);
    for (int index = 0; index < 3; index++) CHECK(!pthread_join(threads[index], NULL));
    CHECK(statistics().collections > 50 && statistics().copied > 0);
    OK(gleaner_heap_free(heap));
}

enum { STACK_SLOTS = 8 };

typedef struct {
    gleaner_header header;
    box **stack;
} coroutine;

static size_t stacks_traced;

static void trace_coroutine(void *object, const gleaner_visit *visit, gleaner_slots *slots) {
    (void)visit;
    __atomic_fetch_add(&stacks_traced, 1, __ATOMIC_RELAXED);
    gleaner_report(slots, ((coroutine *)object)->stack, STACK_SLOTS);
}

static void destroy_coroutine(void *object) { free(((coroutine *)object)->stack); }

static void resume(size_t index, uint64_t number) {
    box *made = new_box(number);
    coroutine *resumed = get(root(0), index);
    gleaner_log_object(self, resumed);
    resumed->stack[0] = made;
}

TEST(parked_coroutines_add_no_work_to_a_young_pause) {
    enum { COUNT = 100000, RESUMED = 10 };
    start("heap=256m,eden=32m,workers=2");
    const gleaner_type *type = DEFINE(.name = "coroutine", .size = sizeof(coroutine), .flags = GLEANER_LOGGED,
                                      .trace = trace_coroutine, .destroy = destroy_coroutine);
    set_root(0, new_vector(COUNT));
    for (size_t index = 0; index < COUNT; index++) {
        coroutine *made = gleaner_new(self, type, sizeof *made);
        CHECK(made && (made->stack = calloc(STACK_SLOTS, sizeof(box *))));
        set(root(0), index, made);
        resume(index, index);
    }
    OK(gleaner_collect(self, GLEANER_COLLECT_FULL));
    CHECK(stacks_traced >= COUNT);

    stacks_traced = 0;
    collect_in_turn(0);
    CHECK(stacks_traced == 0);
    for (size_t index = 0; index < RESUMED; index++) resume(index * 999, index * 999);
    collect_in_turn(0);
    CHECK(stacks_traced == RESUMED);

    collect_in_every_way();
    for (size_t index = 0; index < COUNT; index++) CHECK(number_of(((coroutine *)get(root(0), index))->stack[0]) == index);
    finish();
}
