/* Living in somebody else's process: its limits, locked memory, sandboxes and floating-point state. */
#include "test.h"

#include <fenv.h>

enum { PIECE = (1 << 20) - 64, MOST_PIECES = 1024 };
static void *volatile sink, *volatile pieces[MOST_PIECES];

static NOINLINE void **tree(int depth) {
    void **node = GC_malloc(16);
    CHECK(node);
    if (depth) node[0] = tree(depth - 1), node[1] = tree(depth - 1);
    return node;
}

#ifdef __linux__ /* Windows has none of these limits and calls. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static void limit(int resource, size_t size) { CHECK(!setrlimit(resource, &(struct rlimit){size, size})); }

static void start_quietly(void) {
    GC_init();
    GC_set_warn_proc(GC_ignore_warn_proc);
}

/* Takes pieces of a MiB until one is refused, touches none, gives them back and returns their number. */
static size_t mib_from(void *(*allocate)(size_t), void (*release)(void *)) {
    size_t count = 0;
    while (count < MOST_PIECES && (pieces[count] = allocate(PIECE))) count++;
    REPEAT(i, count) release(pieces[i]), pieces[i] = NULL;
    return count;
}

TEST(a_limit_on_addresses_may_be_set_after_the_start) {
    start_quietly();
    sink = GC_malloc(16);
    limit(RLIMIT_AS, 500 * MIB);
    CHECK(sink = malloc(50 * MIB));
    CHECK(!GC_malloc_atomic(2000 * MIB));
    GC_gcollect_and_unmap();
    REPEAT(i, 5000000) CHECK(sink = GC_malloc(32));
}

static void take_turns_under(int resource) {
    limit(resource, 1024 * MIB);
    start_quietly();
    CHECK(mib_from(malloc, free) >= 900);
    CHECK(mib_from(GC_malloc_atomic, GC_free) >= 900);
    GC_gcollect_and_unmap();
    CHECK(mib_from(malloc, free) >= 900);
}

OURS(the_heap_and_malloc_can_each_have_most_of_the_addresses) { take_turns_under(RLIMIT_AS); }
OURS(the_heap_and_malloc_can_each_have_most_of_the_data_limit) { take_turns_under(RLIMIT_DATA); }

OURS(small_objects_fill_the_addresses_and_the_warning_names_the_limit) {
    limit(RLIMIT_AS, 256 * MIB);
    GC_init();
    capture(STDERR_FILENO);
    size_t got = 0;
    for (void **link; (link = GC_malloc(240)); got += 256) *link = sink, sink = link;
    CHECK(strstr(captured(), "ulimit -v") && got > 200 * MIB && malloc(MIB));
}

TEST(locking_all_memory_makes_little_resident) {
    limit(RLIMIT_AS, 1024 * MIB);
    GC_init();
    sink = GC_malloc(100);
    /* Without the right to lock that much, what would be locked is all that can be checked. */
    size_t pages = 0;
    CHECK(fscanf(fopen("/proc/self/statm", "r"), "%zu", &pages) == 1 && pages * getpagesize() < 64 * MIB);
    CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0 || errno == ENOMEM || errno == EPERM);
    CHECK(resident() < 64 * MIB);
}

enum { KEY = 100000, KEYS = 96 };

static NOINLINE void use_keys(void) {
    REPEAT(i, KEYS) {
        char *key = memset(GC_malloc_atomic(KEY), 0x5a, KEY);
        if (i % 16 == 0) CHECK(!mlock(key, 64));
    }
}

OURS(memory_with_a_locked_page_is_zero_when_it_is_used_again) {
    GC_init();
    sink = GC_malloc(16);
    GC_disable(), use_keys(), GC_enable();
    wipe_stack();
    REPEAT(i, 3) GC_gcollect_and_unmap();
    GC_disable();
    REPEAT(i, KEYS) {
        char *fresh = GC_malloc(KEY);
        REPEAT(at, KEY) CHECK(!fresh[at]);
    }
}

