/* Policy values, their resolution over patterns, and the waits between retries. */
#include "fsm/policy/policies.h"
#include "wire/base/alloc.h"
#include "wire/name.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

static int make_policies(void **state)
{
    *state = policies_new(VERSION_NEWEST);
    return 0;
}

static int free_policies(void **state)
{
    policies_free(*state);
    return 0;
}

static bool parse(const char *key, const char *value, struct policy_setting *setting,
                  struct problem *problem)
{
    return policy_key_parse(VERSION_NEWEST, slice_of(key), &setting->key, problem) &&
           policy_value_parse(setting->key, slice_of(value), &setting->value, problem);
}

static bool set(struct policies *policies, const char *pattern, const char *key, const char *value)
{
    struct policy_setting setting = {.pattern = slice_of(pattern)};
    assert_true(parse(key, value, &setting, NULL));
    return policies_set(policies, &setting);
}

static struct policy resolved(const struct policies *policies, const char *queue)
{
    struct policy policy;
    policies_resolve(policies, slice_of(queue), &policy);
    return policy;
}

static void assert_decided(const struct policies *policies, const char *queue, enum policy_key key,
                           const char *value, const char *pattern)
{
    struct policy_setting settings[POLICY_KEY_COUNT];
    char text[POLICY_TEXT_SIZE];
    policies_explain(policies, slice_of(queue), settings);
    assert_string_equal(policy_value_format(key, settings[key].value, text), value);
    assert_true(slice_is(settings[key].pattern, pattern));
}

static void the_defaults_are_those_of_the_manual(void **state)
{
    static const char *const defaults[POLICY_KEY_COUNT] = {
        "7",  "1s",   "1",  "none", "0",    "DLQ.{queue}", "DLQ.{queue}", "true",  "none",
        "5m", "2000", "5m", "none", "none", "true",        "none",        "false", "none"};
    for (enum policy_key key = 0; key < POLICY_KEY_COUNT; key++)
        assert_decided(*state, "q", key, defaults[key], "");
}

