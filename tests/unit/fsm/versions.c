/* The cluster's version, and what depends on it. */
#include "fsm/command.h"
#include "tests/unit/support/report.h"
#include "tests/unit/support/steps.h"

static struct fixture_client *start_at_1_0(void **state)
{
    fixture_free(*state);
    *state = fixture_new_at(VERSION_1_0);
    return fixture_connect(*state, "app");
}

static void upgrade(struct fsm_fixture *fixture)
{
    fixture->common_version = VERSION_NEWEST;
    fixture_run(fixture);
    assert_int_equal(fsm_version(fixture->fsm), VERSION_NEWEST);
}

static void newer_features_are_refused_by_name_until_every_member_has_them(void **state)
{
    struct fixture_client *client = start_at_1_0(state);
    struct buffer operation = {0};
    consume_put(&operation, &(struct consume){1, CONSUME_KEEP_LEASES, 1, 0, slice_of("q"), {0}});
    assert_int_equal(fixture_request(client, FRAME_CONSUME, &operation), REFUSAL_CONFLICT);
    assert_says(client, "keeping leases needs every node to run 1.1.0");
    assert_int_equal(fixture_call(client, "policy.set", "pattern", "q", "max-hold", "1h", NULL),
                     REFUSAL_CONFLICT);
    assert_says(client, "max-hold needs every node");
    assert_int_equal(step_settle(client, (struct settle){.how = SETTLE_FAIL, .tag = 1}),
                     REFUSAL_CONFLICT);
    assert_says(client, "settling as failed, expired or given up needs every node");
    assert_int_equal(fixture_call(client, "client.claim", "client_id", "a", "instance", "1", NULL),
                     REFUSAL_CONFLICT);
    assert_says(client, "client.claim needs every node");
    fixture_call(client, "subscribe", "topic", "t", "queue", "q", "no_local", "true", NULL);
    assert_says(client, "no_local needs every node");
    consume_put(&operation, &(struct consume){1, CONSUME_EXCLUSIVE, 1, 0, slice_of("q"), {0}});
    fixture_request(client, FRAME_CONSUME, &operation);
    assert_says(client, "an exclusive consumer needs every node");
    part_prepare(&operation, "x");
    fixture_request(client, FRAME_COMMIT, &operation);
    assert_says(client, "preparing a transaction needs every node");
    part_sequence(&operation, "p", 1);
    fixture_request(client, FRAME_COMMIT, &operation);
    assert_says(client, "sequence number needs every node");
    upgrade(*state);
    step_policy(client, "q", "max-hold", "1h");
}

static void a_delivery_from_before_the_upgrade_is_held_from_the_upgrade_on(void **state)
{
    struct fixture_client *client = start_at_1_0(state);
    step_send(client, "q", "m");
    step_consume(client, "q", 1);
    fixture_advance(*state, 2 * MINUTE);
    upgrade(*state);
    step_policy(client, "q", "max-hold", "1m");
    fixture_advance(*state, MINUTE - 1);
    assert_int_equal(client->notices, 0);
    fixture_advance(*state, 1);
    assert_int_equal(client->state, CONSUMER_ENDED);
}

static bool applies(enum cluster_version version, uint8_t command, uint8_t record_version,
                    uint8_t payload)
{
    struct fsm_fixture *fixture = fixture_new_at(version);
    const uint8_t bytes[] = {command, record_version, payload, 0, 0, 0};
    struct slice record = {bytes, command == COMMAND_UPGRADE ? 3 : sizeof bytes};
    bool applied = fsm_apply(fixture->fsm, 100, fixture->now_ms, &record, 1);
    fixture_free(fixture);
    return applied;
}

static void anything_unknown_in_the_log_stops_the_replica(void **state)
{
    (void)state;
    assert_true(applies(VERSION_NEWEST, COMMAND_SKIP, 1, 0));
    assert_false(applies(VERSION_NEWEST, COMMAND_SKIP, 0, 0));
    assert_false(applies(VERSION_NEWEST, 0, 1, 0));
    assert_false(applies(VERSION_NEWEST, 99, 1, 0));
    assert_false(applies(VERSION_NEWEST, COMMAND_PART_SEND, 1, 0));
    assert_false(applies(VERSION_1_0, COMMAND_RENEW, 2, 0));
    assert_true(applies(VERSION_1_0, COMMAND_UPGRADE, 2, VERSION_NEWEST));
    assert_false(applies(VERSION_1_0, COMMAND_UPGRADE, 2, VERSION_NEWEST + 1));
}

