/* Listeners and snapshots. */
#include "test.h"

typedef struct {
    uint64_t started, ended, promoted, pause_ns, suspended;
} heard;

static void hear(const gleaner_event *event, void *data) {
    heard *log = data;
    if (event->type == GLEANER_EVENT_COLLECTION_STARTED) {
        CHECK(event->number == ++log->started && event->cause == GLEANER_CAUSE_REQUEST);
        FAILS(gleaner_collect(self, GLEANER_COLLECT_YOUNG), GLEANER_IN_USE, "from a callback");
    }
    if (event->type == GLEANER_EVENT_PROMOTED) log->promoted += event->size;
    if (event->type == GLEANER_EVENT_COLLECTION_ENDED) log->ended++, log->pause_ns += event->collection->pause_ns;
}

TEST_EACH_ENCODING(a_listener_hears_each_collection_until_it_is_removed) {
    start("heap=4m,workers=1");
    heard log = {0};
    CHECK(!gleaner_set_listener(heap, (gleaner_listener){hear, &log, true}).function);
    CHECK(gleaner_get_listener(heap).data == &log);
    set_root(0, new_box(1));
    collect_in_turn(GLEANER_COLLECT_YOUNG);
    CHECK(log.ended == 1 && log.promoted == sizeof(box) && log.pause_ns == statistics().total_pause_ns);
    CHECK(gleaner_set_listener(heap, (gleaner_listener){0}).function == hear);
    collect_in_turn(GLEANER_COLLECT_YOUNG);
    CHECK(log.started == 1 && !gleaner_get_listener(heap).function);
    finish();
}

static int other_id;

static void hear_thread(const gleaner_thread_event *event, void *data) {
    ((heard *)data)->suspended += event->type == GLEANER_THREAD_SUSPENDED && event->thread == (uint32_t)other_id;
}

static void *poll_until_told(void *unused) {
    CHECK((self = gleaner_attach(heap, NULL)));
    __atomic_store_n(&other_id, gettid(), __ATOMIC_RELEASE);
    while (__atomic_load_n(&other_id, __ATOMIC_ACQUIRE)) OK(gleaner_safepoint(self));
    return unused;
}

TEST(a_thread_listener_hears_who_was_stopped) {
    start("heap=4m,workers=1");
    heard log = {0};
    gleaner_set_thread_listener(heap, (gleaner_thread_listener){hear_thread, &log});
    CHECK(gleaner_get_thread_listener(heap).function == hear_thread);
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, poll_until_told, NULL));
    while (!__atomic_load_n(&other_id, __ATOMIC_ACQUIRE)) usleep(100);
    collect_in_turn(GLEANER_COLLECT_YOUNG);
    __atomic_store_n(&other_id, 0, __ATOMIC_RELEASE);
    CHECK(!pthread_join(other, NULL) && log.suspended == 1);
    finish();
}

TEST_EACH_ENCODING(a_snapshot_names_the_types_of_what_is_reachable) {
    start("heap=4m");
    set_root(0, new_box(1));
    new_vector(1);
    const char *path = temporary_file();
    char text[8192] = "";
    OK(gleaner_write_snapshot(self, path));
    FILE *file = fopen(path, "r");
    CHECK(file && fread(text, 1, sizeof text - 1, file) && !fclose(file) && !unlink(path));
    CHECK(strstr(text, "\"box\"") && !strstr(text, "\"vector\""));
    FAILS(gleaner_write_snapshot(self, "/no/such/folder"), GLEANER_SYSTEM_ERROR, "/no/such/folder");
    finish();
}

TEST_EACH_ENCODING(the_histogram_counts_every_pause) {
    start("heap=4m");
    for (int i = 0; i < 3; i++) collect_in_turn(GLEANER_COLLECT_YOUNG);
    gleaner_pause_totals totals;
    OK(gleaner_get_pause_totals(heap, &totals));
    uint64_t pauses = 0;
    for (int i = 0; i < 32; i++) pauses += totals.histogram[i];
    CHECK(pauses >= 3 && pauses == statistics().collections && totals.minimum_utilisation[0] < 1);
    finish();
}

static void walk_script(gleaner_call_stack *stack, void *walks) {
    ++*(int *)walks;
    CHECK(gleaner_add_script_frame(stack, "script_function", "script_file", 3));
    FAILS(gleaner_collect(self, GLEANER_COLLECT_YOUNG), GLEANER_IN_USE, "from a callback");
}

TEST_EACH_ENCODING(a_profile_names_types_and_the_frames_of_a_script) {
    const char *path = temporary_file();
    int walks = 0;
    start("heap=4m,sample-every=1");
    OK(gleaner_set_stack_walker(self, (gleaner_stack_walker){walk_script, &walks}));
    for (int i = 0; i < 5; i++) new_box(1);
    OK(gleaner_write_profile(self, path));
#ifdef _WIN32 /* It has no gzip. The command's tests read profiles there. */
    FILE *packed = fopen(path, "rb");
    CHECK(packed && getc(packed) == 0x1f && getc(packed) == 0x8b && !fclose(packed));
#else
    char command[64], text[8192];
    snprintf(command, sizeof command, "gzip -dc < %s", path);
    FILE *unpacked = popen(command, "r");
    size_t size = fread(text, 1, sizeof text, unpacked);
    CHECK(!pclose(unpacked) && memmem(text, size, "script_function", 15) && memmem(text, size, "box", 3));
#endif
    CHECK(!unlink(path) && walks == 5);
    FAILS(gleaner_write_profile(self, "/no/such/folder"), GLEANER_SYSTEM_ERROR, "/no/such/folder");
    finish();
}

TEST(a_heap_that_takes_no_samples_has_no_profile) {
    start("heap=4m");
    FAILS(gleaner_write_profile(self, "/no/such/folder"), GLEANER_BAD_OPTION, "sample-every");
    finish();
}