static void keys_and_values_are_read_as_people_write_them(void **state)
{
    static const char *const cases[][3] = {
        {"Max_Deliveries", " 3\r", "3"},
        {"max-deliveries", "UNLIMITED", "unlimited"},
        {"retry-delay", "1.5s", "1500ms"},
        {"retry-delay", "0", "0s"},
        {"retry-multiplier", "2.50", "2.5"},
        {"retry-multiplier", "10", "10"},
        {"retry-jitter", ".15", "0.15"},
        {"retry-jitter", "0.15000000596", "0.15"},
        {"dead-letter", "Discard", "discard"},
        {"expiry", "Topic:dead.{queue}", "topic:dead.{queue}"},
        {"auto-create", "False", "false"},
        {"max-bytes", "1024 kib", "1MiB"},
        {"max-length", "0", "0"},
        {"TTL", "None", "none"},
        {"dedupe-size", "10000000", "10000000"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct policy_setting setting = {0};
        char text[POLICY_TEXT_SIZE];
        assert_true(parse(cases[i][0], cases[i][1], &setting, NULL));
        assert_string_equal(policy_value_format(setting.key, setting.value, text), cases[i][2]);
    }
}

static void a_mistake_is_named_with_its_remedy(void **state)
{
    static const char *const cases[][3] = {
        {"max-delivery", "1", "did you mean max-deliveries?"},
        {"jitter", "1", "did you mean retry-jitter?"},
        {"deadletter", "x", "did you mean dead-letter?"},
        {"multiplier", "1", "did you mean retry-multiplier?"},
        {"tll", "1s", "did you mean ttl?"},
        {"", "1", "is no policy key"},
        {"max-deliveries", "0", "from 1 to"},
        {"max-deliveries", "3x", "(position 2)"},
        {"max-deliveries", "-1", "or unlimited"},
        {"max-deliveries", "", "(position 1)"},
        {"max-length", "99999999999999999999999", "out of range"},
        {"retry-delay", "5", "(position 2)"},
        {"retry-delay", "none", "no duration"},
        {"retry-multiplier", "0.5", "from 1 to 1000"},
        {"retry-jitter", "15%", "(position 3)"},
        {"retry-jitter", "1.01", "from 0 to 1"},
        {"lease", "0", "from 1ms"},
        {"dedupe-size", "10000001", "to 10000000"},
        {"auto-create", "maybe", "true nor false"},
        {"dead-letter", "DLQ.*", "position 5"},
        {"dead-letter", "DLQ.{name}", "(position 5)"},
        {"expiry", "topic:", "empty"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct policy_setting setting;
        struct problem problem = {"it was accepted"};
        if (parse(cases[i][0], cases[i][1], &setting, &problem) ||
            !strstr(problem.text, cases[i][2]))
            fail_msg("%s=%s: %s", cases[i][0], cases[i][1], problem.text);
    }
}

static void the_most_specific_pattern_decides_whatever_the_order_of_setting(void **state)
{
    static const char *const patterns[] = {"a.b", "a.b.>", "a.*", "a.*.>", "a.>",
                                           "*.b", "*.*",   "*.>", ">"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        set(*state, patterns[i * 4 % COUNT_OF(patterns)], "lease", "1s");
    set(*state, "a.b.*", "lease", "2s");
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        assert_decided(*state, "a.b", POLICY_LEASE, "1s", patterns[i]);
        assert_true(policies_unset(*state, slice_of(patterns[i]), UINT32_MAX));
    }
    assert_decided(*state, "a.b", POLICY_LEASE, "5m", "");
    assert_false(policies_unset(*state, slice_of("a.b.*"), 1U << POLICY_TTL));
}

static void each_key_is_resolved_by_itself_and_expiry_follows_dead_letter(void **state)
{
    uint64_t generation = policies_generation(*state);
    set(*state, ">", "dead-letter", "DLQ");
    set(*state, "a.*", "ttl", "1h");
    assert_int_not_equal(policies_generation(*state), generation);
    assert_decided(*state, "a.b", POLICY_DEAD_LETTER, "DLQ", ">");
    assert_decided(*state, "a.b", POLICY_TTL, "1h", "a.*");
    assert_decided(*state, "a.b", POLICY_EXPIRY, "DLQ", ">");
    set(*state, ">", "expiry", "discard");
    set(*state, "a.b", "dead-letter", "other");
    assert_int_equal(resolved(*state, "a.b").expiry.kind, TARGET_DISCARD);
}

static void dead_letters_have_limits_only_from_their_exact_name(void **state)
{
    set(*state, "DLQ.>", "ttl", "1s");
    set(*state, "DLQ.a", "max-deliveries", "2");
    struct policy policy = resolved(*state, "DLQ.a");
    assert_int_equal(policy_limit(&policy, POLICY_TTL, false), 1000);
    assert_int_equal(policy_limit(&policy, POLICY_TTL, true), POLICY_NONE);
    assert_int_equal(policy_limit(&policy, POLICY_MAX_DELIVERIES, true), 2);
}

static void waits_grow_up_to_the_cap_and_never_overflow(void **state)
{
    static const uint64_t waits[] = {1000, 1500, 2250, 3375, 5000, 5000};
    set(*state, ">", "retry-multiplier", "1.5");
    set(*state, "capped", "retry-max-delay", "5s");
    set(*state, "instant", "retry-delay", "0");
    struct policy capped = resolved(*state, "capped"), free = resolved(*state, "free"),
                  instant = resolved(*state, "instant");
    for (size_t i = 0; i < COUNT_OF(waits); i++)
        assert_int_equal(policy_retry_delay_ms(&capped, 1, i + 1), waits[i]);
    assert_int_equal(policy_retry_delay_ms(&capped, 1, UINT32_MAX), 5000);
    assert_int_equal(policy_retry_delay_ms(&free, 1, UINT32_MAX), LIMIT_DURATION_MS);
    assert_int_equal(policy_retry_delay_ms(&instant, 1, UINT32_MAX), 0);
}

static void assert_spread(const struct policy *policy, uint64_t least, uint64_t most)
{
    uint64_t low = UINT64_MAX, high = 0;
    for (uint64_t id = 1; id <= 5000; id++) {
        uint64_t wait = policy_retry_delay_ms(policy, id, 1);
        low = wait < low ? wait : low;
        high = wait > high ? wait : high;
    }
    assert_int_equal(low, least);
    assert_int_equal(high, most);
}

static void jitter_spreads_waits_either_way_but_not_past_the_cap(void **state)
{
    set(*state, ">", "retry-jitter", "0.15");
    set(*state, "capped", "retry-max-delay", "1s");
    struct policy free = resolved(*state, "free"), capped = resolved(*state, "capped");
    assert_spread(&free, 850, 1150);
    assert_spread(&capped, 850, 1000);
}

static void a_target_too_long_for_a_name_is_cut_to_a_valid_one(void **state)
{
    uint8_t name[LIMIT_NAME], queue[LIMIT_NAME];
    (void)state;
    assert_true(slice_is(
        target_name((struct target){.name = slice_of("é.{queue}.{Queue}")}, slice_of("a.b"), name),
        "é.a.b.a.b"));
    static const char *const ends[] = {".b", "é"};
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        memset(queue, 'a', sizeof queue);
        memcpy(queue + LIMIT_NAME - 5, ends[i], 2);
        struct slice cut = target_name(target_default(), (struct slice){queue, sizeof queue}, name);
        assert_int_equal(cut.size, LIMIT_NAME - 1);
        assert_true(name_check(cut, "name", NULL));
    }
}

static void patterns_are_limited_and_all_of_them_survive_a_dump(void **state)
{
    for (unsigned i = 0; i < POLICIES_PATTERNS_MAX; i++) {
        char pattern[32];
        snprintf(pattern, sizeof pattern, "q%u.>", i);
        assert_true(set(*state, pattern, "dead-letter", "topic:dead"));
    }
    assert_false(set(*state, "one.more", "ttl", "1s"));
    assert_true(set(*state, "q7.>", "retry-jitter", "0.000001"));
    struct buffer first = {0}, second = {0};
    struct policies *loaded = policies_new(VERSION_NEWEST);
    policies_dump(*state, &first);
    assert_true(policies_load(loaded, buffer_slice(&first)));
    policies_dump(loaded, &second);
    assert_true(slice_equal(buffer_slice(&first), buffer_slice(&second)));
    assert_int_equal(resolved(loaded, "q7").values[POLICY_RETRY_JITTER], 1);
    assert_false(policies_load(loaded, (struct slice){first.data, first.size - 1}));
    policies_free(loaded);
    buffer_release(&first);
    buffer_release(&second);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_policies, free_policies)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_defaults_are_those_of_the_manual),
        TEST(keys_and_values_are_read_as_people_write_them),
        TEST(a_mistake_is_named_with_its_remedy),
        TEST(the_most_specific_pattern_decides_whatever_the_order_of_setting),
        TEST(each_key_is_resolved_by_itself_and_expiry_follows_dead_letter),
        TEST(dead_letters_have_limits_only_from_their_exact_name),
        TEST(waits_grow_up_to_the_cap_and_never_overflow),
        TEST(jitter_spreads_waits_either_way_but_not_past_the_cap),
        TEST(a_target_too_long_for_a_name_is_cut_to_a_valid_one),
        TEST(patterns_are_limited_and_all_of_them_survive_a_dump),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
