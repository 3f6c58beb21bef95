/* Gleaner's precise heap, for C11 and C++17. docs/guide-c.md is the tutorial.
 *
 * The rules:
 * 1. Objects are moved and freed only in the functions marked SAFEPOINT. Across a call of one, keep
 *    references only in roots and in the heap.
 * 2. Initialise a new object with plain stores before the next safepoint. After that, change its
 *    references only with the write barrier (such as gleaner_store), or after gleaner_log_object.
 * 3. Reach a safepoint often, and wait for other threads only inside gleaner_blocking. A safepoint of
 *    another heap that has other threads is such a wait.
 * 4. Callbacks return normally: no longjmp, exception or pthread_exit may leave one. Disable cancellation
 *    around these functions in a thread that may be cancelled.
 * The `verify` option reports most breaches.
 *
 * A function that fails returns a status other than GLEANER_OK, or NULL, and changes nothing. One that has
 * no way to say so, such as a store by a thread that is not attached, prints the message and aborts. The
 * inline functions check their arguments only on their slow paths; under the `stress` option, allocation
 * always takes its slow path.
 *
 * In the structs that you fill in, zero means the default. They may grow: the inline wrappers pass their
 * size, so a program works with any library that knows the fields it sets.
 */
#ifndef GLEANER_H
#define GLEANER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "gleaner-events.h"

/* ---- What the inline functions need of the compiler ----
 *
 * GCC and Clang have builtins for it. Any other compiler gets volatile accesses and fences, which
 * GLEANER_NO_BUILTINS asks for too. */

#if (defined(__GNUC__) || defined(__clang__)) && !defined(GLEANER_NO_BUILTINS)
typedef uint64_t __attribute__((may_alias)) gleaner_any64_;
typedef uint32_t __attribute__((may_alias)) gleaner_any32_;
#define GLEANER_LOAD_(type, place) __atomic_load_n((const type *)(place), __ATOMIC_RELAXED)
#define GLEANER_RELEASE_(type, place, value) __atomic_store_n((type *)(place), value, __ATOMIC_RELEASE)
#define GLEANER_UNLIKELY_(condition) __builtin_expect(condition, 0)
#define GLEANER_ASSUME_(condition) ((condition) ? (void)0 : __builtin_unreachable())
/* The compiler must have the variable's value here, and may assume nothing about it afterwards. */
#define GLEANER_OPAQUE_(type, variable) __asm__ volatile("" : "+r"(variable))
#define GLEANER_OPAQUE_IN_MEMORY_(place) __asm__("" : "+m"(place))
#else
#if defined(_MSC_VER)
#include <intrin.h>
#define GLEANER_COMPILER_FENCE_() _ReadWriteBarrier()
#if defined(_M_ARM64) || defined(_M_ARM64EC)
#define GLEANER_RELEASE_FENCE_() __dmb(0xB) /* For all processors, and all accesses. */
#else
#define GLEANER_RELEASE_FENCE_() _ReadWriteBarrier()
#endif
#elif defined(__cplusplus)
#include <atomic>
#define GLEANER_COMPILER_FENCE_() std::atomic_signal_fence(std::memory_order_seq_cst)
#define GLEANER_RELEASE_FENCE_() std::atomic_thread_fence(std::memory_order_release)
#else
#include <stdatomic.h>
#define GLEANER_COMPILER_FENCE_() atomic_signal_fence(memory_order_seq_cst)
#define GLEANER_RELEASE_FENCE_() atomic_thread_fence(memory_order_release)
#endif
typedef uint64_t gleaner_any64_;
typedef uint32_t gleaner_any32_;
#define GLEANER_LOAD_(type, place) (*(const volatile type *)(place))
/* The second fence keeps a later read of the slot, as its own type, from moving above the store. */
#define GLEANER_RELEASE_(type, place, value) \
    do { GLEANER_RELEASE_FENCE_(); *(volatile type *)(place) = (value); GLEANER_COMPILER_FENCE_(); } while (0)
