#include "test.h"

enum { LENGTH, BITMAP, PROCEDURE, PER_OBJECT };

/* Checks that, of two words in the objects that `make` makes, only the first is scanned. */
static void check_layout(void *(*make)(void), size_t scanned, size_t ignored) {
    static void **holders[BATCH];
    Batch *strong = new_batch(), *weak = new_batch();
    REPEAT(i, BATCH) {
        holders[i] = make();
        holders[i][scanned] = watch(strong, i, GC_malloc(16));
        holders[i][ignored] = watch(weak, i, GC_malloc(16));
    }
    CHECK(all_survive(strong) && most_die(weak));
    KEEP(holders);
}

static word descriptor;
static size_t words;
static int kind;

static void *typed(void) { return GC_malloc_explicitly_typed(words * 8, descriptor); }
static void *array(void) { return GC_calloc_explicitly_typed(words / 3, 24, descriptor); }
static void *of_kind(void) { return GC_generic_malloc(words * 8, kind); }

static size_t new_words;

static void *grown(void **object) {
    object[1] = &words;
    object = GC_realloc(GC_realloc(object, 2 * 8), new_words * 8);
    CHECK(object[1] == &words && !object[2] && !object[new_words - 1]);
    return object;
}

static void *grown_typed(void) { return grown(typed()); }
static void *grown_array(void) { return grown(array()); }

OURS(realloc_keeps_the_layout_of_a_typed_object_or_array) {
    descriptor = GC_make_descriptor((word[]){5}, words = 3);
    for (new_words = 3; new_words < 10000; new_words *= 50) {
        check_layout(grown_typed, 2, 1);
        check_layout(grown_array, new_words - 1, new_words - 2);
    }
}

TEST(typed_objects_and_arrays_are_scanned_by_their_bitmaps) {
    descriptor = GC_make_descriptor((word[]){5}, words = 3);
    check_layout(typed, 2, 1);
    for (words = 6; words < 10000; words *= 30) check_layout(array, words - 1, words - 2);
    descriptor = GC_make_descriptor((word[]){1, 0, 2}, words = 140);
    check_layout(typed, 129, 128);
}

static void *with_own_descriptor(void) {
    word *object = of_kind();
    object[1] = descriptor;
    return object;
}

static void *with_type(void) {
    static word type[2];
    type[1] = descriptor;
    return GC_gcj_malloc(32, type);
}

static struct GC_ms_entry *mark_one(word *object, struct GC_ms_entry *top, struct GC_ms_entry *limit, word index) {
    return GC_mark_and_push((void *)object[index], top, limit, (void **)&object[index]);
}

static int new_kind(word template) { return GC_new_kind(GC_new_free_list(), template, 0, 1); }

TEST(every_form_of_descriptor_is_obeyed) {
    GC_init_gcj_malloc(0, mark_one);
    descriptor = (word)1 << 61 | BITMAP;
    const word forms[] = {24 | LENGTH, descriptor, (2 << 6 | GC_new_proc(mark_one)) << 2 | PROCEDURE, 8 | PER_OBJECT};
    REPEAT(form, 4) {
        kind = new_kind(forms[form]);
        for (words = 4; words < 10000; words *= 2000) check_layout(with_own_descriptor, 2, 3);
    }
    check_layout(with_type, 2, 3);
}

/* Keeps the first word's target, which may be marked but not scanned. */
static struct GC_ms_entry *mark_afresh(word *object, struct GC_ms_entry *top, struct GC_ms_entry *limit, word index) {
    if (object[index]) GC_clear_mark_bit((void *)object[index]);
    return mark_one(object, top, limit, index);
}

enum { HOLDERS = 100000 };
static void ***holders;

static void mark_without_scanning(GC_EventType event) {
    enum { MARK_START = 1 };
    if ((int)event == MARK_START) REPEAT(i, HOLDERS) GC_set_mark_bit(*holders[i]);
}

OURS(a_mark_procedure_may_clear_a_mark_and_push_the_object_again) {
    setenv("GC_MARKERS", "2", 1);
    GC_init();
    GC_allow_register_threads();
    kind = new_kind(GC_new_proc(mark_afresh) << 2 | PROCEDURE);
    holders = GC_malloc(HOLDERS * sizeof *holders);
    Batch *batch = new_batch();
    REPEAT(i, HOLDERS) {
        void **middle = *(holders[i] = GC_generic_malloc(16, kind)) = GC_malloc(16);
        *middle = i % (HOLDERS / BATCH) ? NULL : watch(batch, i / (HOLDERS / BATCH), GC_malloc(16));
    }
    GC_set_on_collection_event(mark_without_scanning);
    CHECK(all_survive(batch));
}

TEST(fifty_six_mark_procedures) {
    GC_init();
    REPEAT(i, 55) GC_new_proc(mark_one);
    kind = new_kind((2 << 6 | GC_new_proc(mark_one)) << 2 | PROCEDURE), words = 4;
    check_layout(of_kind, 2, 3);
}

TEST(the_environment_can_have_types_ignored) {
    setenv("GC_IGNORE_GCJ_INFO", "1", 1);
    GC_init_gcj_malloc(0, mark_one);
    static word type[2];
    void **object = GC_gcj_malloc((1 + BATCH) * sizeof *object, type);
    CHECK(all_survive(fill(object + 1, 16, 0)));
    KEEP(object);
}

BETTER(sixty_kinds) {
    words = 62;
    REPEAT(i, 60) {
        kind = new_kind((word)1 << (63 - i) | BITMAP);
        check_layout(of_kind, i, i + 1);
    }
}

static size_t closures_run;

static void count_closure(void *object, void *data) {
    CHECK(data == &closures_run && **(int **)object == 42);
    closures_run++;
}

TEST(finalized_objects_run_their_closure_with_referents_intact) {
    static const struct GC_finalizer_closure closure = {count_closure, &closures_run};
    GC_init_finalized_malloc();
    REPEAT(i, 1000) {
        int *referent = GC_malloc_atomic(sizeof *referent);
        *referent = 42;
        *(int **)GC_finalized_malloc(8, &closure) = referent;
    }
    REPEAT(i, 3) collect();
    CHECK(closures_run > 900 && closures_run <= 1000);
}

static bool keeping = true;
static size_t let_go;

/* libgc also shows it free cells, whose first word is even. */
static int keep_for_now(void *object) {
    if (*(word *)object != 77) return 0;
    if (!keeping) *(word *)object = 0, let_go++;
    return keeping;
}

TEST(a_disclaim_procedure_can_keep_an_object) {
    GC_init();
    kind = new_kind(LENGTH), words = 2;
    GC_register_disclaim_proc(kind, keep_for_now, 0);
    REPEAT(i, 1000) *(word *)of_kind() = 77;
    collect();
    REPEAT(i, 5000) CHECK(*(word *)of_kind() == 0);
    keeping = false;
    REPEAT(i, 2) collect();
    CHECK(let_go > 900 && let_go <= 1000);
}