OURS(the_heap_grows_around_another_mapping) {
    GC_init();
    char *first = GC_malloc(16), *wanted = (char *)((word)first & -(word)MIB) + 9 * MIB;
    void **other = mmap(wanted, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(other != MAP_FAILED);
    memset(other, 0x5a, MIB);
    sink = tree(20);
    CHECK(!GC_base(other) && !GC_is_heap_ptr(other));
    REPEAT(i, BATCH) CHECK(!GC_general_register_disappearing_link(&other[i], GC_malloc(16)));
    sink = NULL;
    wipe_stack();
    REPEAT(i, 3) GC_gcollect_and_unmap();
    size_t cleared = 0;
    REPEAT(i, BATCH) cleared += !other[i];
    CHECK(cleared > BATCH / 2 && ((char *)other)[MIB - 1] == 0x5a);
}

/* Adds a filter that kills the process for any of three system calls. */
static void forbid(unsigned first, unsigned second, unsigned third) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),        BPF_JUMP(BPF_JMP | BPF_JEQ, first, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, second, 2, 0),    BPF_JUMP(BPF_JMP | BPF_JEQ, third, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),         BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, rules}));
}

TEST(a_sandbox_may_forbid_threads_and_files) {
    GC_init();
    forbid(SYS_clone, SYS_clone3, SYS_openat);
    sink = tree(19);
    GC_gcollect();
}

OURS(a_sandbox_may_come_before_the_start) {
    forbid(SYS_clone, SYS_clone3, SYS_openat);
    sink = tree(19);
    GC_gcollect();
}

OURS(a_sandbox_ends_incremental_mode_with_one_line) {
    capture(2);
    GC_enable_incremental();
    sink = tree(17);
    GC_start_incremental_collection();
    forbid(SYS_ioctl, SYS_userfaultfd, SYS_openat);
    REPEAT(i, 3) {
        while (GC_collect_a_little()) {}
        GC_start_incremental_collection();
    }
    CHECK(occurrences(captured(), "marking will stop the program, since ") == 1 && !GC_is_incremental_mode());
}

TEST(no_thread_is_left_for_unshare_to_find) {
    GC_init();
    sink = tree(16);
    /* This flag needs no privilege and changes nothing, but fails in a process with threads. */
    bool is_allowed = !unshare(CLONE_THREAD);
    REPEAT(i, 1000) {
        GC_gcollect();
        CHECK(is_allowed ? !unshare(CLONE_THREAD) : thread_count() == 1);
    }
}

static void *rest(void *unused) {
    for (;;) sleep(1);
    return unused;
}

TEST(a_suspended_thread_does_not_hold_up_setgid) {
    GC_init();
    alarm(20);
    GC_suspend_thread(spawn(rest, NULL));
    CHECK(!setgid(getgid()));
}
#endif

static void allocate_in_every_way(void) {
    sink = tree(18);
    REPEAT(i, 1000000) pieces[0] = GC_malloc(16);
    REPEAT(i, 40) pieces[1] = GC_realloc(pieces[1], i * 77777 + 1);
    GC_gcollect_and_unmap();
}

TEST(floating_point_flags_are_left_alone) {
    feclearexcept(FE_ALL_EXCEPT);
    GC_init();
    allocate_in_every_way();
    CHECK(!fetestexcept(FE_ALL_EXCEPT));
}

#ifdef __GLIBC__ /* Only it can ask for traps. */
OURS(floating_point_traps_and_rounding_are_left_alone) {
    setenv("GLEANER_OPTIONS", "log=details,record=/dev/null,heap=0.1g", 1);
    capture(STDERR_FILENO);
    fesetround(FE_UPWARD);
    feenableexcept(FE_ALL_EXCEPT);
    int traps = fegetexcept();
    GC_init();
    allocate_in_every_way();
    CHECK(fegetexcept() == traps && fegetround() == FE_UPWARD && !fetestexcept(FE_ALL_EXCEPT));
    exit(0);
}
#endif