#define GLEANER_UNLIKELY_(condition) (condition)
#define GLEANER_ASSUME_(condition) ((void)0)
#define GLEANER_OPAQUE_(type, variable) do { type volatile copy_ = (variable); (variable) = copy_; } while (0)
#define GLEANER_OPAQUE_IN_MEMORY_(place) GLEANER_COMPILER_FENCE_()
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum gleaner_status {
    GLEANER_OK = 0,
    GLEANER_OUT_OF_MEMORY = 1, /* The heap is still usable: drop something and try again. */
    GLEANER_BAD_OPTION = 2,
    GLEANER_BAD_TYPE = 3,
    GLEANER_BAD_ARGUMENT = 4,
    GLEANER_NOT_ATTACHED = 5, /* The gleaner_thread is null, detached or another thread's. */
    GLEANER_WRONG_HEAP = 6,   /* A root, object, type or queue belongs to another heap. */
    GLEANER_IN_USE = 7,       /* The thread is attached already or in a callback, or the heap has threads. */
    GLEANER_SYSTEM_ERROR = 8,
    GLEANER_INTERNAL_ERROR = 9
} gleaner_status;

/* The calling thread's last failure, and its cause and remedy. The text lasts until the next failure. */
gleaner_status gleaner_last_error(void);
const char *gleaner_error_message(void);

/* The library's version, such as "0.1.0". */
const char *gleaner_version(void);

/* ---- Reporting slots, from callbacks ----
 *
 * These callbacks run on any thread. They must not use the heap or read other objects, which may be half
 * moved. What they report must stay valid until the pause ends or they flush. Slots are told apart by
 * address, so two of them must not pass through one temporary. */

typedef struct gleaner_slots gleaner_slots;
typedef struct gleaner_words gleaner_words;

/* Reports `count` adjacent 64-bit or compressed slots. Roots may be unaligned, and reported twice. */
void gleaner_report(gleaner_slots *slots, void *first, size_t count);
void gleaner_report32(gleaner_slots *slots, void *first, size_t count);

/* Processes the roots reported so far. Call it before freeing their memory or releasing its lock. */
void gleaner_flush(gleaner_slots *slots);

/* Reports each aligned word from `start` up to `end` as a possible pointer at or into an object, which
 * then stays alive and in place. The collector's threads may read the words during the call. */
void gleaner_report_ambiguous(gleaner_words *words, const void *start, const void *end);

/* ---- Heaps ---- */

typedef struct gleaner_heap gleaner_heap;

enum {
    GLEANER_COMPRESSED = 1,        /* Slots in objects have 32 bits. See gleaner_compress. */
    GLEANER_IGNORE_ENV = 2 /* GLEANER_OPTIONS is not applied. */
};

typedef struct gleaner_heap_options {
    uint64_t flags;
    /* The limit, in bytes. By default the heap follows the live size. */
    size_t heap;
    /* A list such as "workers=2,pause-goal=5ms,verify". It overrides `heap`, and GLEANER_OPTIONS
     * overrides both. */
    const char *options;
    /* A word is a reference if (word & tag_test) == tag_value, and then its address is word & ~tag_mask.
     * Tags may use the low 3 bits and, unless slots are compressed, the high 16. The rule holds for
     * roots too. Zero is never a reference, nor is an address outside the heap. */
    uint64_t tag_mask, tag_test, tag_value;
    /* Reports, in every pause, the roots that belong to no thread. */
    void (*trace_roots)(void *data, gleaner_slots *slots);
    /* Passed to the callbacks. */
    void *data;
} gleaner_heap_options;

gleaner_heap *gleaner_heap_new_sized(const gleaner_heap_options *options, size_t size);

/* Makes a heap. `options` may be null. */
static inline gleaner_heap *gleaner_heap_new(const gleaner_heap_options *options) {
    return gleaner_heap_new_sized(options, sizeof *options);
}

/* Runs the remaining destructors and frees the heap with its types. No thread may be attached. Its
 * queues, pins and external counts are freed separately, before or after. */
gleaner_status gleaner_heap_free(gleaner_heap *heap);

/* ---- Types ---- */

/* Every object starts with a gleaner_header, or with a gleaner_array_header if it has elements. A
 * reference is the address of the header. */
typedef struct gleaner_header {
    uint64_t bits;
} gleaner_header;

typedef struct gleaner_array_header {
    uint64_t bits;
    size_t length; /* Read-only. */
} gleaner_array_header;

