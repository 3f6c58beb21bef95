/* Weak tables. */
#include "test.h"

static const gleaner_type *table_type;

/* Root 0 is a table. */
static void start_table(const char *options) {
    start(options);
    table_type = DEFINE(.name = "table", .size = 16, .references = 1 << 8 / slot_size);
    set_root(0, gleaner_new(self, table_type, 16));
}

static void count_entry(void *count, uint64_t key, uint64_t value) {
    CHECK(gleaner_type_of(decode(key)) == box_type && (!value || decode(value)));
    ++*(size_t *)count;
}

static size_t entries(void) {
    size_t count = 0;
    gleaner_table_each(self, root(0), count_entry, &count);
    return count;
}

static uint64_t hash_of(void *key) { return gleaner_identity_hash(self, key); }
static gleaner_status put(void *key, void *value) { return gleaner_table_insert(self, root(0), hash_of(key), encode(key), encode(value)); }

static void *value_for(void *key) {
    uint64_t value;
    return gleaner_table_get(self, root(0), hash_of(key), encode(key), &value) ? decode(value) : NULL;
}

TEST_EACH_ENCODING(a_map_agrees_with_an_array_in_every_kind_of_pause) {
    enum { KEYS = 500 };
    start_table("heap=4m,region=4k,workers=2,verify,stress=211");
    set_root(1, new_vector(KEYS));
    static uint64_t expected[KEYS];
    for (uint64_t turn = 1; turn < 20000; turn++) {
        size_t index = (size_t)rand() % KEYS;
        box *made = new_box(turn), *key = get(root(1), index);
        if (key) CHECK(expected[index] ? number_of(value_for(key)) == expected[index] : !value_for(key));
        if (!key || turn % 4 == 0) {
            set(root(1), index, made), expected[index] = 0;
        } else if (turn % 4 == 1) {
            CHECK(gleaner_table_remove(self, root(0), hash_of(key), encode(key)) == (expected[index] != 0));
            expected[index] = 0;
        } else {
            OK(put(key, made)), expected[index] = turn;
        }
    }
    OK(gleaner_collect(self, GLEANER_COLLECT_FULL));
    size_t present = 0;
    for (size_t index = 0; index < KEYS; index++) present += expected[index] != 0;
    CHECK(entries() == present && present > 100 && statistics().marking_cycles);
    finish();
}

TEST(a_chain_lives_and_dies_with_its_head) {
    start_table("heap=16m,verify");
    set_root(1, new_box(0)), set_root(2, root(1));
    for (uint64_t link = 1; link <= 10000; link++) {
        set_root(3, new_box(link));
        OK(put(root(2), root(3)));
        set_root(2, root(3));
    }
    set_root(2, NULL), set_root(3, NULL);
    collect_in_every_way();
    CHECK(entries() == 10000);
    set_root(1, NULL);
    collect_in_turn(GLEANER_COLLECT_CONCURRENT);
    CHECK(entries() == 0);
    finish();
}

static bool has_number(void *number, uint64_t key) { return number_of(decode(key)) == *(uint64_t *)number; }

static box *intern(uint64_t number) {
    uint64_t hash = number / 2, known = gleaner_table_find(self, root(0), hash, has_number, &number);
    if (known) return decode(known);
    set_root(2, new_box(number));
    OK(gleaner_table_insert(self, root(0), hash, encode(root(2)), 0));
    return root(2);
}

TEST_EACH_ENCODING(an_intern_table_does_not_grow_with_the_dead) {
    start_table("heap=2m,workers=1");
    set_root(1, intern(0));
    for (uint64_t number = 1; number < 300000; number++) CHECK(number_of(intern(number)) == number);
    CHECK(intern(0) == root(1));
    OK(gleaner_collect(self, GLEANER_COLLECT_FULL));
    CHECK(entries() == 2);
    finish();
}

TEST(a_full_table_is_an_error_that_loses_no_entry) {
    enum { KEYS = 100000 };
    start_table("heap=4m,verify");
    set_root(1, new_vector(KEYS));
    for (size_t index = 0; index < KEYS; index++) {
        box *made = new_box(index);
        set(root(1), index, made);
    }
    size_t count = 0;
    while (count < KEYS && put(get(root(1), count), root(1)) == GLEANER_OK) count++;
    LAST_ERROR_IS(GLEANER_OUT_OF_MEMORY, "raise the `heap` option");
    CHECK(count > 1000 && entries() == count && value_for(get(root(1), count - 1)) == root(1));
    set_root(2, get(root(1), count)), set_root(1, NULL);
    OK(put(root(2), root(2)));
    CHECK(value_for(root(2)) == root(2) && number_of(root(2)) == count);
    finish();
}

TEST(bad_tables_and_keys_are_named) {
    start_table("heap=4m");
    set_root(1, new_box(1));
    FAILS(gleaner_table_insert(self, root(0), 0, 42, 0), GLEANER_BAD_ARGUMENT, "the key 0x2a is no object");
    FAILS(gleaner_table_insert(self, root(1), 0, encode(root(1)), 0), GLEANER_BAD_TYPE, "`box` cannot hold a table");
    finish();
}
