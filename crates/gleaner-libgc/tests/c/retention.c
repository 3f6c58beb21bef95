/* What is dead must die, whatever stale words and integers there are. */
#include "test.h"

typedef struct Node {
    struct Node *next;
} Node;

/* Only the tail is held, so one stale pointer to an old node keeps every later one. */
static NOINLINE void extend_queue(Node *volatile *tail, size_t count, size_t size) {
    *tail = GC_malloc(size);
    REPEAT(i, count) *tail = (*tail)->next = GC_malloc(size);
}

OURS(a_queue_of_which_only_the_tail_is_held_stays_small) {
    MARKING_IS_STOPPED();
    static Node *volatile tail;
    GC_init();
    extend_queue(&tail, 20000000, 16);
    extend_queue(&tail, 1000000, 300);
    extend_queue(&tail, 5000, 50 * KIB);
    CHECK(peak_resident() < 16 * MIB);
}

static NOINLINE size_t heap_addresses_below_this_frame(void) {
    volatile word *frame = __builtin_frame_address(0);
    word least = (word)GC_least_plausible_heap_addr, greatest = (word)GC_greatest_plausible_heap_addr;
    size_t count = 0;
    for (long at = -1; at > -2048; at--) count += frame[at] > least && frame[at] < greatest;
    return count;
}

static void ignore(void *object, void *data) { KEEP(object == data); }

static NOINLINE void make_live_and_finalizable_objects(void) {
    static void **volatile table;
    table = GC_malloc(1000 * sizeof *table);
    REPEAT(i, 1000) table[i] = GC_malloc(100), GC_register_finalizer(GC_malloc(8), ignore, NULL, NULL, NULL);
}

OURS(no_address_is_left_on_the_stack_by_a_collection_or_a_large_allocation) {
    /* Binding a function saves every register on the stack, so each is called once beforehand. */
    collect();
    make_live_and_finalizable_objects();
    collect();
    CHECK(heap_addresses_below_this_frame() == 0);
    REPEAT(i, 100) KEEP(GC_malloc(100 * KIB) != NULL);
    CHECK(heap_addresses_below_this_frame() == 0);
}

TEST(an_integer_inside_an_object_that_ignores_off_page_does_not_keep_it) {
    static void *places[BATCH];
    Batch *batch = new_batch();
    REPEAT(i, BATCH) {
        char *object = i % 2 ? GC_malloc_ignore_off_page(MIB) : GC_malloc_atomic_ignore_off_page(MIB);
        places[i] = (char *)watch(batch, i, object) + 200;
        CHECK(GC_base(object + MIB / 2) == object);
    }
    CHECK(all_survive(batch));
    REPEAT(i, BATCH) places[i] = (char *)places[i] + 8 * KIB * (i + 1);
    CHECK(most_die(batch));
}

TEST(such_an_object_is_an_ordinary_one_once_it_has_grown) {
    static void *places[BATCH];
    Batch *batch = new_batch();
    REPEAT(i, BATCH) {
        char *object = GC_realloc(GC_malloc_atomic_ignore_off_page(100 * KIB), MIB);
        places[i] = (char *)watch(batch, i, object) + 50 * KIB;
    }
    CHECK(all_survive(batch));
    KEEP(places);
}

static void allocate_among_integers(size_t apart, size_t size) {
    enum { COUNT = 2000 };
    word *integers = GC_malloc_uncollectable(COUNT * sizeof *integers);
    REPEAT(i, COUNT) integers[i] = (word)integers + (i - COUNT / 2) * apart;
    collect();
    REPEAT(i, 1000 * MIB / size) KEEP(GC_malloc_atomic(size));
    collect();
    CHECK(GC_get_heap_size() - GC_get_free_bytes() < 8 * MIB);
}

OURS(large_objects_are_placed_away_from_integers) { allocate_among_integers(400 * KIB, 256 * KIB); }

OURS(so_are_large_cells) { allocate_among_integers(200 * KIB, 24 * KIB); }

static void *serve(void *unused) {
    REPEAT(i, 100) KEEP(GC_malloc(16 + i % 3 * 16));
    return unused;
}

TEST(what_ended_threads_leave_is_collected) {
    GC_init();
    REPEAT(round, 2500) {
        Thread threads[4];
        REPEAT(i, 4) threads[i] = spawn(serve, NULL);
        REPEAT(i, 4) join(threads[i]);
    }
    CHECK(peak_resident() < 16 * MIB);
}

static atomic_int parked;

static void *allocate_and_park(void *each) {
    REPEAT(size, 100) REPEAT(i, each) KEEP(GC_malloc(16 * size));
    for (parked++;;) sleep(100);
    return NULL;
}

static void park_threads(size_t count, size_t each) {
    GC_init();
    REPEAT(i, count) spawn(allocate_and_park, (void *)each);
    await(&parked, count);
}

TEST(threads_that_allocate_little_share_their_memory) {
    park_threads(250, 1);
    CHECK(GC_get_heap_size() < 12 * MIB);
}

OURS(parked_threads_hold_no_cells) {
    park_threads(50, 300);
    collect();
    CHECK(GC_get_heap_size() - GC_get_free_bytes() < 2 * MIB);
}

BETTER(a_few_survivors_do_not_keep_the_pages_around_them) {
    enum { COUNT = 1000000 };
    void **made = GC_malloc(COUNT * sizeof *made);
    REPEAT(i, COUNT) made[i] = GC_malloc(100);
    REPEAT(i, COUNT) if (i % 140) made[i] = NULL;
    size_t before = resident();
    REPEAT(i, 2) collect();
    CHECK(resident() < before - 50 * MIB);
    REPEAT(i, COUNT) if (i % 140) CHECK(!*(word *)(made[i] = GC_malloc(100)));
}