/* The part of an object that a `trace` callback is to report. */
typedef struct gleaner_visit {
    /* A range of elements. The rest of the object belongs to the visit that starts at 0. */
    size_t start, end;
    /* Whether the slots may be rewritten. If not, the program is running beside the callback. */
    bool in_pause;
} gleaner_visit;

enum {
    /* The first slot is weak: set it only when initialising, and read it with gleaner_load_weak. It
     * becomes zero when its target dies. The type may have no elements and no `trace`. */
    GLEANER_WEAK = 1,
    /* As GLEANER_WEAK, and the second slot is a value that is held only while the first's target lives. It
     * is read with gleaner_load_weak too, and changed like any slot. */
    GLEANER_EPHEMERON = 2,
    /* `trace` reports slots of any width and place that the object alone owns, such as a coroutine's
     * stack or machine code. Call gleaner_log_object before changing, adding or removing any. */
    GLEANER_LOGGED = 4
};

/* The bit for a member that holds a reference, among the first 64 slots of a struct. */
#define GLEANER_SLOT(type, member) (UINT64_C(1) << offsetof(type, member) / sizeof(((type *)0)->member))

/* The bits for the members from `first` to `last`, which all hold references. */
#define GLEANER_SLOTS(type, first, last) (GLEANER_SLOT(type, last) * 2 - GLEANER_SLOT(type, first))

typedef struct gleaner_layout {
    const char *name;
    uint64_t flags;
    /* In bytes, with the header. With elements it is the offset of the first, which must be a multiple of
     * 8 if they hold references. Objects are aligned to 8. */
    size_t size;
    /* Bit i is set if the i-th slot, counted from the start of the object, may hold a reference. For more
     * than 64 slots give long_references instead: one word for each 64 slots of `size`, or part of 64. */
    uint64_t references;
    const uint64_t *long_references;
    /* The same for each element, if the type has any. */
    size_t element_size;
    uint64_t element_references;
    const uint64_t *long_element_references;
    /* Reports, once each, the slots that the bitmaps do not. Without GLEANER_LOGGED they are aligned slots
     * inside the object, and stay slots all its life. */
    void (*trace)(void *object, const gleaner_visit *visit, gleaner_slots *slots);
    /* Releases what a dead object owned. It runs once, at some thread's safepoint or when the heap is
     * freed. It gets a copy whose references may dangle, and must not use the heap. */
    void (*destroy)(void *object);
    /* For the runtime's own use, such as a method table. */
    void *data;
} gleaner_layout;

/* Read-only. An object's header starts as the address just past its gleaner_type. */
typedef struct gleaner_type {
    void *data;
    const char *name;
    size_t size, element_size;
    size_t inline_size;    /* `size` if gleaner_new may allocate inline, or else 0. */
    size_t inline_lengths; /* Arrays shorter than this may be allocated inline. */
} gleaner_type;

const gleaner_type *gleaner_define_type_sized(gleaner_heap *heap, const gleaner_layout *layout, size_t size);

/* Checks and copies a layout. The type belongs to `heap` and lasts as long. Any thread may call it. */
static inline const gleaner_type *gleaner_define_type(gleaner_heap *heap, const gleaner_layout *layout) {
    return gleaner_define_type_sized(heap, layout, sizeof *layout);
}

#define GLEANER_TYPE_MASK ((UINT64_C(1) << 48) - 8)

static inline const gleaner_type *gleaner_type_of(const void *object) {
    uint64_t header = GLEANER_LOAD_(gleaner_any64_, object);
    return (const gleaner_type *)(uintptr_t)(header & GLEANER_TYPE_MASK) - 1;
}

/* ---- Threads ---- */

/* A link in the shadow stack: a list of the local variables that are roots, kept by the program. */
typedef struct gleaner_frame {
    struct gleaner_frame *previous;
    void *slots;
    size_t count;
} gleaner_frame;

enum {
    GLEANER_REGION_YOUNG = 1,  /* Stores into the region need no barrier. */
    GLEANER_REGION_TRACKED = 2 /* References to it must be remembered. */
};

/* One thread's attachment to one heap. The fields are those that the inline functions read, and are
 * published so that a JIT can emit the same code. Any call that may collect may change all of them. */
typedef struct gleaner_thread {
    uintptr_t cursor, limit;
    const uint8_t *poll;
    bool is_marking;
    uintptr_t base;
    size_t size;
    const uint8_t *attributes;
    size_t index_mask;
    uint32_t shift;
    uint64_t reserved_[15];
    gleaner_frame *frames;
    uint32_t compressed_shift;
} gleaner_thread;

