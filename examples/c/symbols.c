/* Four threads write sentences out of words that are interned in one weak table.
 *
 * The threads keep references in plain local variables, which the collector finds by scanning their stacks.
 * With Gleaner installed:
 *
 *     cc -O2 -pthread symbols.c $(pkg-config --cflags --libs gleaner) -o symbols && ./symbols
 */
#include <gleaner.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { WRITERS = 4, SENTENCES = 5000, WORDS = 10, VOCABULARY = 100000 };

typedef struct {
    gleaner_array_header header;
    char text[];
} word;

/* A sentence is a list. */
typedef struct cell {
    gleaner_header header;
    word *word;
    struct cell *next;
} cell;

typedef struct {
    gleaner_header header;
    cell *target;
} weak;

typedef struct {
    gleaner_header header;
    void *words; /* A weak table lives in an object's first slot. */
    cell *favourites[WRITERS];
    weak *openings[WRITERS], *endings[WRITERS];
} library;

static gleaner_heap *heap;
static const gleaner_type *word_type, *cell_type, *weak_type;
static library *shared; /* The one precise root. */
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static void require(bool has_worked) {
    if (has_worked) return;
    fprintf(stderr, "symbols: %s\n", gleaner_error_message());
    exit(1);
}

static const gleaner_type *define(gleaner_layout layout) {
    const gleaner_type *type = gleaner_define_type(heap, &layout);
    require(type);
    return type;
}

static uint64_t hash_of(const char *text) {
    uint64_t hash = 0;
    while (*text) hash = hash * 31 + (unsigned char)*text++;
    return hash;
}

static bool is_spelled(void *text, uint64_t key) { return !strcmp(((word *)(uintptr_t)key)->text, text); }

static void lock(void *mutex) { pthread_mutex_lock(mutex); }

static word *intern(gleaner_thread *thread, char *text) {
    /* The lock's holder may be collecting, and so waiting for this thread. */
    if (pthread_mutex_trylock(&table_lock)) require(!gleaner_blocking(thread, lock, &table_lock));
    uint64_t hash = hash_of(text);
    word *found = (word *)(uintptr_t)gleaner_table_find(thread, shared, hash, is_spelled, text);
    if (!found) {
        found = gleaner_new_array(thread, word_type, strlen(text) + 1);
        require(found);
        strcpy(found->text, text);
        require(!gleaner_table_insert(thread, shared, hash, (uintptr_t)found, 0));
    }
    pthread_mutex_unlock(&table_lock);
    return found;
}

static cell *new_sentence(gleaner_thread *thread, unsigned seed) {
    cell *sentence = NULL;
    for (unsigned index = WORDS; index > 0; index--) {
        char text[16];
        snprintf(text, sizeof text, "w%u", (seed * WORDS + index) % VOCABULARY);
        word *next_word = intern(thread, text);
        cell *made = gleaner_new(thread, cell_type, sizeof *made);
        require(made);
        /* The object is new, so these need no barrier. */
        made->word = next_word;
        made->next = sentence;
        sentence = made;
    }
    return sentence;
}

static weak *new_weak(gleaner_thread *thread, cell *target) {
    weak *made = gleaner_new(thread, weak_type, sizeof *made);
    require(made);
    made->target = target;
    return made;
}

/* Keeps its first sentence, and remembers the first and the last weakly. */
static void *write_sentences(void *argument) {
    unsigned writer = (unsigned)(uintptr_t)argument;
    gleaner_thread *thread = gleaner_attach(heap, &(gleaner_thread_options){.flags = GLEANER_SCAN_NATIVE_STACK});
    require(thread);
    cell *first = new_sentence(thread, writer / 2), *last = first;
    for (unsigned turn = 1; turn < SENTENCES; turn++) last = new_sentence(thread, turn * WRITERS + writer);
    weak *opening = new_weak(thread, first), *ending = new_weak(thread, last);
    gleaner_store(thread, &shared->favourites[writer], first);
    gleaner_store(thread, &shared->openings[writer], opening);
    gleaner_store(thread, &shared->endings[writer], ending);
    require(!gleaner_detach(thread));
    return NULL;
}

static void run_writers(void *unused) {
    (void)unused;
    pthread_t writers[WRITERS];
    for (uintptr_t index = 0; index < WRITERS; index++) {
        if (!pthread_create(&writers[index], NULL, write_sentences, (void *)index)) continue;
        fputs("symbols: cannot start a thread\n", stderr);
        exit(1);
    }
    for (int index = 0; index < WRITERS; index++) pthread_join(writers[index], NULL);
}

static void count_word(void *count, uint64_t key, uint64_t value) {
    (void)key, (void)value;
    ++*(int *)count;
}

static const char *first_word(gleaner_thread *thread, weak *reference) {
    cell *sentence = (cell *)(uintptr_t)gleaner_load_weak(thread, &reference->target);
    return sentence ? sentence->word->text : "(collected)";
}

int main(void) {
    heap = gleaner_heap_new(&(gleaner_heap_options){.heap = 8 << 20});
    require(heap);
    word_type = define((gleaner_layout){.name = "word", .size = sizeof(word), .element_size = 1});
    weak_type = define((gleaner_layout){.name = "weak", .size = sizeof(weak), .flags = GLEANER_WEAK});
    cell_type = define((gleaner_layout){
        .name = "cell", .size = sizeof(cell), .references = GLEANER_SLOT(cell, word) | GLEANER_SLOT(cell, next)});
    const gleaner_type *library_type = define((gleaner_layout){
        .name = "library", .size = sizeof(library), .references = GLEANER_SLOTS(library, words, endings[WRITERS - 1])});

    gleaner_thread *thread = gleaner_attach(heap, NULL);
    require(thread && !gleaner_add_roots(thread, &shared, sizeof shared));
    shared = gleaner_new(thread, library_type, sizeof *shared);
    require(shared);
    require(!gleaner_blocking(thread, run_writers, NULL));
    require(!gleaner_collect(thread, GLEANER_COLLECT_FULL));

    int words = 0;
    gleaner_table_each(thread, shared, count_word, &words);
    printf("%d words were written, and %d are still interned\n", WRITERS * SENTENCES * WORDS, words);
    for (int writer = 0; writer < WRITERS; writer++)
        printf("writer %d: opening %s, ending %s\n", writer, first_word(thread, shared->openings[writer]),
               first_word(thread, shared->endings[writer]));
    bool is_shared = shared->favourites[0]->word == shared->favourites[1]->word;
    printf("writers 0 and 1 %s their first word\n", is_shared ? "share" : "do not share");
    require(!gleaner_detach(thread) && !gleaner_heap_free(heap));
}

/* Otherwise AddressSanitizer may move local variables off the stack that the collector scans. */
const char *__asan_default_options(void) { return "detect_stack_use_after_return=0"; }
