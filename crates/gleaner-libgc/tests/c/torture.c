/* Seeded random mutators. Every object says what it should hold, so losing one shows when it is next read. */
#include "test.h"

enum { SLOTS = 512, EXCHANGE = 64, FORMS = 6, WEAK = 32 };

typedef struct Object {
    struct Object *child; /* Owned by this object alone, so that it can be freed. Null in an atomic one. */
    uint64_t seed, size, form;
    unsigned char bytes[];
} Object;

static Object *_Atomic exchange[EXCHANGE];
static atomic_long finalized;
static size_t steps;
static word child_only;

static uint64_t next(uint64_t *state) {
    *state ^= *state << 13, *state ^= *state >> 7, *state ^= *state << 17;
    return *state;
}

static void check(const Object *object) {
    for (; object; object = object->child) {
        CHECK(object->form < FORMS && GC_size(object) >= object->size);
        for (size_t i = 0; i < object->size - sizeof *object; i += 1 + i / 8)
            CHECK(object->bytes[i] == (unsigned char)object->seed);
    }
}

static void finalize(void *object, void *unused) {
    check(object);
    finalized += !unused;
}

static Object *stamp(Object *object, uint64_t seed, size_t size) {
    object->seed = seed, object->size = size;
    memset(object->bytes, (unsigned char)seed, size - sizeof *object);
    return object;
}

static size_t random_size(uint64_t r) { return sizeof(Object) + (r >> 20) % (r % 64 ? 200 : r % 1024 ? 6000 : 90000); }

enum { NORMAL, ATOMIC, TYPED, ALIGNED, LISTED, FINALIZED };

static Object *make(uint64_t r, Object *child, void **list) {
    size_t size = random_size(r), form = (r >> 10) % FORMS;
    Object *object;
    if (form == LISTED) {
        if (!*list) *list = GC_malloc_many(40);
        object = *list, size = 40;
        *list = object->child;
    } else {
        object = form == ATOMIC  ? GC_malloc_atomic(size)
                 : form == TYPED ? GC_malloc_explicitly_typed(size, child_only)
                 : form == ALIGNED ? GC_memalign(16, size) : GC_malloc(size);
    }
    CHECK(object && (form == ATOMIC || (!object->seed && !object->size)));
    object->child = form == ATOMIC ? NULL : child, object->form = form;
    stamp(object, r, size);
    if (form == FINALIZED) GC_register_finalizer_no_order(object, finalize, NULL, NULL, NULL);
    return object;
}

static void *read_link(void *link) { return *(void **)link; }

static void *mutate(void *seed) {
    uint64_t state = (word)seed * 0x9E3779B97F4A7C15;
    Object **slots = GC_malloc_uncollectable(SLOTS * sizeof *slots), **weak = GC_malloc_atomic(WEAK * sizeof *weak);
    void *list = NULL;
    memset(weak, 0, WEAK * sizeof *weak);
    REPEAT(step, steps) {
        uint64_t r = next(&state);
        Object **slot = &slots[next(&state) % SLOTS], *object = *slot, **link = &weak[r % WEAK];
        bool is_plain = object && object->form <= ATOMIC;
        check(object);
        switch (next(&state) % 16) {
        case 0:
            *slot = atomic_exchange(&exchange[r % EXCHANGE], object);
            break;
        case 1:
        case 2:
            if (is_plain) *slot = object->child, GC_free(object);
            break;
        case 3:
            if (is_plain) *slot = stamp(GC_realloc(object, random_size(r)), r, random_size(r));
            break;
        case 4:
            check(GC_call_with_alloc_lock(read_link, link));
            GC_unregister_disappearing_link((void **)link);
            object = make(r, NULL, &list);
            GC_general_register_disappearing_link((void **)link, *link = object);
            KEEP(object);
            break;
        case 5:
            if (r % 256 == 0) GC_gcollect();
            break;
        default:
            *slot = make(r, r >> 62 ? object : NULL, &list);
        }
    }
    REPEAT(i, SLOTS) check(slots[i]);
    GC_free(slots);
    return NULL;
}

/* TORTURE_SEED picks other seeds. */
static void torture(size_t threads, size_t rounds, size_t steps_each) {
    const char *text = getenv("TORTURE_SEED");
    word seed = text ? strtoul(text, NULL, 10) * 1000 : 0;
    Thread mutators[threads];
    GC_init();
    steps = steps_each, child_only = GC_make_descriptor((word[]){1}, 1);
    REPEAT(round, rounds) {
        REPEAT(i, threads) mutators[i] = spawn(mutate, (void *)++seed);
        mutate((void *)++seed);
        REPEAT(i, threads) join(mutators[i]);
    }
    CHECK(finalized > 0 && GC_get_heap_size() < 100 * MIB);
}

TEST(threads_lose_nothing) { torture(5, 3, 100000); }

OURS(threads_lose_nothing_under_verification_in_a_tight_heap) {
    setenv("GLEANER_OPTIONS", "verify,poison,workers=4,heap=24m", 1);
    torture(3, 2, 100000);
}

OURS(threads_lose_nothing_under_stress) {
    setenv("GLEANER_OPTIONS", "poison,stress=20", 1);
    torture(2, 1, 8000);
}
