#include "fsm/util/packed_tree.h"
#include "tests/unit/support/random.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { KEYS = 30000, SHARES = 3, COLUMNS = 4, REFERENCE = 3 };

struct model {
    struct btree tree;
    bool present[KEYS];
    uint64_t values[KEYS];
};

static long references[KEYS];

static void retain(uint64_t number)
{
    references[number]++;
}

static void release(uint64_t number)
{
    assert_true(references[number]-- > 0);
}

static const struct packed_shape shape = {COLUMNS, true, retain, release, REFERENCE};

/* Keys lie in three far ranges, as sort keys do, and the last is the highest there is. */
static struct btree_key key_for(size_t number)
{
    if (number == KEYS - 1)
        return (struct btree_key){UINT64_MAX, UINT64_MAX - 2};
    return (struct btree_key){(uint64_t)(number / 10000) << 62 | number / 7, number % 7 * 100};
}

static void set(struct model *model, size_t number, bool present, uint64_t value)
{
    struct btree_key key = key_for(number);
    uint64_t row[PACKED_COLUMNS_MAX] = {key.high, key.low, value, number};
    bool changes = present != model->present[number];
    assert_int_equal(present ? packed_put(&model->tree, &shape, row)
                             : packed_take(&model->tree, key, row),
                     changes);
    if (!changes)
        return;
    assert_true(present || row[2] == model->values[number]);
    references[number] += present ? 1 : -1;
    model->present[number] = present;
    model->values[number] = value;
}

static void compare(const struct model *model)
{
    size_t count = 0, next = KEYS;
    for (size_t number = KEYS; number-- > 0;) {
        struct packed_cursor cursor;
        uint64_t row[PACKED_COLUMNS_MAX];
        size_t after = next;
        next = model->present[number] ? number : next;
        count += model->present[number];
        assert_int_equal(packed_seek(&model->tree, key_for(number), &cursor), next < KEYS);
        if (next == KEYS)
            continue;
        packed_read(&cursor, row);
        uint64_t expected[] = {key_for(next).high, key_for(next).low, model->values[next], next};
        assert_memory_equal(row, expected, sizeof expected);
        if (next == number && packed_advance(&cursor))
            assert_int_equal(packed_key(&cursor).high, key_for(after).high);
    }
    assert_int_equal(model->tree.count, count);
}

static void random_work_agrees_with_a_plain_array_and_leaves_shared_trees_alone(void **state)
{
    static struct model model, shares[SHARES];
    struct prng prng = {.seed = 1};
    (void)state;
    for (size_t round = 0; round < 16; round++) {
        size_t from = prng_below(&prng, KEYS), order = prng_below(&prng, 3);
        uint64_t fill_percent = round % 2 ? 3 : 97, shift = prng_below(&prng, 64);
        for (size_t i = 0; i < KEYS; i++) {
            size_t number = order == 0 ? from + i : order == 1 ? KEYS - i : prng_below(&prng, KEYS);
            uint64_t value = XXH3_64bits_withSeed(&i, sizeof i, round) >> shift;
            set(&model, number % KEYS, prng_below(&prng, 100) < fill_percent,
                i % 2 ? value : -value);
        }
        struct model *share = &shares[round % SHARES];
        compare(&model);
        compare(share);
        btree_clear(&share->tree);
        *share = model;
        btree_share(&model.tree);
    }
    btree_clear(&model.tree);
    for (size_t i = 0; i < SHARES; i++)
        btree_clear(&shares[i].tree);
    for (size_t i = 0; i < KEYS; i++)
        assert_int_equal(references[i], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_work_agrees_with_a_plain_array_and_leaves_shared_trees_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
