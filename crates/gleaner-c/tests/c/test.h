/* A tiny runtime for the tests, which works in each encoding of references. */
#define _GNU_SOURCE
#include <gleaner.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#undef far
#undef near
#define setenv(name, value, replace) SetEnvironmentVariableA(name, value)
#define gettid() ((int)GetCurrentThreadId())
#endif

typedef enum { PLAIN, LOW_TAGS, NAN_BOXED, COMPRESSED, COMPRESSED_TAGS, ENCODINGS } encoding;

typedef struct test {
    const char *file, *name;
    void (*run)(void);
    int encodings;
    const char *last_words; /* What it must print as it aborts, or "". */
    struct test *next;
} test;

extern test *tests;

#define REGISTER(name, encodings, last_words)                                  \
    static void name(void);                                                    \
    __attribute__((constructor)) static void register_##name(void) {           \
        static test entry = {__FILE__, #name, name, encodings, last_words, 0}; \
        entry.next = tests;                                                    \
        tests = &entry;                                                        \
    }                                                                          \
    static void name(void)
#define TEST(name) REGISTER(name, 1, "")
#define TEST_EACH_ENCODING(name) REGISTER(name, ENCODINGS, "")
#define TEST_ABORTS(name, last_words) REGISTER(name, 1, last_words)

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == GLEANER_OK)
#define LAST_ERROR_IS(status, text) CHECK(gleaner_last_error() == (status) && strstr(gleaner_error_message(), text))
#define FAILS(call, status, text) (CHECK((call) == (status)), LAST_ERROR_IS(status, text))
#define IS_REFUSED(call, status, text) (CHECK(!(call)), LAST_ERROR_IS(status, text))
#define DEFINE(...) defined(gleaner_define_type(heap, &(gleaner_layout){__VA_ARGS__}))

_Noreturn void fail(const char *file, int line, const char *condition);
const gleaner_type *defined(const gleaner_type *type);
/* The name of a new, empty file. */
const char *temporary_file(void);

extern encoding current;
extern size_t slot_size;
extern gleaner_heap *heap;
extern _Thread_local gleaner_thread *self;

/* A box holds a number; a vector, slots. */
typedef struct box {
    gleaner_header header;
    uint64_t number;
} box;

extern const gleaner_type *box_type, *vector_type, *weak_type, *ephemeron_type;

/* Makes `heap` with the types above, and attaches as `self`. `finish` undoes that. */
void start(const char *options);
void start_with(gleaner_heap_options options, gleaner_thread_options thread);
void finish(void);
gleaner_statistics statistics(void);

/* Between objects and the words in slots. */
uint64_t encode(const void *object);
void *decode(uint64_t word);

/* Eight global roots. */
void set_root(int index, const void *object);
void *root(int index);

void *slot_at(const void *object, size_t offset, size_t index);
uint64_t load_word(const void *slot);
void store_word(void *slot, uint64_t word);
void *get(const void *vector, size_t index);
void set(void *vector, size_t index, const void *object);

box *new_box(uint64_t number);
void *new_vector(size_t length);
uint64_t number_of(const void *object);
/* A weak reference or ephemeron for what two roots hold. */
void *new_weak(const gleaner_type *type, int key_root, int value_root);
void *read_weak(const void *weak, size_t index);

/* A young pause, a whole concurrent cycle, or a full collection, as `way` counts up. */
void collect_in_turn(int way);
void collect_in_every_way(void);