enum {
    /* The thread's registers and stack are ambiguous roots. It must reach safepoints only on the stack
     * that it was born with. */
    GLEANER_SCAN_NATIVE_STACK = 1,
    /* Allocation is not a safepoint. The thread may allocate the `headroom` option's worth (1 MiB, or an
     * eighth of a smaller heap) between two safepoints, and more after gleaner_reserve. */
    GLEANER_EXPLICIT_SAFEPOINTS = 2
};

typedef struct gleaner_thread_options {
    uint64_t flags;
    /* Report, in every pause, this thread's other roots and its other ambiguous words. */
    void (*trace_roots)(void *data, gleaner_slots *slots);
    void (*trace_ambiguous)(void *data, gleaner_words *words);
    void *data;
} gleaner_thread_options;

gleaner_thread *gleaner_attach_sized(gleaner_heap *heap, const gleaner_thread_options *options, size_t size);

/* Attaches the calling thread, which alone may use the result, until it detaches or exits. `options` may
 * be null. A thread may attach to the same heap again only inside gleaner_blocking.
 *
 * On Windows, an exiting thread needs the loader's lock to detach. So if any code uses the heap under that
 * lock, as in DllMain or a thread-local destructor, each thread must call gleaner_detach before it exits. */
static inline gleaner_thread *gleaner_attach(gleaner_heap *heap, const gleaner_thread_options *options) {
    return gleaner_attach_sized(heap, options, sizeof *options);
}

gleaner_status gleaner_detach(gleaner_thread *thread);

/* SAFEPOINT. Calls `wait` while collections go on without this thread. Use it around locks, joins, sleep
 * and I/O. `wait` must not touch `thread`, its roots, or objects other than the plain data of pinned ones. */
gleaner_status gleaner_blocking(gleaner_thread *thread, void (*wait)(void *data), void *data);

/* SAFEPOINT. Forks with the heap at rest, and sets `child` to the child's id, or to 0 in the child. There
 * this is the only attached thread, and other heaps work only if no other thread was using them. A heap's
 * only thread may call fork instead. On Windows it fails with GLEANER_SYSTEM_ERROR. */
gleaner_status gleaner_fork(gleaner_thread *thread, int *child);

gleaner_status gleaner_safepoint_slow(gleaner_thread *thread);

/* SAFEPOINT. Lets the heap collect if it wants to. */
static inline gleaner_status gleaner_safepoint(gleaner_thread *thread) {
    bool is_wanted = GLEANER_LOAD_(uint8_t, thread->poll);
    return GLEANER_UNLIKELY_(is_wanted) ? gleaner_safepoint_slow(thread) : GLEANER_OK;
}

/* ---- Roots: 64-bit slots, which are changed without a barrier ---- */

/* Makes `size` bytes of initialised slots, such as a local struct of pointers, roots until the frame is
 * popped. */
static inline void gleaner_push_frame(gleaner_thread *thread, gleaner_frame *frame, void *slots, size_t size) {
    frame->previous = thread->frames;
    frame->slots = slots;
    frame->count = size / sizeof(uint64_t);
    thread->frames = frame;
    /* Without this, GCC warns of a dangling pointer wherever it cannot see the matching pop. */
    GLEANER_OPAQUE_IN_MEMORY_(thread->frames);
}

/* Pops `frame` and any frames above it, such as those that a longjmp left. */
static inline void gleaner_pop_frame(gleaner_thread *thread, gleaner_frame *frame) {
    thread->frames = frame->previous;
}

/* Makes `size` bytes of initialised slots roots of the heap, until any thread removes them. */
gleaner_status gleaner_add_roots(gleaner_thread *thread, void *slots, size_t size);
gleaner_status gleaner_remove_roots(gleaner_thread *thread, void *slots);

/* ---- Allocation ---- */

void *gleaner_new_slow(gleaner_thread *thread, const gleaner_type *type, size_t size);
void *gleaner_new_array_slow(gleaner_thread *thread, const gleaner_type *type, size_t length);

static inline size_t gleaner_round_up_(size_t size) { return (size + 7) & ~(size_t)7; }

