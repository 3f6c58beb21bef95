/* What a listener hears, from the precise heap (gleaner.h) and the conservative one (gleaner-libgc.h).
 * docs/observing.md gives the order of events and what a listener may do.
 *
 * Later releases may add values to the enums, and fields at the end of gleaner_event,
 * gleaner_thread_event and gleaner_collection. Ignore values that you do not know.
 * Times are in nanoseconds and sizes in bytes. Every pointer is valid only during the call. */
#ifndef GLEANER_EVENTS_H
#define GLEANER_EVENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each names the fields of gleaner_event that it sets. The others are zero. */
enum gleaner_event_type {
    GLEANER_EVENT_COLLECTION_STARTED = 1, /* number, kind (young or full, as asked for), cause */
    GLEANER_EVENT_STOPPING_WORLD,
    GLEANER_EVENT_WORLD_STOPPED,
    GLEANER_EVENT_PHASE_STARTED, /* phase */
    GLEANER_EVENT_PHASE_ENDED,   /* phase */
    GLEANER_EVENT_ABANDONED,
    GLEANER_EVENT_RESTARTING_WORLD,
    GLEANER_EVENT_WORLD_RESTARTED,
    GLEANER_EVENT_COLLECTION_ENDED, /* number, kind, cause, collection */
    GLEANER_EVENT_HEAP_RESIZED,     /* size, previous_size */
    GLEANER_EVENT_PROMOTED,         /* size, age, destination */
    GLEANER_EVENT_EVACUATION_FAILED /* size */
};

enum gleaner_thread_event_type { GLEANER_THREAD_SUSPENDED = 1, GLEANER_THREAD_RESUMED };

enum gleaner_pause_kind {
    GLEANER_PAUSE_YOUNG,
    GLEANER_PAUSE_MARK_START,
    GLEANER_PAUSE_REMARK,
    GLEANER_PAUSE_MIXED,
    GLEANER_PAUSE_FULL,
    GLEANER_PAUSE_ABANDONED
};

enum gleaner_cause {
    GLEANER_CAUSE_ALLOCATION,
    GLEANER_CAUSE_LIMIT,
    GLEANER_CAUSE_EXTERNAL,
    GLEANER_CAUSE_MARKING,
    GLEANER_CAUSE_IDLE,
    GLEANER_CAUSE_REQUEST,
    GLEANER_CAUSE_STRESS
};

enum gleaner_phase {
    GLEANER_PHASE_STOP,
    GLEANER_PHASE_ROOTS,
    GLEANER_PHASE_EVACUATE,
    GLEANER_PHASE_MARK,
    GLEANER_PHASE_COMPACT,
    GLEANER_PHASE_RECLAIM,
    GLEANER_PHASE_VERIFY
};

enum gleaner_root_kind { GLEANER_ROOTS_THREADS, GLEANER_ROOTS_GLOBALS, GLEANER_ROOTS_PINNED, GLEANER_ROOTS_FINALIZERS };

enum gleaner_destination { GLEANER_TO_SURVIVOR, GLEANER_TO_OLD };

typedef struct gleaner_root_cost {
    uint64_t slots, finding_ns, processing_ns;
} gleaner_root_cost;

/* One worker's share of an evacuation or of marking. Worker 0 led the pause. */
typedef struct gleaner_worker {
    uint64_t index, survived, promoted, failed, waste, undo_waste, cards, remembered_slots, steals, termination_ns;
} gleaner_worker;

typedef struct gleaner_collection {
    uint64_t start_ns; /* from the making of the heap */
    uint64_t pause_ns;
    uint64_t goal_ns, predicted_ns; /* zero if there is none */
    uint64_t used_before, used_after, capacity;
    uint64_t phase_ns[16];      /* by gleaner_phase */
    gleaner_root_cost roots[8]; /* by gleaner_root_kind */
    uint64_t tenuring_threshold;
    uint64_t ages[16];             /* what survived, by the pauses that it had survived before */
    const size_t *surviving_words; /* for each young region */
    size_t young_regions;
    const gleaner_worker *evacuators;
    size_t evacuator_count;
    const gleaner_worker *markers;
    size_t marker_count;
} gleaner_collection;

typedef struct gleaner_event {
    uint32_t type, kind, cause, phase, age, destination;
    uint64_t number, size, previous_size;
    const gleaner_collection *collection;
} gleaner_event;

typedef struct gleaner_thread_event {
    uint32_t type;
    uint32_t thread;          /* the kernel's id, as gettid gives */
    uint64_t time_to_stop_ns; /* if it was suspended */
} gleaner_thread_event;

/* All pauses so far. */
typedef struct gleaner_pause_totals {
    uint64_t histogram[32]; /* entry i counts those under 2^i microseconds and not under half that */
    /* The smallest share, from 0 to 1, that pauses left to the program of any 1 ms, 10 ms, 100 ms and 1 s. */
    double minimum_utilisation[4];
} gleaner_pause_totals;

/* A null function means no listener. It must not throw or longjmp. */
typedef struct gleaner_listener {
    void (*function)(const gleaner_event *event, void *data);
    void *data;
    bool wants_object_events; /* promotions and failures, which slow pauses */
} gleaner_listener;

typedef struct gleaner_thread_listener {
    void (*function)(const gleaner_thread_event *event, void *data);
    void *data;
} gleaner_thread_listener;

#endif
