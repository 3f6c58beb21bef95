/* Replaces blocks of 2 KiB to 2 MiB among tiny survivors, mostly asleep, and fails unless the contents stay
 * intact and resident memory and mappings stay level. Usage: soak SECONDS */
#define GC_THREADS
#include <gc.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { BLOCKS = 256, SURVIVORS = 8192, TINY_PER_STEP = 100, STEPS_PER_ROUND = 40, PERIODS = 10 };
enum { WORDS_PER_PAGE = 512, NAP_MICROSECONDS = 100000, SPARE_MAPPINGS = 4 };
static const double DRIFT = 1.15, MOST_RESIDENT_PER_LIVE = 3;

typedef struct {
    size_t *words, count, stamp;
} Object;

typedef struct {
    double resident_mib, live_mib;
    int mappings;
} Peaks;

static Object blocks[BLOCKS], survivors[SURVIVORS];
static size_t steps, allocated;

static void require(bool condition, const char *problem) {
    if (condition) return;
    fprintf(stderr, "soak: %s after %zu steps\n", problem, steps);
    exit(1);
}

static void check(Object object) {
    for (size_t i = 0; i < object.count; i += WORDS_PER_PAGE)
        require(object.words[i] == object.stamp, "a live object was overwritten");
}

static Object stamped(size_t *words, size_t size) {
    require(words, "out of memory");
    Object object = {words, size / sizeof *words, lrand48()};
    for (size_t i = 0; i < object.count; i += WORDS_PER_PAGE) words[i] = object.stamp;
    allocated += size;
    return object;
}

static Object new_object(size_t size) {
    return stamped(lrand48() % 2 ? GC_MALLOC(size) : GC_MALLOC_ATOMIC(size), size);
}

static void step(void) {
    Object *block = &blocks[lrand48() % BLOCKS], *survivor = &survivors[lrand48() % SURVIVORS];
    size_t size = 2048 * exp2(10 * drand48()), fate = lrand48() % 8;
    check(*block);
    check(*survivor);
    if (fate == 0) GC_FREE(block->words);
    *block = fate == 1 ? stamped(GC_REALLOC(block->words, size), size) : new_object(size);
    for (int i = 0; i < TINY_PER_STEP; i++) *survivor = new_object(16 + lrand48() % 112);
    steps++;
}

static void *run_round(void *unused) {
    for (int i = 0; i < STEPS_PER_ROUND; i++) step();
    return unused;
}

static void sample(Peaks *peaks) {
    FILE *status = fopen("/proc/self/statm", "r"), *maps = fopen("/proc/self/maps", "r");
    size_t pages, words = 0;
    int mappings = 0;
    require(status && maps && fscanf(status, "%*u %zu", &pages) == 1, "cannot read /proc");
    for (int letter; (letter = getc(maps)) != EOF;) mappings += letter == '\n';
    fclose(status);
    fclose(maps);
    for (int i = 0; i < BLOCKS; i++) words += blocks[i].count;
    peaks->resident_mib = fmax(peaks->resident_mib, ldexp(pages * getpagesize(), -20));
    peaks->live_mib = fmax(peaks->live_mib, ldexp(words * sizeof words, -20));
    if (mappings > peaks->mappings) peaks->mappings = mappings;
}

int main(int argc, char **argv) {
    int seconds = argc == 2 ? atoi(argv[1]) : 0;
    require(seconds >= 10 * PERIODS, "the run must last at least 100 seconds");
    GC_INIT();
    Peaks early = {0}, late = {0};
    time_t start = time(NULL);
    for (int period = 1; period <= PERIODS; period++) {
        Peaks peaks = {0};
        while (time(NULL) - start < seconds * period / PERIODS) {
            /* A new thread each round, so that what threads leave behind counts too. */
            pthread_t thread;
            require(!pthread_create(&thread, NULL, run_round, NULL) && !pthread_join(thread, NULL), "no thread");
            sample(&peaks);
            sample(period <= PERIODS / 2 ? &early : &late);
            usleep(NAP_MICROSECONDS);
        }
        printf("%5ld s: %zu GiB allocated, %lu collections; peaks: %.0f MiB live, %.0f MiB resident, %d mappings\n",
               time(NULL) - start, allocated >> 30, GC_get_gc_no(), peaks.live_mib, peaks.resident_mib, peaks.mappings);
        fflush(stdout);
    }
    require(late.resident_mib <= DRIFT * early.resident_mib, "resident memory grew");
    require(late.resident_mib <= MOST_RESIDENT_PER_LIVE * late.live_mib, "resident memory is too large");
    require(late.mappings <= early.mappings + SPARE_MAPPINGS, "the number of mappings grew");
}
