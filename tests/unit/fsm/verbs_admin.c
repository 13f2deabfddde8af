/* Calling verbs, and those for queues, subscriptions and policies. */
#include "tests/unit/support/admin_fixture.h"

#include <stdio.h>

#define assert_refused(desk, refusal, words, ...)                                                  \
    do {                                                                                           \
        assert_int_equal(rig_call((desk)->client, __VA_ARGS__, NULL), refusal);                    \
        assert_says((desk)->client, words);                                                        \
    } while (0)

static void a_wrong_call_is_refused_with_what_would_be_right(void **state)
{
    struct desk *desk = *state;
    step_send(desk->client, "q", "kept");
    assert_refused(desk, REFUSAL_INVALID, "did you mean queue.list?", "queue.lst");
    assert_refused(desk, REFUSAL_INVALID, "no argument 'selecter'; it takes queue, selector, id",
                   "queue.purge", "queue", "q", "selecter", "n = 1");
    assert_refused(desk, REFUSAL_INVALID, "it takes none", "policy.list", "queue", "q");
    assert_refused(desk, REFUSAL_INVALID, "needs the argument 'queue'", "queue.delete");
    assert_refused(desk, REFUSAL_INVALID, "only once", "queue.delete", "queue", "q", "queue", "r");
    assert_refused(desk, REFUSAL_INVALID, "position 3", "queue.create", "queue", "a.*");
    assert_refused(desk, REFUSAL_INVALID, "true or false", "redrive", "queue", "q", "dry_run", "1");
    assert_refused(desk, REFUSAL_INVALID, "from 1 up", "peek", "queue", "q", "limit", "-1");
    assert_refused(desk, REFUSAL_INVALID, "hexadecimal", "queue.purge", "queue", "q", "id", "");
    assert_refused(desk, REFUSAL_INVALID, "is empty", "queue.purge", "queue", "q", "selector", " ");
    assert_refused(desk, REFUSAL_INVALID, "position 4", "queue.purge", "queue", "q", "selector",
                   "n =");
    assert_refused(desk, REFUSAL_INVALID, "no cursor", "peek", "queue", "q", "cursor", "what");
    assert_refused(desk, REFUSAL_INVALID, "binary", "restore", "data", "text");
    assert_refused(desk, REFUSAL_NOT_FOUND, "no queue 'r'", "queue.pause", "queue", "r");
    desk_expect(desk, "q", "kept");
}

static enum refusal ask_locally(struct desk *desk, const char *verb, struct buffer *answer)
{
    answer->size = 0;
    fsm_local_query(desk->rig->fsm, desk->rig->now_ms, &desk->client->caller,
                    &(struct call){.verb = slice_of(verb)}, answer);
    return answer->data[0];
}

static void any_node_lists_its_queues_as_the_leader_would_and_answers_no_more(void **state)
{
    struct desk *desk = *state;
    struct buffer answer = {0};
    step_send(desk->client, "q", "a");
    rig_advance(desk->rig, MINUTE);
    desk_run(desk, "queue.list", NULL);
    assert_int_equal(ask_locally(desk, "queue.list", &answer), REFUSAL_NONE);
    assert_true(slice_equal((struct slice){answer.data + 2, answer.size - 2},
                            buffer_slice(&desk->report.rows)));
    assert_int_equal(ask_locally(desk, "policy.list", &answer), REFUSAL_INVALID);
    assert_int_equal(ask_locally(desk, "queue.purge", &answer), REFUSAL_INVALID);
    buffer_release(&answer);
}

static void a_queue_shows_its_states_ages_and_counters(void **state)
{
    struct desk *desk = *state;
    struct message later = message_with("later"), urgent = message_with("urgent");
    later.delay_ms = HOUR;
    urgent.priority = 9;
    step_send_message(desk->client, "q", later);
    rig_advance(desk->rig, 2 * SECOND);
    for (int i = 0; i < 2; i++)
        step_send_message(desk->client, "q", message_with_header("a", HEADER_DEDUPE_ID, "k"));
    rig_advance(desk->rig, SECOND);
    step_send_message(desk->client, "q", urgent);
    step_consume(desk->client, "q", 1);
    desk_run(desk, "queue.pause", ARGS("queue", "q"));
    static const struct {
        const char *name;
        uint64_t value;
    } expected[] = {{"ready", 1},      {"delayed", 1},
                    {"held", 1},       {"parked", 0},
                    {"consumers", 1},  {"oldest_age_ms", 3000},
                    {"paused", 1},     {"temporary", 0},
                    {"dedupe_ids", 1}, {"dedupe_covers_ms", 1000},
                    {"sent", 3},       {"duplicates", 1}};
    desk_run(desk, "queue.show", ARGS("queue", "q"));
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++)
        assert_int_equal(row_number(desk_row(desk, 0), expected[i].name), expected[i].value);
}

static void creation_is_repeatable_but_takes_no_queue_of_another_kind(void **state)
{
    struct desk *desk = *state;
    step_policy(desk->client, ">", "auto-create", "false");
    for (int round = 0; round < 2; round++) {
        desk_run(desk, "queue.create", ARGS("queue", "q"));
        assert_int_equal(report_sum(&desk->report, "created"), round == 0);
        desk_run(desk, "queue.create", ARGS("queue", "t", "temporary", "TRUE"));
        assert_int_equal(report_sum(&desk->report, "created"), round == 0);
    }
    assert_refused(desk, REFUSAL_CONFLICT, "lasting", "queue.create", "queue", "q", "temporary",
                   "true");
    desk->client = rig_connect(desk->rig, "other");
    assert_refused(desk, REFUSAL_CONFLICT, "temporary", "queue.create", "queue", "t", "temporary",
                   "true");
    desk_run(desk, "queue.delete", ARGS("queue", "q"));
    assert_string_equal(desk->rig->event.text, "queue.delete queue=q");
    assert_int_equal(desk_run(desk, "queue.list", NULL), 1);
}