/* SAFEPOINT. Allocates a zeroed object. `size` is the layout's, repeated so that it can be a constant. */
static inline void *gleaner_new(gleaner_thread *thread, const gleaner_type *type, size_t size) {
    uintptr_t start = thread->cursor, end = start + gleaner_round_up_(size);
    if (GLEANER_UNLIKELY_(size < sizeof(gleaner_header) || size != type->inline_size || end > thread->limit))
        return gleaner_new_slow(thread, type, size);
    thread->cursor = end;
    gleaner_header *object = (gleaner_header *)start;
    GLEANER_ASSUME_(object);
    object->bits = (uintptr_t)(type + 1);
    memset(object + 1, 0, size - sizeof *object);
    return object;
}

static inline void *gleaner_new_array_(gleaner_thread *thread, const gleaner_type *type, size_t length, bool zero) {
    size_t size = gleaner_round_up_(type->size + type->element_size * length);
    uintptr_t start = thread->cursor, end = start + size;
    if (GLEANER_UNLIKELY_(length >= type->inline_lengths || end > thread->limit))
        return gleaner_new_array_slow(thread, type, length);
    thread->cursor = end;
    gleaner_array_header *object = (gleaner_array_header *)start;
    GLEANER_ASSUME_(object);
    object->bits = (uintptr_t)(type + 1);
    object->length = length;
    if (zero) memset(object + 1, 0, size - sizeof *object);
    return object;
}

/* SAFEPOINT. Allocates a zeroed object with `length` elements. */
static inline void *gleaner_new_array(gleaner_thread *thread, const gleaner_type *type, size_t length) {
    return gleaner_new_array_(thread, type, length, true);
}

/* SAFEPOINT. The same, but not zeroed: set every slot before the next safepoint. */
static inline void *gleaner_new_array_uninit(gleaner_thread *thread, const gleaner_type *type, size_t length) {
    return gleaner_new_array_(thread, type, length, false);
}

/* SAFEPOINT. Sets `size` bytes aside for the next allocations of a GLEANER_EXPLICIT_SAFEPOINTS thread. */
gleaner_status gleaner_reserve(gleaner_thread *thread, size_t size);

/* ---- Compressed references ----
 *
 * Without tags, one is the object's offset from thread->base divided by 8, and reaches 32 GiB. With tags it
 * is the offset plus the tags, reaches 4 GiB, and these two functions do not apply.
 *
 * The opaque steps keep the compiler from carrying a half-converted reference across a safepoint,
 * where a scan of the stack would not know it. */

static inline uint32_t gleaner_compress(const gleaner_thread *thread, const void *object) {
    if (!object) return 0;
    GLEANER_OPAQUE_(const void *, object);
    uint32_t word = (uint32_t)(((uintptr_t)object - thread->base) >> 3);
    GLEANER_OPAQUE_(uint32_t, word);
    return word;
}

static inline void *gleaner_expand(const gleaner_thread *thread, uint32_t word) {
    if (!word) return NULL;
    GLEANER_OPAQUE_(uint32_t, word);
    void *object = (void *)(thread->base + ((uintptr_t)word << 3));
    GLEANER_OPAQUE_(void *, object);
    GLEANER_ASSUME_(object);
    return object;
}

/* ---- The write barrier ----
 *
 * Stores are release stores. A slot that another thread may be storing to is read with an acquire load. */

void gleaner_store_slow(gleaner_thread *thread, void *slot, uint64_t value);
void gleaner_store32_slow(gleaner_thread *thread, void *slot, uint32_t value);

/* The attributes of the region at `offset` from the base. The index is masked, so any offset is safe to
 * look up, and tags do not change the result. */
static inline uint8_t gleaner_attributes_(const gleaner_thread *thread, uintptr_t offset) {
    return GLEANER_LOAD_(uint8_t, &thread->attributes[(offset >> thread->shift) & thread->index_mask]);
}

static inline bool gleaner_is_plain_store_(const gleaner_thread *thread, void *slot, bool is_null, uintptr_t target) {
    if (gleaner_attributes_(thread, (uintptr_t)slot - thread->base) & GLEANER_REGION_YOUNG) return true;
    return !thread->is_marking && (is_null || !(gleaner_attributes_(thread, target) & GLEANER_REGION_TRACKED));
}

