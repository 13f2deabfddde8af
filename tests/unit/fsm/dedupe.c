/* The cache of dedupe ids. */
#include "fsm/queue/dedupe.h"
#include "tests/unit/support/random.h"
#include "wire/limits.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static uint64_t total_bytes;

static int make_cache(void **state)
{
    *state = dedupe_new(1, &total_bytes);
    return 0;
}

static int free_cache(void **state)
{
    dedupe_free(*state);
    assert_int_equal(total_bytes, 0);
    return 0;
}

/* Of every length up to the limit. */
static struct slice key_for(uint64_t number, uint8_t bytes[LIMIT_DEDUPE_ID])
{
    memset(bytes, 'k', LIMIT_DEDUPE_ID);
    store_u64(bytes, number);
    return (struct slice){bytes, number % 7 ? 8 : 8 + number % (LIMIT_DEDUPE_ID - 7)};
}

static void add(struct dedupe *dedupe, struct dedupe_rule rule, uint64_t number, uint64_t id)
{
    uint8_t bytes[LIMIT_DEDUPE_ID];
    dedupe_add(dedupe, rule, key_for(number, bytes), id);
}

static void add_range(struct dedupe *dedupe, struct dedupe_rule rule, uint64_t first, uint64_t last)
{
    for (uint64_t number = first; number <= last; number++)
        add(dedupe, rule, number, number);
}

/* 0 if it is not remembered. */
static uint64_t find(const struct dedupe *dedupe, struct dedupe_rule rule, uint64_t number)
{
    uint8_t bytes[LIMIT_DEDUPE_ID];
    uint64_t id;
    return dedupe_find(dedupe, rule, key_for(number, bytes), &id) ? id : 0;
}

static void no_cache_is_an_empty_one(void **state)
{
    struct dedupe_rule rule = {10, 0, 1, false};
    (void)state;
    assert_int_equal(find(NULL, rule, 1), 0);
    assert_int_equal(dedupe_due_ms(NULL, rule), UINT64_MAX);
    assert_int_equal(dedupe_measure(NULL, rule).ids, 0);
    assert_null(dedupe_freeze(NULL));
}

static void an_id_counts_while_it_is_among_the_last_or_young(void **state)
{
    struct dedupe_rule rule = {.size = 2, .window_ms = 100, .now_ms = 1000};
    add_range(*state, rule, 1, 5);
    rule.now_ms = 1099;
    assert_int_equal(find(*state, rule, 1), 1);
    assert_int_equal(dedupe_due_ms(*state, rule), 1100);
    rule.now_ms = 1100;
    assert_int_equal(find(*state, rule, 3), 0);
    assert_int_equal(find(*state, rule, 4), 4);
    assert_int_equal(dedupe_measure(*state, rule).ids, 2);
    assert_int_equal(dedupe_measure(*state, rule).covers_ms, 100);
    assert_int_equal(dedupe_sweep(*state, rule, 100), 3);
    assert_int_equal(dedupe_due_ms(*state, rule), UINT64_MAX);
}

static void a_smaller_size_counts_at_once_and_is_swept_in_slices(void **state)
{
    struct dedupe_rule rule = {.size = 100000, .now_ms = 1};
    add_range(*state, rule, 1, 100000);
    assert_int_equal(find(*state, rule, 1), 1);
    rule.size = 10;
    assert_int_equal(find(*state, rule, 99990), 0);
    assert_int_equal(dedupe_measure(*state, rule).ids, 10);
    add(*state, rule, 50000, 7);
    assert_int_equal(dedupe_sweep(*state, rule, 1000), 1000);
    while (dedupe_due_ms(*state, rule) == 0)
        dedupe_sweep(*state, rule, 1000);
    assert_int_equal(find(*state, rule, 50000), 7);
    assert_int_equal(find(*state, rule, 99992), 99992);
    rule.size = 0;
    assert_int_equal(dedupe_sweep(*state, rule, 1000), 10);
    assert_true(dedupe_is_empty(*state));
}

