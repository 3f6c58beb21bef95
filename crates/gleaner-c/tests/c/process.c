/* Threads, processes and the embedder's hooks. */
#include "test.h"

#ifdef _WIN32
#include <psapi.h>
#else
#include <malloc.h>
#include <sys/wait.h>
#endif

static void in_another_thread(void *(*body)(void *)) {
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, body, NULL) && !pthread_join(other, NULL));
}

static void *count_up_and_exit_attached(void *unused) {
    CHECK((self = gleaner_attach(heap, NULL)));
    set_root(0, new_box(number_of(root(0)) + 1));
    collect_in_turn((int)number_of(root(0)));
    return unused;
}

TEST(a_heap_goes_from_thread_to_thread_and_exiting_detaches) {
    start("heap=4m,verify");
    set_root(0, new_box(0));
    OK(gleaner_detach(self));
    for (int turn = 0; turn < 200; turn++) in_another_thread(count_up_and_exit_attached);
    CHECK((self = gleaner_attach(heap, NULL)) && number_of(root(0)) == 200);
    finish();
}

static void never_called(void *data, gleaner_slots *slots) { CHECK(!data && !slots); }

static void *exit_inside_a_frame(void *unused) {
    CHECK((self = gleaner_attach(heap, &(gleaner_thread_options){.trace_roots = never_called})));
    /* A later use of the stack could leave anything here. */
    static gleaner_frame frame;
    gleaner_push_frame(self, &frame, (void *)8, 8);
    pthread_exit(unused);
    abort(); /* MinGW does not declare that it never returns. */
}

TEST(the_last_snapshot_reads_no_root_of_a_thread_that_has_exited) {
    const char *path = temporary_file();
    char options[300];
    snprintf(options, sizeof options, "heap=4m,snapshot=%s", path);
    CHECK((heap = gleaner_heap_new(&(gleaner_heap_options){.options = options})));
    in_another_thread(exit_inside_a_frame);
    OK(gleaner_heap_free(heap));
    CHECK(!unlink(path));
}

static void call_back_in(void *forgets_to_detach) {
    gleaner_thread *outer = self;
    count_up_and_exit_attached(NULL);
    int child;
    FAILS(gleaner_fork(self, &child), GLEANER_IN_USE, "inside gleaner_blocking");
    if (!forgets_to_detach) OK(gleaner_detach(self));
    self = outer;
}

TEST(a_foreign_call_may_call_back_into_the_heap) {
    start("heap=4m,verify");
    set_root(0, new_box(0));
    OK(gleaner_blocking(self, call_back_in, NULL));
    OK(gleaner_blocking(self, call_back_in, heap));
    collect_in_every_way();
    CHECK(number_of(root(0)) == 2);
    finish();
}

#ifdef _WIN32
TEST(forking_fails_and_says_why) {
    int child;
    start("heap=4m");
    FAILS(gleaner_fork(self, &child), GLEANER_SYSTEM_ERROR, "Windows has no");
    finish();
}

static size_t resident_kib(void) {
    PROCESS_MEMORY_COUNTERS figures;
    CHECK(GetProcessMemoryInfo(GetCurrentProcess(), &figures, sizeof figures));
    return figures.WorkingSetSize >> 10;
}
#else
static int is_churning, destroyed;

static void *churn(void *unused) {
    CHECK((self = gleaner_attach(heap, NULL)));
    __atomic_store_n(&is_churning, 1, __ATOMIC_RELEASE);
    while (__atomic_load_n(&is_churning, __ATOMIC_ACQUIRE)) new_vector(20);
    OK(gleaner_detach(self));
    return unused;
}

static void count_destroyed(void *object) { destroyed += object != NULL; }

static void expect_success(void *child) {
    int status;
    CHECK(waitpid(*(int *)child, &status, 0) > 0 && status == 0);
}

