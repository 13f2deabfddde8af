#include "fsm/util/btree.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { KEYS = 20000, SHARES = 3 };

/* So large that a few thousand make three levels. */
struct item {
    struct btree_key key;
    long *references;
    uint64_t padding[29];
};

struct btree_model {
    struct btree tree;
    bool present[KEYS];
};

static void retain(const void *item)
{
    ++*((const struct item *)item)->references;
}

static void release(const void *item)
{
    --*((const struct item *)item)->references;
}

static const struct btree_shape shape = {sizeof(struct item), true, retain, release, 0};

static struct btree_key key_for(size_t number)
{
    return (struct btree_key){number / 7, number % 7 * 2};
}

static void set(struct btree_model *model, size_t number, bool present, long *references)
{
    assert_int_equal(btree_find(&model->tree, key_for(number)) != NULL, model->present[number]);
    if (present)
        ((struct item *)btree_put(&model->tree, &shape, key_for(number)))->references = references;
    else
        assert_int_equal(btree_take(&model->tree, key_for(number), NULL), model->present[number]);
    *references += present - model->present[number];
    model->present[number] = present;
}

static void compare(const struct btree_model *model)
{
    const struct item *next = NULL;
    size_t count = 0;
    for (size_t number = KEYS; number-- > 0;) {
        if (model->present[number]) {
            next = btree_find(&model->tree, key_for(number));
            assert_non_null(next);
            count++;
        }
        assert_ptr_equal(btree_seek(&model->tree, key_for(number)), next);
    }
    assert_ptr_equal(btree_first(&model->tree), next);
    assert_int_equal(model->tree.count, count);
}

/* A stretch of keys, rising, falling or scattered, mostly added or mostly removed. */
static void churn(struct btree_model *model, unsigned *seed, long *references)
{
    size_t strides[] = {1, KEYS - 1, 7919};
    size_t stride = strides[rand_r(seed) % 3];
    size_t number = (size_t)rand_r(seed) % KEYS;
    bool adding = rand_r(seed) % 2;
    bool pure = rand_r(seed) % 2;
    for (int left = rand_r(seed) % (KEYS + KEYS / 4); left > 0; left--) {
        set(model, number, adding != (!pure && rand_r(seed) % 20 == 0), references);
        number = (number + stride) % KEYS;
    }
}

static void a_tree_and_its_shares_agree_with_plain_arrays(void **state)
{
    (void)state;
    struct btree_model *models = test_calloc(1 + SHARES, sizeof *models);
    long references = 0;
    unsigned seed = 1;
    for (size_t round = 0; round < 40; round++) {
        churn(&models[0], &seed, &references);
        compare(&models[0]);
        struct btree_model *share = &models[1 + round % SHARES];
        compare(share);
        btree_clear(&share->tree);
        *share = models[0];
        share->tree = btree_share(&models[0].tree);
    }
    for (size_t i = 0; i <= SHARES; i++)
        btree_clear(&models[i].tree);
    assert_int_equal(references, 0);
    test_free(models);
}

static size_t count_leaves(const struct btree *tree)
{
    size_t leaves = 0;
    size_t count;
    for (const uint64_t *run = btree_run(tree, key_of(0), &count); run != NULL; leaves++)
        run = btree_run(tree, key_of(run[count - 1] + 1), &count);
    return leaves;
}

static void rising_keys_fill_their_nodes_and_leftovers_share_them(void **state)
{
    (void)state;
    struct btree tree = {0};
    for (uint64_t key = 0; key < 51200; key++)
        btree_put(&tree, &btree_of_numbers, key_of(key));
    assert_int_equal(count_leaves(&tree), 100);
    for (uint64_t key = 0; key < 51200; key++)
        if (key % 500 != 0)
            btree_take(&tree, key_of(key), NULL);
    assert_in_range(count_leaves(&tree), 1, 2);
    btree_clear(&tree);
}

static void a_stretch_is_dropped_across_leaves_and_a_share_keeps_it(void **state)
{
    (void)state;
    unsigned seed = 1;
    for (size_t round = 0; round < 100; round++) {
        struct btree tree = {0};
        for (uint64_t key = 0; key < 2000; key++)
            btree_put(&tree, &btree_of_numbers, key_of(2 * key));
        struct btree share = btree_share(&tree);
        uint64_t from = 1 + (uint64_t)rand_r(&seed) % 1999;
        uint64_t count = (uint64_t)rand_r(&seed) % (2001 - from) / (round % 2 ? 1 : 16);
        btree_drop(&tree, 2 * from - 1, count);
        assert_int_equal(tree.count, 2000 - count);
        for (uint64_t key = 0; key < 2000; key++) {
            assert_int_equal(btree_find(&tree, key_of(2 * key)) == NULL, key - from < count);
            assert_non_null(btree_find(&share, key_of(2 * key)));
        }
        btree_clear(&tree);
        btree_clear(&share);
    }
}

static void discarded_items_are_freed_a_slice_at_a_time(void **state)
{
    (void)state;
    struct btree tree = {0};
    struct btree_trash trash = {0};
    long references = 1000;
    for (size_t number = 0; number < 1000; number++)
        ((struct item *)btree_put(&tree, &shape, key_for(number)))->references = &references;
    btree_discard(&tree, &trash);
    assert_int_equal(references, 1000);
    btree_sweep(&trash, 100);
    assert_in_range(references, 880, 900);
    btree_sweep(&trash, 1000);
    assert_int_equal(references, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tree_and_its_shares_agree_with_plain_arrays),
        cmocka_unit_test(rising_keys_fill_their_nodes_and_leftovers_share_them),
        cmocka_unit_test(a_stretch_is_dropped_across_leaves_and_a_share_keeps_it),
        cmocka_unit_test(discarded_items_are_freed_a_slice_at_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
