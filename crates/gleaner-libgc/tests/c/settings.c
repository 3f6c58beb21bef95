#include "test.h"

TEST(defaults_and_knobs) {
    GC_init();
    CHECK(GC_get_version() >> 8 == 0x0802 && GC_get_gc_no() == 1 && GC_get_free_space_divisor() == 3);
    CHECK(GC_get_suspend_signal() == SUSPEND_SIGNAL && GC_get_full_freq() == 19);
    GC_set_full_freq(5);
    GC_disable(), GC_disable(), GC_enable();
    collect();
    CHECK(GC_get_full_freq() == 5 && GC_get_gc_no() == 1);
    GC_enable();
    collect();
    CHECK(GC_get_gc_no() == 2);
}

TEST(the_environment_sets_sizes_and_counts) {
    setenv("GC_INITIAL_HEAP_SIZE", "20480k", 1);
    setenv("GC_MAXIMUM_HEAP_SIZE", "40M", 1);
    setenv("GC_FREE_SPACE_DIVISOR", "7", 1);
    setenv("GC_NPROCS", "4", 1);
    setenv("GC_DONT_GC", "1", 1);
    unsetenv("GC_MARKERS");
    GC_init();
    GC_allow_register_threads();
    GC_set_warn_proc(GC_ignore_warn_proc);
    CHECK(GC_get_heap_size() == 20 * MIB && GC_get_free_space_divisor() == 7 && GC_get_parallel() == 3);
    CHECK(GC_is_disabled() && !GC_malloc(41 * MIB));
}

OURS(typed_values_are_understood_or_named) {
    setenv("GC_INITIAL_HEAP_SIZE", " 24 MiB\r\n", 1);
    setenv("GC_MARKERS", "many", 1);
    setenv("GC_PRINT_STATS", "1", 1);
    capture(2);
    collect();
    const char *text = captured();
    CHECK(GC_get_heap_size() == 24 * MIB && strstr(text, "ignored GC_MARKERS=many") && strstr(text, "full (request)"));
}

OURS(gleaner_options_override_the_program) {
    setenv("GLEANER_OPTIONS", "heap=16m,workers=3,stress=100", 1);
    GC_set_warn_proc(GC_ignore_warn_proc);
    GC_set_max_heap_size(100 * MIB);
    GC_allow_register_threads();
    REPEAT(i, 1000) KEEP(GC_malloc(8));
    CHECK(GC_get_gc_no() == 11 && GC_get_parallel() == 2 && GC_get_heap_size() == 16 * MIB && !GC_malloc(17 * MIB));
}

static void initialise(void) { GC_init(); }

OURS(a_bad_option_ends_the_program_with_its_name) {
    setenv("GLEANER_OPTIONS", "heap=lots", 1);
    capture(2);
    int status = status_of(initialise);
    CHECK(status == 2 && strstr(captured(), "heap=lots"));
}

static void ***mismarked;
static action *push_stacks;

static void mark_without_scanning(void) {
    GC_set_mark_bit(*mismarked);
    push_stacks();
}

static void lose_objects(void) {
    *(mismarked = map(8)) = GC_malloc(BATCH * sizeof(void *));
    fill(*mismarked, 32, 0);
    push_stacks = GC_push_other_roots;
    GC_push_other_roots = mark_without_scanning;
    collect();
}

OURS(verify_catches_a_lost_object) {
    setenv("GLEANER_OPTIONS", "verify", 1);
    capture(2);
    int status = status_of(lose_objects);
    CHECK(status == ABORTED && strstr(captured(), "which was not marked"));
}

static size_t finalized, mismatches;
static void check_debug_object(void *object, void *data) { finalized += *(void **)object == data; }
static void count_mismatch(void *first, void *second) { mismatches += first != second; }

TEST(the_debug_allocator_reports_overruns_by_their_source) {
    capture(2);
    char *fine = GC_debug_realloc(strcpy(GC_debug_malloc(8, "fine.c", 1), "intact"), 100, "fine.c", 2);
    char *volatile overrun = GC_debug_malloc(40, "guilty.c", 17);
    overrun[40] = 1;
    REPEAT(i, BATCH) {
        void **object = GC_debug_malloc(8, "fine.c", 3);
        GC_debug_register_finalizer(object, check_debug_object, *object = &finalized, NULL, NULL);
    }
    collect();
    CHECK(!strcmp(fine, "intact") && finalized > BATCH * 9 / 10);
    GC_same_obj_print_proc = count_mismatch;
    GC_same_obj(fine + 50, fine), GC_same_obj(overrun, fine);
    GC_debug_free(fine);
    const char *text = captured();
    CHECK(strstr(text, "guilty.c:17") && !strstr(text, "fine.c") && mismatches == 1);
}

