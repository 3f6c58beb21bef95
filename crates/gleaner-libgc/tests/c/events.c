#include "test.h"

/* By GC_EventType: Start, Mark, mark end, Reclaim, reclaim end, End, before and after stopping, before and
 * after restarting, thread suspended and resumed. */
static const char LETTERS[] = "SMmRrE([])TU";
static char story[256];
static Thread other;
static atomic_int finish;

static void record(GC_EventType event) { story[strlen(story)] = LETTERS[event]; }
static void record_start(void) { strcat(story, "c"); }

static void record_thread(GC_EventType event, void *thread) {
    CHECK(is_thread(thread, other));
    record(event);
}

static atomic_int has_started;

static void *idle(void *unused) {
    has_started = 1;
    await(&finish, 1);
    return unused;
}

TEST(events_come_in_order) {
    GC_init();
    other = spawn(idle, NULL);
    await(&has_started, 1);
    GC_set_on_collection_event(record);
    GC_set_on_thread_event(record_thread);
    GC_set_start_callback(record_start);
    CHECK(GC_get_on_collection_event() == record && GC_get_on_thread_event() == record_thread);
    collect();
    GC_set_on_collection_event(NULL);
    GC_set_on_thread_event(NULL);
    collect();
    CHECK(!strcmp(story, "Sc(T[Mm]U)RrEc"));
}

static atomic_bool is_installed;
static atomic_int heard;

static void listen_while_installed(GC_EventType event) {
    REPEAT(i, 1000 + event) CHECK(is_installed);
    heard++;
}

static void *keep_collecting(void *unused) {
    while (!finish) GC_gcollect(), usleep(50);
    return unused;
}

TEST(a_listener_is_not_running_once_it_has_been_replaced) {
    GC_init();
    Thread collector = spawn(keep_collecting, NULL);
    REPEAT(i, 50) {
        int before = heard;
        is_installed = true;
        GC_set_on_collection_event(listen_while_installed);
        while (heard == before) sched_yield();
        GC_set_on_collection_event(NULL);
        is_installed = false;
    }
    finish = 1;
    join(collector);
}

static int patience;
static int lose_patience(void) { return patience-- <= 0; }

TEST(an_abandoned_collection_loses_nothing) {
    enum { COUNT = 100000 };
    size_t **table = GC_malloc(COUNT * sizeof *table), abandoned = 0;
    GC_allow_register_threads();
    REPEAT(i, COUNT) *(table[i] = GC_malloc(24)) = i;
    for (int limit = 0;; limit = 2 * limit + 1, abandoned++) {
        word collections = GC_get_gc_no();
        patience = limit;
        if (GC_try_to_collect(lose_patience)) break;
        CHECK(GC_get_gc_no() == collections);
        churn(MIB);
        REPEAT(i, COUNT) CHECK(*table[i] == i);
    }
    CHECK(abandoned >= 2);
}

static word last_size;
static void note_size(word size) { last_size = size; }

TEST(growth_is_announced_and_counted) {
    struct {
        struct GC_prof_stats_s known;
        word newer;
    } figures;
    GC_init();
    GC_set_on_heap_resize(note_size);
    collect();
    size_t total = GC_get_total_bytes();
    KEEP(GC_malloc_atomic(30 * MIB));
    CHECK(last_size >= 30 * MIB && last_size == GC_get_heap_size());
    CHECK(GC_get_bytes_since_gc() >= 30 * MIB && GC_get_total_bytes() - total == GC_get_bytes_since_gc());
    CHECK(GC_get_prof_stats(&figures.known, sizeof figures) == sizeof figures.known && figures.newer == (word)-1);
    CHECK(figures.known.heapsize_full >= last_size && figures.known.gc_no == GC_get_gc_no());
}

static void find(void *object, size_t size, void *wanted) {
    if (object == *(void **)wanted && size == GC_size(object)) *(void **)wanted = NULL;
}

TEST(reachable_objects_can_be_listed_and_dumped) {
    void *object = GC_malloc(100), *wanted = object;
    char address[32];
    collect();
    GC_alloc_lock();
    GC_enumerate_reachable_objects_inner(find, &wanted);
    GC_alloc_unlock();
    CHECK(!wanted);
    GC_general_register_disappearing_link(&wanted, object);
    capture(1);
    GC_dump();
    GC_dump_finalization();
    sprintf(address, "%llx", (unsigned long long)object);
    CHECK(strstr(captured(), address));
}