/* Thaws it. */
static struct dedupe *reload(struct dedupe_frozen *frozen, uint64_t hash_seed)
{
    struct dedupe *loaded = dedupe_new(hash_seed, &total_bytes);
    struct buffer chunk = {0};
    for (bool more = true; more; chunk.size = 0) {
        more = dedupe_dump(frozen, 1000, &chunk);
        assert_true(chunk.size < 1000 + 2 * LIMIT_DEDUPE_ID);
        assert_true(dedupe_load(loaded, buffer_slice(&chunk)));
    }
    buffer_release(&chunk);
    dedupe_thaw(frozen);
    return loaded;
}

static void frozen_caches_outlast_changes_and_their_source(void **state)
{
    struct dedupe_rule rule = {.size = 1000, .now_ms = 1}, all = {.size = DEDUPE_IDS_MAX};
    struct dedupe_frozen *frozen[3];
    for (uint64_t i = 0; i < COUNT_OF(frozen); i++) {
        add_range(*state, rule, 1000 * i + 1, 1000 * i + 1000);
        frozen[i] = dedupe_freeze(*state);
    }
    dedupe_free(*state);
    *state = NULL;
    dedupe_thaw(frozen[1]);
    for (uint64_t i = 0; i < COUNT_OF(frozen); i += 2) {
        struct dedupe *loaded = reload(frozen[i], 2);
        for (uint64_t number = 1; number <= 3000; number++)
            assert_int_equal(find(loaded, all, number), (number - 1) / 1000 == i ? number : 0);
        dedupe_free(loaded);
    }
}

static void long_ids_are_hashed_and_those_that_were_stored_whole_still_count(void **state)
{
    struct dedupe_rule rule = {.size = 1000};
    add_range(*state, rule, 1, 200);
    uint64_t whole_bytes = total_bytes;
    rule.hashes_keys = true;
    add_range(*state, rule, 201, 400);
    assert_true(total_bytes - whole_bytes < whole_bytes * 4 / 5);
    add(*state, rule, 70, 999);
    struct dedupe *loaded = reload(dedupe_freeze(*state), 2);
    for (uint64_t number = 1; number <= 600; number++)
        assert_int_equal(find(loaded, rule, number), number == 70 ? 999 : number * (number <= 400));
    dedupe_free(loaded);
}

static void a_malformed_dump_is_refused(void **state)
{
    assert_false(dedupe_load(*state, slice_of("\x05key")));
    assert_false(dedupe_load(*state, (struct slice){(const uint8_t *)"\0\1\1", 3}));
    assert_true(dedupe_is_empty(*state));
}

static void random_work_agrees_with_a_plain_list(void **state)
{
    enum { KEYS = 600 };
    struct {
        uint64_t serial, time_ms;
    } last[KEYS] = {0};
    struct prng prng = {.seed = 1};
    struct dedupe_rule rule = {.size = 300, .now_ms = 1};
    for (uint64_t step = 0, serial = 0; step < 200000; step++) {
        if (prng_one_in(&prng, 2000)) {
            dedupe_sweep(*state, rule, SIZE_MAX);
            for (size_t key = 0; key < KEYS; key++)
                last[key].serial *= serial - last[key].serial < rule.size ||
                                    rule.now_ms - last[key].time_ms < rule.window_ms;
            rule.size = prng_below(&prng, 3) * prng_below(&prng, 250);
            rule.window_ms = prng_below(&prng, 2) * prng_below(&prng, 500);
            struct dedupe *loaded = reload(dedupe_freeze(*state), step);
            dedupe_free(*state);
            *state = loaded;
        }
        rule.now_ms += prng_below(&prng, 2);
        size_t key = prng_below(&prng, KEYS);
        bool counts = serial - last[key].serial < rule.size ||
                      rule.now_ms - last[key].time_ms < rule.window_ms;
        assert_int_equal(find(*state, rule, key), counts ? last[key].serial : 0);
        if (!counts || last[key].serial == 0) {
            add(*state, rule, key, last[key].serial = ++serial);
            last[key].time_ms = rule.now_ms;
        }
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_cache, free_cache)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(no_cache_is_an_empty_one),
        TEST(an_id_counts_while_it_is_among_the_last_or_young),
        TEST(a_smaller_size_counts_at_once_and_is_swept_in_slices),
        TEST(frozen_caches_outlast_changes_and_their_source),
        TEST(long_ids_are_hashed_and_those_that_were_stored_whole_still_count),
        TEST(a_malformed_dump_is_refused),
        TEST(random_work_agrees_with_a_plain_list),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