static void long_lists_come_in_steps_whole_and_in_order(void **state)
{
    enum { QUEUES = 2500 };
    struct desk *desk = *state;
    char selector[512], name[32];
    snprintf(selector, sizeof selector, "n = 1%*s", 500, "");
    desk->rig->unmirrored = true;
    for (int i = 0; i < QUEUES; i++) {
        snprintf(name, sizeof name, "q.%04d.%s", i * 7 % QUEUES, i % 5 ? "a" : "b");
        step_subscribe(desk->client, i % 2 ? "t" : "t.>", name, selector);
    }
    assert_int_equal(desk_run(desk, "queue.list", ARGS("pattern", "*.*.b")), QUEUES / 5);
    assert_int_equal(desk_run(desk, "subscriptions", NULL), QUEUES);
    assert_true(desk->report.steps > 2);
    assert_int_equal(desk_run(desk, "queue.list", NULL), QUEUES);
    assert_true(desk->report.steps > 2);
    struct slice last = {0};
    for (struct reader in = reader_of(buffer_slice(&desk->report.rows)); in.left > 0;) {
        struct slice next = field_string(get_bytes(&in), "name");
        assert_true(slice_compare(last, next) < 0);
        last = next;
    }
}

static void subscribing_again_replaces_the_selector_and_a_bad_one_changes_nothing(void **state)
{
    struct desk *desk = *state;
    step_subscribe(desk->client, "t.*", "q", "n = 1");
    step_subscribe(desk->client, "t.*", "q", "n = 2");
    assert_refused(desk, REFUSAL_INVALID, "position 2", "subscribe", "topic", "t.*", "queue", "r",
                   "selector", "n!");
    assert_int_equal(desk_run(desk, "queue.list", NULL), 1);
    assert_int_equal(desk_run(desk, "subscriptions", NULL), 1);
    assert_slice(field_string(desk_row(desk, 0), "selector"), "n = 2");
    assert_refused(desk, REFUSAL_NOT_FOUND, "not subscribed", "unsubscribe", "topic", "t.a",
                   "queue", "q");
    desk_run(desk, "unsubscribe", ARGS("topic", "t.*", "queue", "q"));
    assert_int_equal(desk_run(desk, "subscriptions", NULL), 0);
}

static void policies_are_set_whole_or_not_at_all(void **state)
{
    struct desk *desk = *state;
    desk_run(desk, "policy.set",
             ARGS("pattern", ">", "lease", "1m", "pattern", "a.*", "TTL", "1h", "max-length", "5"));
    assert_refused(desk, REFUSAL_INVALID,
                   "policy for b: 'leese' is no policy key; did you mean lease?", "policy.set",
                   "replace", "true", "pattern", "a", "ttl", "1s", "pattern", "b", "leese", "1s");
    assert_refused(desk, REFUSAL_INVALID, "before the keys", "policy.set", "ttl", "1s");
    assert_refused(desk, REFUSAL_INVALID, "then a key", "policy.set", "pattern", "a");
    desk_run(desk, "policy.set",
             ARGS("replace", "true", "dry_run", "true", "pattern", "a", "ttl", "1s"));
    assert_int_equal(desk_run(desk, "policy.list", NULL), 3);

    assert_int_equal(desk_run(desk, "policy.show", ARGS("queue", "a.b")), POLICY_KEY_COUNT);
    assert_slice(field_string(desk_row(desk, POLICY_TTL), "value"), "1h");
    assert_slice(field_string(desk_row(desk, POLICY_TTL), "pattern"), "a.*");
    assert_slice(field_string(desk_row(desk, POLICY_LEASE), "pattern"), ">");
    assert_slice(field_string(desk_row(desk, POLICY_RETRY_DELAY), "pattern"), "");

    desk_run(desk, "policy.set", ARGS("replace", "true", "pattern", "a", "ttl", "1s"));
    assert_int_equal(desk_run(desk, "policy.list", NULL), 1);
}

static void unsetting_takes_the_named_keys_or_all(void **state)
{
    struct desk *desk = *state;
    desk_run(desk, "policy.set",
             ARGS("pattern", "a", "ttl", "1s", "lease", "1s", "max-length", "1"));
    assert_refused(desk, REFUSAL_INVALID, "did you mean", "policy.unset", "pattern", "a", "key",
                   "ttl", "key", "leas");
    desk_run(desk, "policy.unset", ARGS("pattern", "a", "key", "ttl", "key", "lease"));
    assert_int_equal(desk_run(desk, "policy.list", NULL), 1);
    desk_run(desk, "policy.unset", ARGS("pattern", "a"));
    assert_refused(desk, REFUSAL_NOT_FOUND, "nothing is set", "policy.unset", "pattern", "a");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DESK_TEST(a_wrong_call_is_refused_with_what_would_be_right),
        DESK_TEST(any_node_lists_its_queues_as_the_leader_would_and_answers_no_more),
        DESK_TEST(a_queue_shows_its_states_ages_and_counters),
        DESK_TEST(creation_is_repeatable_but_takes_no_queue_of_another_kind),
        DESK_TEST(long_lists_come_in_steps_whole_and_in_order),
        DESK_TEST(subscribing_again_replaces_the_selector_and_a_bad_one_changes_nothing),
        DESK_TEST(policies_are_set_whole_or_not_at_all),
        DESK_TEST(unsetting_takes_the_named_keys_or_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
