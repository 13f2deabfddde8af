/* Calling verbs, and those for queues, subscriptions and policies. */
#include "tests/unit/support/admin_fixture.h"

#include <stdio.h>

#define assert_refused(admin, refusal, words, ...)                                                 \
    do {                                                                                           \
        assert_int_equal(fixture_call((admin)->client, __VA_ARGS__, NULL), refusal);               \
        assert_says((admin)->client, words);                                                       \
    } while (0)

static void a_wrong_call_is_refused_with_what_would_be_right(void **state)
{
    struct admin_fixture *admin = *state;
    step_send(admin->client, "q", "kept");
    assert_refused(admin, REFUSAL_INVALID, "did you mean queue.list?", "queue.lst");
    assert_refused(admin, REFUSAL_INVALID, "no argument 'selecter'; it takes queue, selector, id",
                   "queue.purge", "queue", "q", "selecter", "n = 1");
    assert_refused(admin, REFUSAL_INVALID, "it takes none", "policy.list", "queue", "q");
    assert_refused(admin, REFUSAL_INVALID, "needs the argument 'queue'", "queue.delete");
    assert_refused(admin, REFUSAL_INVALID, "only once", "queue.delete", "queue", "q", "queue", "r");
    assert_refused(admin, REFUSAL_INVALID, "position 3", "queue.create", "queue", "a.*");
    assert_refused(admin, REFUSAL_INVALID, "true or false", "redrive", "queue", "q", "dry_run",
                   "1");
    assert_refused(admin, REFUSAL_INVALID, "from 1 up", "peek", "queue", "q", "limit", "-1");
    assert_refused(admin, REFUSAL_INVALID, "hexadecimal", "queue.purge", "queue", "q", "id", "");
    assert_refused(admin, REFUSAL_INVALID, "is empty", "queue.purge", "queue", "q", "selector",
                   " ");
    assert_refused(admin, REFUSAL_INVALID, "position 4", "queue.purge", "queue", "q", "selector",
                   "n =");
    assert_refused(admin, REFUSAL_INVALID, "no cursor", "peek", "queue", "q", "cursor", "what");
    assert_refused(admin, REFUSAL_INVALID, "binary", "restore", "data", "text");
    assert_refused(admin, REFUSAL_NOT_FOUND, "no queue 'r'", "queue.pause", "queue", "r");
    admin_expect(admin, "q", "kept");
}

static enum refusal ask_locally(struct admin_fixture *admin, const char *verb,
                                struct buffer *answer)
{
    answer->size = 0;
    fsm_local_query(admin->fixture->fsm, admin->fixture->now_ms, &admin->client->caller,
                    &(struct call){.verb = slice_of(verb)}, answer);
    return answer->data[0];
}

static void any_node_lists_its_queues_as_the_leader_would_and_answers_no_more(void **state)
{
    struct admin_fixture *admin = *state;
    struct buffer answer = {0};
    step_send(admin->client, "q", "a");
    fixture_advance(admin->fixture, MINUTE);
    admin_run(admin, "queue.list", NULL);
    assert_int_equal(ask_locally(admin, "queue.list", &answer), REFUSAL_NONE);
    assert_true(slice_equal((struct slice){answer.data + 2, answer.size - 2},
                            buffer_slice(&admin->report.rows)));
    assert_int_equal(ask_locally(admin, "policy.list", &answer), REFUSAL_INVALID);
    assert_int_equal(ask_locally(admin, "queue.purge", &answer), REFUSAL_INVALID);
    buffer_release(&answer);
}

static void a_queue_shows_its_states_ages_and_counters(void **state)
{
    struct admin_fixture *admin = *state;
    struct message later = message_with("later"), urgent = message_with("urgent");
    later.delay_ms = HOUR;
    urgent.priority = 9;
    step_send_message(admin->client, "q", later);
    fixture_advance(admin->fixture, 2 * SECOND);
    for (int i = 0; i < 2; i++)
        step_send_message(admin->client, "q", message_with_header("a", HEADER_DEDUPE_ID, "k"));
    fixture_advance(admin->fixture, SECOND);
    step_send_message(admin->client, "q", urgent);
    step_consume(admin->client, "q", 1);
    admin_run(admin, "queue.pause", ARGS("queue", "q"));
    static const struct {
        const char *name;
        uint64_t value;
    } expected[] = {{"ready", 1},      {"delayed", 1},
                    {"held", 1},       {"parked", 0},
                    {"consumers", 1},  {"oldest_age_ms", 3000},
                    {"paused", 1},     {"temporary", 0},
                    {"dedupe_ids", 1}, {"dedupe_covers_ms", 1000},
                    {"sent", 3},       {"duplicates", 1}};
    admin_run(admin, "queue.show", ARGS("queue", "q"));
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++)
        assert_int_equal(row_number(admin_row(admin, 0), expected[i].name), expected[i].value);
}

static void creation_is_repeatable_but_takes_no_queue_of_another_kind(void **state)
{
    struct admin_fixture *admin = *state;
    step_policy(admin->client, ">", "auto-create", "false");
    for (int round = 0; round < 2; round++) {
        admin_run(admin, "queue.create", ARGS("queue", "q"));
        assert_int_equal(report_sum(&admin->report, "created"), round == 0);
        admin_run(admin, "queue.create", ARGS("queue", "t", "temporary", "TRUE"));
        assert_int_equal(report_sum(&admin->report, "created"), round == 0);
    }
    assert_refused(admin, REFUSAL_CONFLICT, "lasting", "queue.create", "queue", "q", "temporary",
                   "true");
    admin->client = fixture_connect(admin->fixture, "other");
    assert_refused(admin, REFUSAL_CONFLICT, "temporary", "queue.create", "queue", "t", "temporary",
                   "true");
    admin_run(admin, "queue.delete", ARGS("queue", "q"));
    assert_string_equal(admin->fixture->event.text, "queue.delete queue=q");
    assert_int_equal(admin_run(admin, "queue.list", NULL), 1);
}