TEST(leak_finding_names_what_was_never_freed) {
    GC_set_find_leak(1);
    GC_init();
    capture(2);
    void *kept = GC_debug_malloc(8, "kept.c", 1);
    REPEAT(i, 20) GC_debug_free(GC_debug_malloc(8, "freed.c", 1)), KEEP(GC_debug_malloc(24, "leaky.c", 9));
    collect();
    const char *text = captured();
    CHECK(occurrences(text, "leaky.c:9") >= 15 && !strstr(text, "freed.c") && !strstr(text, "kept.c"));
    GC_debug_free(kept);
}

TEST(the_environment_sets_the_other_knobs) {
    setenv("GC_FULL_FREQUENCY", "7", 1);
    setenv("GC_PAUSE_TIME_TARGET", "20", 1);
    setenv("GC_FORCE_UNMAP_ON_GCOLLECT", "1", 1);
    GC_set_suspend_signal(-1);
    GC_init();
    CHECK(GC_get_full_freq() == 7 && GC_get_time_limit() == 20 && GC_get_force_unmap_on_gcollect());
    CHECK(GC_get_suspend_signal() == SUSPEND_SIGNAL);
}

TEST(the_printers_take_any_arguments) {
    GC_init();
    capture(1);
    GC_printf("%d %d %d %d %d %d %d %d %s", 1, 2, 3, 4, 5, 6, 7, 8, "nine");
    GC_printf(" %g %g %g %g %g %g %g %g %g", .5, 1., 2., 3., 4., 5., 6., 7., 8.5);
    CHECK(!strcmp(captured(), "1 2 3 4 5 6 7 8 nine 0.5 1 2 3 4 5 6 7 8.5"));
    capture(2);
    GC_err_printf("%c", 'a'), GC_log_printf("%c", 'b');
    CHECK(!strcmp(captured(), "ab"));
}

static const char *logged_with(const char *only_the_log) {
    static char text[64 * KIB];
    char *path = temporary_file();
    setenv("GC_LOG_FILE", path, 1);
    setenv("GC_ONLY_LOG_TO_FILE", only_the_log, 1);
    GC_init();
    GC_printf("[output]"), GC_err_printf("[error]"), GC_log_printf("[log]");
    FILE *file = fopen(path, "r");
    CHECK(file && fread(text, 1, sizeof text - 1, file) > 0 && !fclose(file) && !unlink(path));
    return text;
}

TEST(a_log_file_takes_every_stream) { CHECK(strstr(logged_with("0"), "[output][error][log]")); }

TEST(a_log_file_can_take_only_the_log) {
    const char *text = logged_with("1");
    CHECK(strstr(text, "[log]") && !strstr(text, "[error]") && !strstr(text, "[output]"));
}

OURS(dumps_and_address_maps_come_with_each_collection) {
    setenv("GC_DUMP_REGULARLY", "1", 1);
    setenv("GC_PRINT_ADDRESS_MAP", "1", 1);
    capture(2);
    dup2(2, 1);
    collect(), collect();
    const char *text = captured();
    CHECK(occurrences(text, "heap dump") == 3 && occurrences(text, "[stack]") == 2);
}

static void leak(void) {
    GC_init();
    REPEAT(i, 20) KEEP(GC_debug_malloc(24, "leaky.c", 9));
    collect();
}

TEST(a_leak_can_abort_the_program) {
    setenv("GC_FIND_LEAK", "1", 1);
    setenv("GC_ABORT_ON_LEAK", "1", 1);
    capture(2);
    CHECK(status_of(leak) == ABORTED && strstr(captured(), "leaky.c:9"));
}

static void leak_until_alarm(void) { alarm(1), leak(); }

TEST(an_abort_can_wait_for_a_debugger) {
    setenv("GC_FIND_LEAK", "1", 1);
    setenv("GC_ABORT_ON_LEAK", "1", 1);
    setenv("GC_LOOP_ON_ABORT", "1", 1);
    capture(2);
    CHECK(status_of(leak_until_alarm) == TIMED_OUT);
}

static NOINLINE void free_and_then_write(void) {
    REPEAT(i, 20) {
        volatile char *late = GC_debug_malloc(24, "late.c", 5);
        GC_debug_free(GC_debug_malloc(24, "fine.c", 1));
        GC_debug_free((void *)late);
        late[8] = 1;
    }
}

TEST(a_delayed_free_shows_later_writes) {
    setenv("GC_FIND_LEAK", "1", 1);
    setenv("GC_FINDLEAK_DELAY_FREE", "1", 1);
    GC_init();
    capture(2);
    free_and_then_write();
    collect();
    const char *text = captured();
    CHECK(strstr(text, "late.c:5") && !strstr(text, "fine.c"));
}