/* Stores a tagged word, a pointer or a compressed word in a slot of an object. */
static inline void gleaner_store_word(gleaner_thread *thread, void *slot, uint64_t value) {
    if (gleaner_is_plain_store_(thread, slot, !value, value - thread->base))
        GLEANER_RELEASE_(gleaner_any64_, slot, value);
    else
        gleaner_store_slow(thread, slot, value);
}

static inline void gleaner_store(gleaner_thread *thread, void *slot, const void *value) {
    gleaner_store_word(thread, slot, (uintptr_t)value);
}

static inline void gleaner_store32(gleaner_thread *thread, uint32_t *slot, uint32_t value) {
    if (gleaner_is_plain_store_(thread, slot, !value, (uintptr_t)value << thread->compressed_shift))
        GLEANER_RELEASE_(gleaner_any32_, slot, value);
    else
        gleaner_store32_slow(thread, slot, value);
}

/* Atomic updates of a slot of the heap's width, with the barrier. Each returns what the slot held. */
uint64_t gleaner_swap(gleaner_thread *thread, void *slot, uint64_t value);
uint64_t gleaner_compare_exchange(gleaner_thread *thread, void *slot, uint64_t expected, uint64_t value);

/* Lets this thread change the slots that a GLEANER_LOGGED object owns, until its next safepoint. It may
 * call the type's `trace`. Here and below, `object` has no tags. */
void gleaner_log_object(gleaner_thread *thread, void *object);

/* ---- Weakness, clean-up and pins ---- */

/* Reads a weak slot or an ephemeron's value, of the heap's width. A plain load will do only to compare
 * with a reference held elsewhere, or to see whether the slot has been cleared yet. This function may give zero
 * before the slot is cleared, and may give zero for a key before it does for the key's value. */
uint64_t gleaner_load_weak(gleaner_thread *thread, const void *slot);

/* A number for the object that stays the same however it moves. Two objects seldom share one. */
uint64_t gleaner_identity_hash(gleaner_thread *thread, const void *object);

/* A weak table: a hash table whose entries last only while their keys are alive. With gleaner_identity_hash
 * it is a weak-keyed map, and with a hash of the contents and gleaner_table_find an intern table.
 *
 * `table` is any object whose first slot is in its bitmap and used for nothing else. Zero there is an empty
 * table. Keys and values are words as slots hold them, and keys are references. Threads that share a table
 * must not use it at the same time. The callbacks may read objects, but not use the heap. */

/* A key with this hash that `matches`, or 0. */
uint64_t gleaner_table_find(gleaner_thread *thread, const void *table, uint64_t hash,
                            bool (*matches)(void *data, uint64_t key), void *data);

/* Each says whether `key` was there. `value` may be null. */
bool gleaner_table_get(gleaner_thread *thread, const void *table, uint64_t hash, uint64_t key, uint64_t *value);
bool gleaner_table_remove(gleaner_thread *thread, void *table, uint64_t hash, uint64_t key);

/* SAFEPOINT, like allocation. Adds an entry or changes its value. */
gleaner_status gleaner_table_insert(gleaner_thread *thread, void *table, uint64_t hash, uint64_t key, uint64_t value);

void gleaner_table_each(gleaner_thread *thread, const void *table,
                        void (*visit)(void *data, uint64_t key, uint64_t value), void *data);

/* Where registered objects arrive, alive again, once nothing else refers to them. Weak slots to them have
 * been cleared by then. Freeing a queue forgets its registrations. */
typedef struct gleaner_queue gleaner_queue;
gleaner_queue *gleaner_queue_new(gleaner_heap *heap);
void gleaner_queue_free(gleaner_queue *queue);

/* Each registration is delivered once, in no particular order. */
gleaner_status gleaner_register_finalizer(gleaner_thread *thread, gleaner_queue *queue, void *object);

/* Sets `*object`, a pointer, to the next object in the queue, or to NULL if there is none. */
gleaner_status gleaner_next_finalizable(gleaner_thread *thread, gleaner_queue *queue, void **object);

/* Counts memory that an object owns outside the heap, so that collections come as often as if it were
 * inside. Free the count in the object's `destroy`. */
typedef struct gleaner_external gleaner_external;
gleaner_external *gleaner_external_new(gleaner_thread *thread, size_t size);
gleaner_status gleaner_external_resize(gleaner_thread *thread, gleaner_external *external, size_t size);
void gleaner_external_free(gleaner_external *external);