static void long_lists_come_in_steps_whole_and_in_order(void **state)
{
    enum { QUEUES = 2500 };
    struct admin_fixture *admin = *state;
    char selector[512], name[32];
    snprintf(selector, sizeof selector, "n = 1%*s", 500, "");
    admin->fixture->unmirrored = true;
    for (int i = 0; i < QUEUES; i++) {
        snprintf(name, sizeof name, "q.%04d.%s", i * 7 % QUEUES, i % 5 ? "a" : "b");
        step_subscribe(admin->client, i % 2 ? "t" : "t.>", name, selector);
    }
    assert_int_equal(admin_run(admin, "queue.list", ARGS("pattern", "*.*.b")), QUEUES / 5);
    assert_int_equal(admin_run(admin, "subscriptions", NULL), QUEUES);
    assert_true(admin->report.steps > 2);
    assert_int_equal(admin_run(admin, "queue.list", NULL), QUEUES);
    assert_true(admin->report.steps > 2);
    struct slice last = {0};
    for (struct reader in = reader_of(buffer_slice(&admin->report.rows)); in.left > 0;) {
        struct slice next = field_string(get_bytes(&in), "name");
        assert_true(slice_compare(last, next) < 0);
        last = next;
    }
}

static void subscribing_again_replaces_the_selector_and_a_bad_one_changes_nothing(void **state)
{
    struct admin_fixture *admin = *state;
    step_subscribe(admin->client, "t.*", "q", "n = 1");
    step_subscribe(admin->client, "t.*", "q", "n = 2");
    assert_refused(admin, REFUSAL_INVALID, "position 2", "subscribe", "topic", "t.*", "queue", "r",
                   "selector", "n!");
    assert_int_equal(admin_run(admin, "queue.list", NULL), 1);
    assert_int_equal(admin_run(admin, "subscriptions", NULL), 1);
    assert_slice(field_string(admin_row(admin, 0), "selector"), "n = 2");
    assert_refused(admin, REFUSAL_NOT_FOUND, "not subscribed", "unsubscribe", "topic", "t.a",
                   "queue", "q");
    admin_run(admin, "unsubscribe", ARGS("topic", "t.*", "queue", "q"));
    assert_int_equal(admin_run(admin, "subscriptions", NULL), 0);
}

static void policies_are_set_whole_or_not_at_all(void **state)
{
    struct admin_fixture *admin = *state;
    admin_run(
        admin, "policy.set",
        ARGS("pattern", ">", "lease", "1m", "pattern", "a.*", "TTL", "1h", "max-length", "5"));
    assert_refused(admin, REFUSAL_INVALID,
                   "policy for b: 'leese' is no policy key; did you mean lease?", "policy.set",
                   "replace", "true", "pattern", "a", "ttl", "1s", "pattern", "b", "leese", "1s");
    assert_refused(admin, REFUSAL_INVALID, "before the keys", "policy.set", "ttl", "1s");
    assert_refused(admin, REFUSAL_INVALID, "then a key", "policy.set", "pattern", "a");
    admin_run(admin, "policy.set",
              ARGS("replace", "true", "dry_run", "true", "pattern", "a", "ttl", "1s"));
    assert_int_equal(admin_run(admin, "policy.list", NULL), 3);

    assert_int_equal(admin_run(admin, "policy.show", ARGS("queue", "a.b")), POLICY_KEY_COUNT);
    assert_slice(field_string(admin_row(admin, POLICY_TTL), "value"), "1h");
    assert_slice(field_string(admin_row(admin, POLICY_TTL), "pattern"), "a.*");
    assert_slice(field_string(admin_row(admin, POLICY_LEASE), "pattern"), ">");
    assert_slice(field_string(admin_row(admin, POLICY_RETRY_DELAY), "pattern"), "");

    admin_run(admin, "policy.set", ARGS("replace", "true", "pattern", "a", "ttl", "1s"));
    assert_int_equal(admin_run(admin, "policy.list", NULL), 1);
}

static void unsetting_takes_the_named_keys_or_all(void **state)
{
    struct admin_fixture *admin = *state;
    admin_run(admin, "policy.set",
              ARGS("pattern", "a", "ttl", "1s", "lease", "1s", "max-length", "1"));
    assert_refused(admin, REFUSAL_INVALID, "did you mean", "policy.unset", "pattern", "a", "key",
                   "ttl", "key", "leas");
    admin_run(admin, "policy.unset", ARGS("pattern", "a", "key", "ttl", "key", "lease"));
    assert_int_equal(admin_run(admin, "policy.list", NULL), 1);
    admin_run(admin, "policy.unset", ARGS("pattern", "a"));
    assert_refused(admin, REFUSAL_NOT_FOUND, "nothing is set", "policy.unset", "pattern", "a");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ADMIN_TEST(a_wrong_call_is_refused_with_what_would_be_right),
        ADMIN_TEST(any_node_lists_its_queues_as_the_leader_would_and_answers_no_more),
        ADMIN_TEST(a_queue_shows_its_states_ages_and_counters),
        ADMIN_TEST(creation_is_repeatable_but_takes_no_queue_of_another_kind),
        ADMIN_TEST(long_lists_come_in_steps_whole_and_in_order),
        ADMIN_TEST(subscribing_again_replaces_the_selector_and_a_bad_one_changes_nothing),
        ADMIN_TEST(policies_are_set_whole_or_not_at_all),
        ADMIN_TEST(unsetting_takes_the_named_keys_or_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