TEST_EACH_ENCODING(the_child_of_a_fork_collects_and_frees_the_heap) {
    start("heap=4m,workers=2,verify");
    set_root(0, new_box(7));
    set_root(1, gleaner_new(self, DEFINE(.name = "last", .size = 8, .destroy = count_destroyed), 8));
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, churn, NULL));
    while (!__atomic_load_n(&is_churning, __ATOMIC_ACQUIRE)) OK(gleaner_safepoint(self));
    for (int turn = 0, child; turn < 3; turn++) {
        OK(gleaner_fork(self, &child));
        if (child == 0) {
            alarm(60);
            collect_in_every_way();
            CHECK(number_of(root(0)) == 7);
            finish();
            _exit(destroyed != 1);
        }
        OK(gleaner_blocking(self, expect_success, &child));
    }
    __atomic_store_n(&is_churning, 0, __ATOMIC_RELEASE);
    OK(gleaner_detach(self));
    CHECK(!pthread_join(other, NULL));
    OK(gleaner_heap_free(heap));
}

static size_t status_field(const char *format) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    size_t value = 0;
    while (fgets(line, sizeof line, status) && sscanf(line, format, &value) != 1) {}
    fclose(status);
    CHECK(value);
    return value;
}

static size_t resident_kib(void) { return status_field("VmRSS: %zu"); }
#endif

static bool answer(void *is_abandoned) { return *(bool *)is_abandoned; }

TEST(collections_can_be_abandoned_and_memory_released) {
    enum { COUNT = 2000 };
    start("heap=256m");
    set_root(0, new_vector(COUNT));
    for (size_t index = 0; index < COUNT; index++) {
        void *made = new_vector(4000);
        set(root(0), index, made);
    }
    bool finished;
    uint64_t before = statistics().full_collections;
    OK(gleaner_collect_unless(self, answer, &(bool){true}, &finished));
    CHECK(!finished && statistics().full_collections == before);
    OK(gleaner_collect_unless(self, answer, &(bool){false}, &finished));
    CHECK(finished && statistics().used > COUNT * 4000 * 8);
    size_t peak_kib = resident_kib();
    set_root(0, NULL);
    OK(gleaner_release_memory(self));
    CHECK(resident_kib() + 50000 < peak_kib);
    finish();
}

#ifdef __GLIBC__ /* It needs glibc's figures for `malloc`. */
enum { AT_A_TIME = 4 };

/* Returns the process's threads at the peak. */
static size_t use_several_heaps(void) {
    gleaner_heap *heaps[AT_A_TIME];
    for (int index = 0; index < AT_A_TIME; index++) {
        current = (encoding)index;
        start("heap=16m,workers=2");
        set_root(0, new_vector(20000));
        for (size_t slot = 0; slot < 20000; slot++) {
            box *made = new_box(slot);
            set(root(0), slot, made);
        }
        collect_in_every_way();
        set_root(0, NULL);
        OK(gleaner_detach(self));
        heaps[index] = heap;
    }
    size_t threads = status_field("Threads: %zu");
    for (int index = 0; index < AT_A_TIME; index++) OK(gleaner_heap_free(heaps[index]));
    return threads;
}

/* Anonymous memory that no access is barred from, other than malloc's and the cached stacks of threads,
 * which each follow a guard page. */
static size_t mapped_bytes(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], access[5], name[2];
    size_t start, end, guard_end = 0, total = 0;
    while (fgets(line, sizeof line, maps)) {
        bool is_named = sscanf(line, "%zx-%zx %4s %*s %*s %*s %1s", &start, &end, access, name) == 4;
        if (access[0] == '-')
            guard_end = end;
        else if (!is_named)
            total += end - start - (start == guard_end ? 2 << 20 : 0);
    }
    fclose(maps);
    return total;
}

TEST(hundreds_of_heaps_leave_no_mapping_or_thread) {
    /* One arena, grown only by brk, so that malloc makes no mapping of its own. */
    mallopt(M_ARENA_MAX, 1), mallopt(M_MMAP_MAX, 0);
    size_t threads = status_field("Threads: %zu");
    CHECK(use_several_heaps() > threads);
    size_t mapped = mapped_bytes(), allocated = mallinfo2().uordblks;
    for (int turn = 0; turn < 300 / AT_A_TIME; turn++) use_several_heaps();
    /* A joined thread is listed until the kernel has finished with it. */
    while (status_field("Threads: %zu") > threads) usleep(1000);
#ifndef __SANITIZE_ADDRESS__
    CHECK(mapped_bytes() == mapped);
#endif
    CHECK(mapped && mallinfo2().uordblks < allocated + (16 << 10));
}
#endif
