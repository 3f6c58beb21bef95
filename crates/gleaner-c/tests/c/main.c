/* Lists the tests, or runs one: suite [NAME ENCODING] */
#include "test.h"

#ifndef _WIN32
#include <sys/resource.h>
#endif

test *tests;
encoding current;
size_t slot_size;
gleaner_heap *heap;
_Thread_local gleaner_thread *self;
const gleaner_type *box_type, *vector_type, *weak_type, *ephemeron_type;
static uint64_t roots[8];

#define NAN_TAG (UINT64_C(0xFFFC) << 48)

/* Each tagged reference also carries a bit that is not tested, and that a move must keep. */
static const struct {
    uint64_t flags, mask, test, value, tag;
} schemes[ENCODINGS] = {
    [LOW_TAGS] = {0, 7, 1, 1, 5},
    [NAN_BOXED] = {0, UINT64_C(0xFFFF) << 48, NAN_TAG, NAN_TAG, NAN_TAG | UINT64_C(1) << 48},
    [COMPRESSED] = {GLEANER_COMPRESSED, 0, 0, 0, 0},
    [COMPRESSED_TAGS] = {GLEANER_COMPRESSED, 3, 1, 1, 3},
};

void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: %s\nlast error: %s\n", file, line, condition, gleaner_error_message());
    _exit(1);
}

const gleaner_type *defined(const gleaner_type *type) {
    CHECK(type);
    return type;
}

const char *temporary_file(void) {
#ifdef _WIN32
    static char folder[MAX_PATH], path[MAX_PATH];
    CHECK(GetTempPathA(sizeof folder, folder) && GetTempFileNameA(folder, "gle", 0, path));
#else
    static char path[32];
    CHECK(!close(mkstemp(strcpy(path, "/tmp/gleaner-XXXXXX"))));
#endif
    return path;
}

void start_with(gleaner_heap_options options, gleaner_thread_options thread) {
    options.flags |= schemes[current].flags | GLEANER_IGNORE_ENV;
    options.tag_mask = schemes[current].mask;
    options.tag_test = schemes[current].test;
    options.tag_value = schemes[current].value;
    CHECK((heap = gleaner_heap_new(&options)) && (self = gleaner_attach(heap, &thread)));
    slot_size = options.flags & GLEANER_COMPRESSED ? 4 : 8;
    box_type = DEFINE(.name = "box", .size = sizeof(box));
    vector_type = DEFINE(.name = "vector", .size = 16, .element_size = slot_size, .element_references = 1);
    weak_type = DEFINE(.name = "weak", .size = 8 + 2 * slot_size, .flags = GLEANER_WEAK);
    ephemeron_type = DEFINE(.name = "ephemeron", .size = 8 + 2 * slot_size, .flags = GLEANER_EPHEMERON);
    memset(roots, 0, sizeof roots);
    OK(gleaner_add_roots(self, roots, sizeof roots));
}

void start(const char *options) {
    start_with((gleaner_heap_options){.options = options}, (gleaner_thread_options){0});
}

void finish(void) {
    OK(gleaner_detach(self));
    OK(gleaner_heap_free(heap));
}

gleaner_statistics statistics(void) {
    gleaner_statistics result;
    OK(gleaner_get_statistics(heap, &result));
    return result;
}

static uint64_t tagged(uint64_t bits) { return bits ? bits | schemes[current].tag : 0; }

static uint64_t untagged(uint64_t word) {
    CHECK(!word || (word & schemes[current].mask) == schemes[current].tag);
    return word & ~schemes[current].mask;
}

uint64_t encode(const void *object) {
    if (current == COMPRESSED) return gleaner_compress(self, object);
    return tagged((uintptr_t)object - (object && current == COMPRESSED_TAGS ? self->base : 0));
}

void *decode(uint64_t word) {
    if (current == COMPRESSED) return gleaner_expand(self, (uint32_t)word);
    return (void *)(untagged(word) + (word && current == COMPRESSED_TAGS ? self->base : 0));
}

void set_root(int index, const void *object) { roots[index] = tagged((uintptr_t)object); }
void *root(int index) { return (void *)untagged(roots[index]); }

void *slot_at(const void *object, size_t offset, size_t index) { return (char *)object + offset + index * slot_size; }

uint64_t load_word(const void *slot) {
    return slot_size == 4 ? __atomic_load_n((const uint32_t *)slot, __ATOMIC_ACQUIRE)
                          : __atomic_load_n((const uint64_t *)slot, __ATOMIC_ACQUIRE);
}

void store_word(void *slot, uint64_t word) {
    if (slot_size == 4)
        gleaner_store32(self, slot, (uint32_t)word);
    else
        gleaner_store_word(self, slot, word);
}

void *get(const void *vector, size_t index) { return decode(load_word(slot_at(vector, 16, index))); }
void set(void *vector, size_t index, const void *object) { store_word(slot_at(vector, 16, index), encode(object)); }

box *new_box(uint64_t number) {
    box *object = gleaner_new(self, box_type, sizeof *object);
    CHECK(object && object->number == 0);
    object->number = number;
    return object;
}

void *new_vector(size_t length) {
    gleaner_array_header *vector = gleaner_new_array(self, vector_type, length);
    CHECK(vector && vector->length == length);
    return vector;
}

uint64_t number_of(const void *object) {
    CHECK(object && gleaner_type_of(object) == box_type);
    return ((const box *)object)->number;
}

void *new_weak(const gleaner_type *type, int key_root, int value_root) {
    void *weak = gleaner_new(self, type, type->size);
    if (!weak) return NULL;
    uint64_t key = encode(root(key_root)), value = type == weak_type ? 0 : encode(root(value_root));
    memcpy(slot_at(weak, 8, 0), &key, slot_size);
    memcpy(slot_at(weak, 8, 1), &value, slot_size);
    return weak;
}

void *read_weak(const void *weak, size_t index) { return decode(gleaner_load_weak(self, slot_at(weak, 8, index))); }

void collect_in_turn(int way) {
    uint64_t cycles = statistics().marking_cycles;
    OK(gleaner_collect(self, (gleaner_request)(way % 3)));
    while (way % 3 == GLEANER_COLLECT_CONCURRENT && statistics().marking_cycles == cycles)
        OK(gleaner_idle(self, 50000000));
}

void collect_in_every_way(void) {
    for (int way = 0; way < 3; way++) collect_in_turn(way);
}

#ifdef _WIN32
static DWORD WINAPI end_if_hung(void *unused) {
    Sleep(120 * 1000);
    return (DWORD)TerminateProcess(GetCurrentProcess(), unused == NULL);
}
#endif

int main(int count, char **arguments) {
#ifdef _WIN32
    CreateThread(NULL, 0, end_if_hung, NULL, 0, NULL);
    SetErrorMode(SEM_NOGPFAULTERRORBOX);
#else
    alarm(120);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
#endif
    for (test *each = tests; each; each = each->next) {
        for (int index = 0; count == 1 && index < each->encodings; index++)
            printf("%s\t%s\t%d\t%s\n", strrchr(each->file, '/') + 1, each->name, index, each->last_words);
        if (count == 3 && !strcmp(each->name, arguments[1])) {
            current = (encoding)atoi(arguments[2]);
            each->run();
            return 0;
        }
    }
    return count != 1;
}

/* Otherwise AddressSanitizer may move locals off the stack that the collector scans. */
const char *__asan_default_options(void) { return "detect_stack_use_after_return=0"; }
