#include "test.h"

#include <setjmp.h>

typedef struct Node {
    struct Node *next;
    long value;
} Node;

static size_t runs[2], warnings;

static void count(void *object, void *counter) {
    Node *node = object;
    CHECK(node->value == 42 && (!node->next || node->next->value == 42));
    ++*(size_t *)counter;
}

static void count_warning(char *format, word argument) { warnings += format && argument; }

static Node *finalizable(finalizer_setter *set, size_t *counter, Node *next) {
    Node *node = GC_malloc(sizeof *node);
    *node = (Node){next, 42};
    set(node, count, counter, NULL, NULL);
    return node;
}

static bool is_most(size_t count) { return count > BATCH * 9 / 10 && count <= BATCH; }

/* Drops pairs whose first refers to its second, and checks whether the second must wait a collection. */
static void check_pairs(finalizer_setter *first, finalizer_setter *second, bool waits) {
    size_t *counts = calloc(2, sizeof *counts);
    GC_disable();
    REPEAT(i, BATCH) finalizable(first, &counts[0], finalizable(second, &counts[1], NULL));
    GC_enable();
    collect();
    CHECK(is_most(counts[0]) && (waits ? counts[1] == 0 : is_most(counts[1])));
    collect();
    CHECK(is_most(counts[1]));
}

TEST(finalizers_keep_each_ordering) {
    check_pairs(GC_register_finalizer, GC_register_finalizer, true);
    check_pairs(GC_register_finalizer_ignore_self, GC_register_finalizer_no_order, true);
    check_pairs(GC_register_finalizer_no_order, GC_register_finalizer_no_order, false);
    check_pairs(GC_register_finalizer_no_order, GC_register_finalizer, false);
    check_pairs(GC_register_finalizer_no_order, GC_register_finalizer_unreachable, true);
}

TEST(a_cycle_is_finalized_only_if_its_ordering_allows) {
    GC_set_warn_proc(count_warning);
    REPEAT(i, BATCH) {
        Node *ordered = finalizable(GC_register_finalizer, &runs[0], NULL);
        Node *ignoring = finalizable(GC_register_finalizer_ignore_self, &runs[1], NULL);
        Node *through_another = finalizable(GC_register_finalizer_ignore_self, &runs[0], NULL);
        ordered->next = ordered, ignoring->next = ignoring;
        through_another->next = GC_malloc(sizeof(Node));
        through_another->next->next = through_another;
    }
    REPEAT(i, 3) collect();
    CHECK(runs[0] == 0 && is_most(runs[1]) && warnings >= BATCH);
}

TEST(a_new_finalizer_replaces_and_returns_the_old_and_its_data_is_a_root) {
    static Node *nodes[BATCH];
    Batch *data = new_batch();
    finalizer *old;
    void *old_data;
    REPEAT(i, BATCH) {
        nodes[i] = finalizable(GC_register_finalizer, &runs[0], NULL);
        GC_register_finalizer(nodes[i], count, watch(data, i, GC_malloc(8)), &old, &old_data);
        CHECK(old == count && old_data == &runs[0]);
    }
    CHECK(all_survive(data));
    REPEAT(i, BATCH) GC_register_finalizer(nodes[i], NULL, NULL, NULL, NULL);
    CHECK(most_die(data));
    GC_register_finalizer(&old, count, NULL, &old, &old_data);
    CHECK(!old && !old_data && runs[0] == 0);
}

BETTER(free_cancels_a_finalizer) {
    GC_init();
    REPEAT(i, BATCH) GC_free(finalizable(GC_register_finalizer, &runs[0], NULL));
    REPEAT(i, 10000) *(Node *)GC_malloc(sizeof(Node)) = (Node){NULL, 42};
    REPEAT(i, 2) collect();
    CHECK(runs[0] == 0);
}

static Node *revived[BATCH];
static void remember(void *object) { revived[runs[1]++ % BATCH] = object; }

OURS(an_object_whose_finalizer_is_due_can_get_another_or_be_freed) {
    void GC_set_await_finalize_proc(void (*)(void *));
    size_t first = 0, second = 0;
    GC_set_finalize_on_demand(1);
    GC_set_await_finalize_proc(remember);
    REPEAT(i, BATCH) finalizable(GC_register_finalizer, &first, NULL);
    collect();
    size_t due = runs[1];
    CHECK(is_most(due));
    REPEAT(i, due) GC_register_finalizer(revived[i], count, &second, NULL, NULL);
    REPEAT(i, 10) GC_free(revived[i]);
    collect();
    GC_invoke_finalizers();
    CHECK(first >= due - 10 && first <= BATCH - 10 && second == 0);
    GC_finalize_all();
    CHECK(first == BATCH - 10 && second == due - 10);
}

