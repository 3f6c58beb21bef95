/* Threads that come and go, wait, or pass objects to each other. */
#include "shapes.h"

static void *serve_request(void *unused) { return (void *)make_garbage(100); }

static u64 short_threads(long scale) {
    u64 checksum = 0;
    for (long round = 0; round < 2500 * scale; round++) {
        pthread_t threads[4];
        for (int at = 0; at < 4; at++) threads[at] = start_thread(serve_request, NULL);
        for (int at = 0; at < 4; at++) checksum = mix(checksum, join_thread(threads[at]));
    }
    return checksum;
}

static node *list_of_many_sizes(long length) {
    node *list = NULL;
    for (long at = 0; at < length; at++) list = new_node(16 + at * at % 101 * 8, list, at);
    return list;
}

static void *leave_result(void *slot) {
    *(node **)slot = list_of_many_sizes(10);
    return NULL;
}

static u64 short_threads_results(long scale) {
    long count = 10000 * scale;
    node **results = must(GC_MALLOC(count * sizeof *results));
    u64 checksum = 0;
    for (long at = 0; at < count; at++) join_thread(start_thread(leave_result, &results[at]));
    for (long at = 0; at < count; at++) checksum = mix(checksum, sum_list(results[at]));
    return checksum;
}

static pthread_barrier_t barrier;

static void *park(void *unused) {
    /* The first wait ends when all have allocated, and the second when the main thread has worked. */
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return NULL;
}

static void *allocate_and_park(void *unused) {
    u64 sum = 0;
    for (long at = 1; at <= 200; at++) sum += new_node(16 * at, NULL, at)->value;
    park(NULL);
    return (void *)sum;
}

static void *hold_and_block(void *unused) {
    node *held = list_of_many_sizes(20);
    GC_do_blocking(park, NULL);
    return (void *)sum_list(held);
}

static u64 work_beside_pool(long size, void *(*member)(void *), long garbage) {
    pthread_t *pool = must(malloc(size * sizeof *pool));
    pthread_barrier_init(&barrier, NULL, size + 1);
    for (long at = 0; at < size; at++) pool[at] = start_thread(member, NULL);
    pthread_barrier_wait(&barrier);
    u64 checksum = make_garbage(garbage);
    pthread_barrier_wait(&barrier);
    for (long at = 0; at < size; at++) checksum = mix(checksum, join_thread(pool[at]));
    free(pool);
    return checksum;
}

static u64 pool(long scale) { return work_beside_pool(250 * scale, allocate_and_park, 0); }

static u64 pool_parked(long scale) { return work_beside_pool(100 * scale, allocate_and_park, 10000000); }

static u64 pool_blocking(long scale) { return work_beside_pool(100 * scale, hold_and_block, 20000000); }

static node *volatile mailboxes[2];

static void *consume(void *rounds) {
    u64 checksum = 0;
    for (long round = 0; round < (long)rounds; round++) {
        pthread_barrier_wait(&barrier);
        for (node *message = mailboxes[round % 2], *next; message; message = next) {
            checksum = mix(checksum, message->value);
            next = message->next;
            GC_FREE(message);
        }
    }
    return (void *)checksum;
}

static u64 freed_by_consumer(long scale) {
    long rounds = 1000 * scale;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t consumer = start_thread(consume, (void *)rounds);
    for (long round = 0; round < rounds; round++) {
        mailboxes[round % 2] = new_list(5000, 48);
        pthread_barrier_wait(&barrier);
    }
    return join_thread(consumer);
}

const shape thread_shapes[] = {
    {"short-threads", short_threads, 2, "10,000 short threads, four at a time"},
    {"short-threads-results", short_threads_results, 2, "10,000 short threads each leave ten live objects"},
    {"pool", pool, 3, "A pool of 250 threads, each of which made 200 objects of many sizes"},
    {"pool-parked", pool_parked, 1, "100 such threads wait while one makes garbage"},
    {"pool-blocking", pool_blocking, 1, "100 threads wait in `GC_do_blocking` while one makes garbage"},
    {"freed-by-consumer", freed_by_consumer, 4, "One thread makes messages, and another frees them"},
    {0},
};
