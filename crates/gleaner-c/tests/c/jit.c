/* Machine code emitted from the published layout, with references embedded in it. It is the function
 *
 *     void push(gleaner_thread *thread, uint64_t number) {
 *         gleaner_safepoint(thread);
 *         cell *made = gleaner_new(thread, cell_type, sizeof(cell));
 *         made->item = CONSTANT, made->next = HOLDER->next, made->number = number;
 *         gleaner_store(thread, &HOLDER->next, made);
 *         gleaner_store(thread, &HOLDER->item, CONSTANT);
 *     }
 */
#include "test.h"

#ifdef _WIN32
/* The emitted code keeps to the System V convention everywhere. */
#define ABI __attribute__((sysv_abi))
static void *map_code(size_t size) { return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_EXECUTE_READWRITE); }
#define munmap(text, size) VirtualFree(text, 0, MEM_RELEASE)
#define MAP_FAILED NULL
#else
#include <sys/mman.h>
#define ABI
static void *map_code(size_t size) { return mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
#endif

/* The numbers in the guide. */
enum { CURSOR = 0, LIMIT = 8, POLL = 16, IS_MARKING = 24, BASE = 32, ATTRIBUTES = 48, INDEX_MASK = 56, SHIFT = 64 };
enum { YOUNG = 1, TRACKED = 2, PAGE = 4096, EMBEDDED = 4 };

typedef struct cell {
    gleaner_header header;
    box *item;
    struct cell *next;
    uint64_t number;
} cell;

typedef struct {
    gleaner_header header;
    uint8_t *text;
    uint8_t *references[EMBEDDED];
} code;

static const gleaner_type *cell_type;
static size_t slow_polls, slow_allocations, slow_stores;

static ABI void poll_slowly(gleaner_thread *thread) {
    slow_polls++;
    OK(gleaner_safepoint_slow(thread));
}

static ABI void *allocate_slowly(gleaner_thread *thread) {
    slow_allocations++;
    return gleaner_new_slow(thread, cell_type, sizeof(cell));
}

static ABI void store_slowly(gleaner_thread *thread, void *slot, uint64_t value) {
    slow_stores++;
    gleaner_store_slow(thread, slot, value);
}

static uint8_t *here, **next_reference;

static void emit(const void *bytes, size_t count) {
    memcpy(here, bytes, count);
    here += count;
}

#if defined(__x86_64__)

#define EMIT(...) emit((uint8_t[]){__VA_ARGS__}, sizeof (uint8_t[]){__VA_ARGS__})
enum { RAX = 0, RCX = 1, RDX = 2, RSI = 6, JE = 0x74, JNE = 0x75, JA = 0x77, JMP = 0xEB };

static uint8_t *jump(uint8_t opcode) { return EMIT(opcode, 0), here; }
static void land(uint8_t *jump) { jump[-1] = (uint8_t)(here - jump); }

static void load_constant(uint8_t target, uintptr_t value) {
    EMIT(0x48, 0xB8 + target); /* movabs */
    emit(&value, 8);
}

static void load_reference(uint8_t target, void *object) {
    if ((uintptr_t)here % 2 == 0) EMIT(0x90); /* nop, to make the operand's address odd */
    load_constant(target, (uintptr_t)object);
    *next_reference++ = here - 8;
}

static void call(uintptr_t function) {
    EMIT(0x48, 0x89, 0xDF); /* mov rdi, rbx */
    load_constant(RAX, function);
    EMIT(0xFF, 0xD0); /* call rax */
}

static void test_attribute(uint8_t address, uint8_t attribute) {
    EMIT(0x48, 0x89, 0xC0 + 8 * address); /* mov rax, address */
    EMIT(0x48, 0x2B, 0x43, BASE);         /* sub rax, [rbx + BASE] */
    EMIT(0x8B, 0x4B, SHIFT);              /* mov ecx, [rbx + SHIFT] */
    EMIT(0x48, 0xD3, 0xE8);               /* shr rax, cl */
    EMIT(0x48, 0x23, 0x43, INDEX_MASK);   /* and rax, [rbx + INDEX_MASK] */
    EMIT(0x48, 0x03, 0x43, ATTRIBUTES);   /* add rax, [rbx + ATTRIBUTES] */
    EMIT(0xF6, 0x00, attribute);          /* test byte [rax], attribute */
}

/* Stores rdx at rsi + offset. */
static void store(uint8_t offset) {
    EMIT(0x48, 0x83, 0xC6, offset); /* add rsi, offset */
    test_attribute(RSI, YOUNG);
    uint8_t *young = jump(JNE);
    EMIT(0x80, 0x7B, IS_MARKING, 0); /* cmp byte [rbx + IS_MARKING], 0 */
    uint8_t *marking = jump(JNE);
    test_attribute(RDX, TRACKED);
    uint8_t *untracked = jump(JE);
    land(marking);
    call((uintptr_t)store_slowly);
    uint8_t *done = jump(JMP);
    land(young), land(untracked);
    EMIT(0x48, 0x89, 0x16); /* mov [rsi], rdx */
    land(done);
}

static void emit_push(box *constant, cell *holder) {
    EMIT(0x53, 0x55, 0x50);                   /* push rbx, rbp, rax */
    EMIT(0x48, 0x89, 0xFB, 0x48, 0x89, 0xF5); /* mov rbx, rdi; mov rbp, rsi */

    EMIT(0x48, 0x8B, 0x43, POLL, 0x80, 0x38, 0); /* mov rax, [rbx + POLL]; cmp byte [rax], 0 */
    uint8_t *unwanted = jump(JE);
    call((uintptr_t)poll_slowly);
    land(unwanted);

    EMIT(0x48, 0x8B, 0x43, CURSOR);       /* mov rax, [rbx + CURSOR] */
    EMIT(0x48, 0x8D, 0x50, sizeof(cell)); /* lea rdx, [rax + size] */
    EMIT(0x48, 0x3B, 0x53, LIMIT);        /* cmp rdx, [rbx + LIMIT] */
    uint8_t *full = jump(JA);
    EMIT(0x48, 0x89, 0x53, CURSOR); /* mov [rbx + CURSOR], rdx */
    load_constant(RCX, (uintptr_t)(cell_type + 1));
    EMIT(0x48, 0x89, 0x08); /* mov [rax], rcx */
    uint8_t *allocated = jump(JMP);
    land(full);
    call((uintptr_t)allocate_slowly);
    land(allocated);

    load_reference(RCX, constant), load_reference(RSI, holder);
    EMIT(0x48, 0x89, 0x48, offsetof(cell, item));   /* mov [rax + item], rcx */
    EMIT(0x48, 0x8B, 0x4E, offsetof(cell, next));   /* mov rcx, [rsi + next] */
    EMIT(0x48, 0x89, 0x48, offsetof(cell, next));   /* mov [rax + next], rcx */
    EMIT(0x48, 0x89, 0x68, offsetof(cell, number)); /* mov [rax + number], rbp */
    EMIT(0x48, 0x89, 0xC2);                         /* mov rdx, rax */
    store(offsetof(cell, next));
    load_reference(RDX, constant), load_reference(RSI, holder);
    store(offsetof(cell, item));
    EMIT(0x58, 0x5D, 0x5B, 0xC3); /* pop rax, rbp, rbx; ret */
}

#elif defined(__aarch64__)

enum { THREAD = 19, NUMBER = 20, ZERO = 31, EQ = 0, NE = 1, HI = 8, ALWAYS = 14 };

static void op(uint32_t instruction) { emit(&instruction, 4); }
static void mov(int to, int from) { op(0xAA0003E0 | from << 16 | to); }
static void add(int to, int from, int constant) { op(0x91000000 | constant << 10 | from << 5 | to); }
static void ldr(int to, int base, int offset) { op(0xF9400000 | offset / 8 << 10 | base << 5 | to); }
static void str(int from, int base, int offset) { op(0xF9000000 | offset / 8 << 10 | base << 5 | from); }
static void ldrb(int to, int base, int offset) { op(0x39400000 | offset << 10 | base << 5 | to); }
static void cmp(int left, int right) { op(0xEB00001F | right << 16 | left << 5); }

static uint8_t *jump(int condition) { return op(0x54000000 | condition), here - 4; }
static void land(uint8_t *jump) { *(uint32_t *)jump |= (uint32_t)(here - jump) / 4 << 5; }

/* A literal is data, so that changing it needs no flush of the instruction cache. */
static void load_constant(int target, uintptr_t value) {
    op(0x58000040 | target), op(0x14000003); /* ldr target, . + 8; b . + 12 */
    emit(&value, 8);
}

static void load_reference(int target, void *object) {
    if ((uintptr_t)here % 8 == 0) op(0xD503201F); /* nop, to misalign the literal */
    load_constant(target, (uintptr_t)object);
    *next_reference++ = here - 8;
}

static void call(uintptr_t function) {
    mov(0, THREAD);
    load_constant(9, function);
    op(0xD63F0120); /* blr x9 */
}

static void test_attribute(int address, int attribute) {
    ldr(9, THREAD, BASE), op(0xCB090009 | address << 5);            /* sub x9, address, x9 */
    op(0xB940000A | SHIFT / 4 << 10 | THREAD << 5), op(0x9ACA2529); /* ldr w10, shift; lsr x9, x9, x10 */
    ldr(10, THREAD, INDEX_MASK), op(0x8A0A0129);                    /* and x9, x9, x10 */
    ldr(10, THREAD, ATTRIBUTES), op(0x38696949);                    /* ldrb w9, [x10, x9] */
    op(0x5280000A | attribute << 5), op(0x6A0A013F);                /* mov w10, attribute; tst w9, w10 */
}

/* Stores x2 at x1 + offset. */
static void store(int offset) {
    add(1, 1, offset);
    test_attribute(1, YOUNG);
    uint8_t *young = jump(NE);
    ldrb(9, THREAD, IS_MARKING), cmp(9, ZERO);
    uint8_t *marking = jump(NE);
    test_attribute(2, TRACKED);
    uint8_t *untracked = jump(EQ);
    land(marking);
    call((uintptr_t)store_slowly);
    uint8_t *done = jump(ALWAYS);
    land(young), land(untracked);
    op(0xC89FFC22); /* stlr x2, [x1] */
    land(done);
}

static void emit_push(box *constant, cell *holder) {
    op(0xA9BE7BFD), op(0xA90153F3); /* stp x29, x30, [sp, -32]!; stp x19, x20, [sp, 16] */
    mov(THREAD, 0), mov(NUMBER, 1);

    ldr(9, THREAD, POLL), ldrb(9, 9, 0), cmp(9, ZERO);
    uint8_t *unwanted = jump(EQ);
    call((uintptr_t)poll_slowly);
    land(unwanted);

    ldr(0, THREAD, CURSOR), add(2, 0, sizeof(cell)), ldr(9, THREAD, LIMIT), cmp(2, 9);
    uint8_t *full = jump(HI);
    str(2, THREAD, CURSOR), load_constant(9, (uintptr_t)(cell_type + 1)), str(9, 0, 0);
    uint8_t *allocated = jump(ALWAYS);
    land(full);
    call((uintptr_t)allocate_slowly);
    land(allocated);

    load_reference(9, constant), load_reference(1, holder);
    str(9, 0, offsetof(cell, item)), str(NUMBER, 0, offsetof(cell, number));
    ldr(9, 1, offsetof(cell, next)), str(9, 0, offsetof(cell, next));
    mov(2, 0);
    store(offsetof(cell, next));
    load_reference(2, constant), load_reference(1, holder);
    store(offsetof(cell, item));
    op(0xA94153F3), op(0xA8C27BFD), op(0xD65F03C0); /* ldp x19, x20; ldp x29, x30; ret */
}

#endif

static void trace_code(void *object, const gleaner_visit *visit, gleaner_slots *slots) {
    (void)visit;
    for (int index = 0; index < EMBEDDED; index++) gleaner_report(slots, ((code *)object)->references[index], 1);
}

static void destroy_code(void *object) { munmap(((code *)object)->text, PAGE); }

static void *embedded(int index) {
    uint8_t *place = ((code *)root(0))->references[index];
    CHECK((uintptr_t)place % 8);
    void *object;
    return memcpy(&object, place, 8), object;
}

/* Gives the code in root 0 a new constant and holder, to which nothing else refers. */
static void compile(uint64_t number) {
    set_root(1, new_box(number));
    set_root(2, gleaner_new(self, cell_type, sizeof(cell)));
    if (root(0)) {
        gleaner_log_object(self, root(0));
    } else {
        set_root(0, gleaner_new(self, DEFINE(.name = "code", .size = sizeof(code), .flags = GLEANER_LOGGED,
                                             .trace = trace_code, .destroy = destroy_code), sizeof(code)));
        ((code *)root(0))->text = map_code(PAGE);
    }
    code *function = root(0);
    CHECK(function->text != MAP_FAILED);
    here = function->text, next_reference = function->references;
    emit_push(root(1), root(2));
    __builtin___clear_cache((char *)function->text, (char *)here);
    set_root(1, NULL), set_root(2, NULL);
}

TEST(emitted_code_allocates_stores_polls_and_holds_references) {
    enum { ROUNDS = 4, CALLS = 30000 };
    start("heap=8m,eden=256k,workers=1,verify");
    cell_type = DEFINE(.name = "cell", .size = sizeof(cell), .references = GLEANER_SLOT(cell, item) | GLEANER_SLOT(cell, next));
    size_t calls_while_marking = 0;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        compile(round);
        void *first_place = embedded(0);
        ABI void (*push)(gleaner_thread *, uint64_t);
        memcpy(&push, &((code *)root(0))->text, sizeof push);
        for (uint64_t number = 0; number < CALLS; number++) {
            if (number == CALLS / 3) OK(gleaner_collect(self, GLEANER_COLLECT_FULL));
            if (number == CALLS / 3 * 2) OK(gleaner_collect(self, GLEANER_COLLECT_CONCURRENT));
            calls_while_marking += self->is_marking;
            push(self, number);
        }
        cell *holder = embedded(1);
        CHECK(embedded(0) != first_place && embedded(0) == embedded(2) && holder == embedded(3));
        CHECK(holder->item == embedded(0) && number_of(holder->item) == round);
        uint64_t left = CALLS;
        for (cell *each = holder->next; each; each = each->next) CHECK(each->number == --left && each->item == holder->item);
        CHECK(left == 0);
    }
    CHECK(calls_while_marking > 0 && slow_polls > 0 && slow_polls < ROUNDS * CALLS / 2);
    CHECK(slow_allocations > 0 && slow_allocations < ROUNDS * CALLS / 100);
    CHECK(slow_stores > 0 && slow_stores < 2 * ROUNDS * CALLS);
    finish();
}