static void note_due(void) { runs[1]++; }

TEST(on_demand_only_the_notifier_is_called) {
    GC_set_finalize_on_demand(1);
    GC_set_finalizer_notifier(note_due);
    REPEAT(i, BATCH) finalizable(GC_register_finalizer, &runs[0], NULL);
    collect();
    CHECK(runs[0] == 0 && runs[1] >= 1 && GC_should_invoke_finalizers());
    CHECK(is_most(GC_invoke_finalizers()) && is_most(runs[0]) && !GC_should_invoke_finalizers());
}

BETTER(finalizers_queued_on_demand_stay_queued) {
    GC_set_finalize_on_demand(1);
    finalizer_setter *setters[] = {GC_register_finalizer_unreachable, GC_register_finalizer_no_order};
    REPEAT(round, 2) {
        REPEAT(i, BATCH) finalizable(setters[round], &runs[0], NULL);
        collect();
    }
    CHECK(runs[0] == 0 && GC_invoke_finalizers() > 2 * BATCH * 9 / 10);
}

TEST(finalize_all_runs_even_those_of_reachable_objects) {
    Node *kept = finalizable(GC_register_finalizer, &runs[0], finalizable(GC_register_finalizer, &runs[0], NULL));
    GC_finalize_all();
    CHECK(runs[0] == 2);
    KEEP(kept);
}

static int depth, deepest;
static jmp_buf *escape;

static void allocate_or_escape(void *object, void *counter) {
    count(object, counter);
    if (escape) longjmp(*escape, 1);
    if (++depth > deepest) deepest = depth;
    churn(MIB / 2);
    depth--;
}

TEST(finalizers_may_allocate_or_leave_by_longjmp) {
    static jmp_buf here;
    GC_init();
    GC_disable();
    REPEAT(i, BATCH)
        GC_register_finalizer(finalizable(GC_register_finalizer, runs, NULL), allocate_or_escape, runs, NULL, NULL);
    GC_enable();
    escape = &here;
    if (!setjmp(here)) collect();
    escape = NULL;
    CHECK(runs[0] == 1);
    churn(20 * MIB);
    CHECK(is_most(runs[0]) && deepest < 20);
}

TEST(short_links_clear_before_finalization_and_long_ones_after) {
    Batch *short_links = new_batch(), *long_links = new_batch();
    GC_set_finalize_on_demand(1);
    REPEAT(i, BATCH) {
        long_links->links[i] = long_links;
        Node *node = watch(short_links, i, finalizable(GC_register_finalizer, runs, NULL));
        CHECK(GC_register_long_link(&long_links->links[i], node) == 0);
    }
    CHECK(most_die(short_links) && all_survive(long_links));
    GC_invoke_finalizers();
    CHECK(most_die(long_links));
}

TEST(links_can_be_moved_and_removed) {
    static void *places[BATCH];
    Batch *old = fill(places, 16, 0), *new = new_batch();
    REPEAT(i, BATCH) {
        void **from = &old->links[i], **to = &new->links[i];
        *to = new;
        CHECK(GC_general_register_disappearing_link(from, places[i]) == 1);
        CHECK(GC_move_disappearing_link(from, to) == 0 && GC_move_disappearing_link(from, to) == 4);
        CHECK(GC_general_register_disappearing_link(from, places[i]) == 0 && GC_move_disappearing_link(from, to) == 1);
        CHECK(GC_unregister_disappearing_link(from) == 1 && GC_unregister_disappearing_link(from) == 0);
        places[i] = NULL;
    }
    CHECK(most_die(new) && all_survive(old));
}

TEST(a_link_goes_with_the_object_that_holds_it) {
    void *target = GC_malloc(16), ***holders = map(BATCH * sizeof *holders);
    size_t gone = 0;
    REPEAT(i, BATCH) GC_general_register_disappearing_link(holders[i] = GC_malloc_atomic(8), target);
    collect();
    REPEAT(i, BATCH) gone += !GC_unregister_disappearing_link(holders[i]);
    CHECK(is_most(gone));
    KEEP(target);
}

enum { DROP, STRONG, WEAK };
static int verdict = STRONG;

static GC_ToggleRefStatus decide(void *object) {
    runs[0] += object != NULL;
    return verdict;
}

TEST(toggle_references_follow_their_callback) {
    Batch *batch = new_batch();
    GC_init();
    GC_set_toggleref_func(decide);
    REPEAT(i, BATCH) CHECK(GC_toggleref_add(watch(batch, i, GC_malloc(16)), 1) == 0);
    CHECK(all_survive(batch));
    verdict = WEAK;
    CHECK(most_die(batch));
    runs[0] = 0;
    collect();
    CHECK(runs[0] < BATCH / 10);
}