/* Keeps an object alive and in place until the pin is freed, by any thread. It holds off no collection. */
typedef struct gleaner_pin gleaner_pin;
gleaner_pin *gleaner_pin_new(gleaner_thread *thread, void *object);
void gleaner_pin_free(gleaner_pin *pin);

/* ---- Asking for collections: all are SAFEPOINTs ---- */

typedef enum gleaner_request {
    GLEANER_COLLECT_YOUNG = 0,
    GLEANER_COLLECT_CONCURRENT = 1, /* Starts concurrent marking, unless it is under way. */
    GLEANER_COLLECT_FULL = 2
} gleaner_request;

gleaner_status gleaner_collect(gleaner_thread *thread, gleaner_request request);

/* A full collection that gives up, with nothing changed, if `abandon` returns true. It is asked every few
 * microseconds while marking lasts, with the world stopped. `finished` may be null. */
gleaner_status gleaner_collect_unless(gleaner_thread *thread, bool (*abandon)(void *data), void *data,
                                      bool *finished);

/* A full collection, after which all free memory goes back to the system. */
gleaner_status gleaner_release_memory(gleaner_thread *thread);

/* Lends the thread to the collector for up to this long, give or take one pause. */
gleaner_status gleaner_idle(gleaner_thread *thread, uint64_t nanoseconds);

/* ---- Observing ---- */

/* Any thread may call these four at any time. A setter returns the previous listener, which is then not
 * running on any other thread. A new listener's events begin with the next collection. */
gleaner_listener gleaner_set_listener(gleaner_heap *heap, gleaner_listener listener);
gleaner_listener gleaner_get_listener(gleaner_heap *heap);
gleaner_thread_listener gleaner_set_thread_listener(gleaner_heap *heap, gleaner_thread_listener listener);
gleaner_thread_listener gleaner_get_thread_listener(gleaner_heap *heap);

/* SAFEPOINT. Writes every reachable object to a .heapsnapshot file, for `gleaner report` or Chrome.
 * On Windows, paths are in UTF-8. */
gleaner_status gleaner_write_snapshot(gleaner_thread *thread, const char *path);

/* SAFEPOINT. Writes the heap profile so far, for `gleaner report` or pprof. Objects count as alive as of the
 * last collection that examined them. It fails with GLEANER_BAD_OPTION unless the heap has the option `profile`
 * or `sample-every`. docs/profiling.md is the manual. */
gleaner_status gleaner_write_profile(gleaner_thread *thread, const char *path);

/* Has `walker` supply the stacks of this thread's samples, so that profiles name a script's functions. */
gleaner_status gleaner_set_stack_walker(gleaner_thread *thread, gleaner_stack_walker walker);

/* For a walker: adds the caller of the frames so far. The strings are copied, and `file` may be null. Returns
 * false, and adds nothing, once the stack has its 64 frames. */
bool gleaner_add_script_frame(gleaner_call_stack *stack, const char *function, const char *file, uint32_t line);

typedef struct gleaner_statistics {
    uint64_t collections, full_collections, mixed_collections, marking_cycles;
    uint64_t max_pause_ns, total_pause_ns;
    uint64_t total_assist_ns; /* Spent by the program's threads on concurrent work. */
    uint64_t overruns;        /* Pauses longer than the goal. */
    size_t copied;            /* Bytes moved by young and mixed pauses. */
    size_t failed;            /* Bytes that they left in place for want of room. */
    size_t used;              /* Bytes in objects after the last collection. */
    size_t limit;
} gleaner_statistics;

gleaner_status gleaner_get_statistics_sized(gleaner_heap *heap, gleaner_statistics *statistics, size_t size);

/* What the heap has done so far. Any thread may ask. */
static inline gleaner_status gleaner_get_statistics(gleaner_heap *heap, gleaner_statistics *statistics) {
    return gleaner_get_statistics_sized(heap, statistics, sizeof *statistics);
}

/* The histogram of pauses, and the minimum mutator utilisation. Any thread may ask. */
gleaner_status gleaner_get_pause_totals(gleaner_heap *heap, gleaner_pause_totals *totals);

#ifdef __cplusplus
}
#endif

#endif