static struct buffer state_after_refusal(enum cluster_version version, uint32_t node)
{
    struct fsm_fixture *fixture = fixture_new_at(version);
    fixture->short_of_disk = node;
    assert_int_equal(step_try(fixture_connect(fixture, "app"), FRAME_SEND, "q", message_with("m")),
                     REFUSAL_DISK_FULL);
    struct buffer chunks = {0}, live = {0};
    fixture_dump(fsm_freeze_comparable(fixture->fsm), SIZE_MAX, &chunks, &live);
    buffer_release(&live);
    fixture_free(fixture);
    return chunks;
}

static void the_wording_of_a_refusal_is_no_difference_between_replicas(void **state)
{
    (void)state;
    for (enum cluster_version version = VERSION_1_0; version <= VERSION_NEWEST; version++) {
        struct buffer one = state_after_refusal(version, 1),
                      other = state_after_refusal(version, 22);
        assert_int_equal(slice_equal(buffer_slice(&one), buffer_slice(&other)),
                         version != VERSION_1_0);
        buffer_release(&one);
        buffer_release(&other);
    }
}

/* The value of a key among rows, and whether it has a note. */
static void assert_setting(struct slice rows, const char *key, const char *value, bool noted)
{
    for (struct reader in = reader_of(rows); in.left > 0;) {
        struct slice row = get_bytes(&in);
        if (!slice_is(field_string(row, "key"), key))
            continue;
        assert_slice(field_string(row, "value"), value);
        assert_int_equal(field_string(row, "note").size > 0, noted);
        return;
    }
    fail_msg("no row for %s", key);
}

static void assert_why(struct fixture_client *client, uint64_t id, const char *key,
                       const char *value, bool noted)
{
    char text[ID_TEXT_SIZE];
    struct report report = {0};
    id_format(id, text);
    report_run(&report, client, "why", ARGS("id", text));
    assert_setting(row_field(report_row(&report, 0), "policy").bytes, key, value, noted);
    report_release(&report);
}

static void why_gives_the_policy_that_decided_at_the_time(void **state)
{
    struct fixture_client *client = start_at_1_0(state);
    step_policy(client, ">", "max-deliveries", "1");
    step_consume(client, "q", 1);
    uint64_t before_upgrade = step_send(client, "q", "m");
    step_roll_back(client, step_expect(client, "m"), "no");
    fixture_advance(*state, SECOND);
    upgrade(*state);
    step_policy(client, "short", "ttl", "1m");
    uint64_t failed = step_send(client, "q", "m"), expired = step_send(client, "short", "m");
    step_roll_back(client, step_expect(client, "m"), "no");
    fixture_advance(*state, SECOND);
    step_policy(client, "q", "max-deliveries", "9");
    step_policy(client, "short", "ttl", "1h");
    assert_int_equal(fixture_call(client, "policy.unset", "pattern", ">", NULL), REFUSAL_NONE);
    fixture_advance(*state, MINUTE);
    fixture_fail_over(*state);
    fixture_resume(client);
    assert_why(client, failed, "max-deliveries", "1", false);
    assert_why(client, expired, "ttl", "1m", false);
    assert_why(client, before_upgrade, "max-deliveries", "1", true);
}

static void assert_shown(struct fixture_client *client, const char *queue, const char *key,
                         const char *value, bool noted)
{
    struct report report = {0};
    report_run(&report, client, "policy.show", ARGS("queue", queue));
    assert_setting(buffer_slice(&report.rows), key, value, noted);
    report_release(&report);
}

static void policy_show_gives_the_values_that_apply(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, ">", "ttl", "1h");
    step_policy(client, "pay.>", "dead-letter", "{queue}.failed");
    step_policy(client, "DLQ.own", "ttl", "2h");
    fixture_call(client, "queue.create", "queue", "t", "temporary", "true", NULL);
    assert_shown(client, "q", "ttl", "1h", false);
    assert_shown(client, "q", "dedupe-window", "5m", false);
    assert_shown(client, "DLQ.q", "ttl", "none", true);
    assert_shown(client, "DLQ.own", "ttl", "2h", false);
    assert_shown(client, "pay.card.failed", "max-deliveries", "unlimited", true);
    assert_shown(client, "t", "expiry", "discard", true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(newer_features_are_refused_by_name_until_every_member_has_them),
        FIXTURE_TEST(a_delivery_from_before_the_upgrade_is_held_from_the_upgrade_on),
        FIXTURE_TEST(anything_unknown_in_the_log_stops_the_replica),
        FIXTURE_TEST(the_wording_of_a_refusal_is_no_difference_between_replicas),
        FIXTURE_TEST(why_gives_the_policy_that_decided_at_the_time),
        FIXTURE_TEST(policy_show_gives_the_values_that_apply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
