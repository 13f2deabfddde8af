/* The policy retain, with find, why and replay, and how retained messages give way. */
#include "tests/unit/support/admin_fixture.h"

#include <stdio.h>

static const struct retained *retained_in(const struct admin_fixture *admin, const char *queue)
{
    return &queue_named(admin->fixture, queue)->retained;
}

static uint64_t count_in(const struct admin_fixture *admin, const char *queue)
{
    return retained_in(admin, queue)->totals.count;
}

static void purge(struct admin_fixture *admin, const char *queue)
{
    admin_run(admin, "queue.purge", ARGS("queue", queue));
}

static void retain_many(struct admin_fixture *admin, const char *queue, int64_t count)
{
    step_policy(admin->client, queue, "retain", "1h");
    admin_fill(admin, queue, count);
    purge(admin, queue);
}

static uint64_t replay(struct admin_fixture *admin, const char *const *arguments)
{
    admin_run(admin, "replay", arguments);
    return report_sum(&admin->report, "replayed");
}

static struct slice explain(struct admin_fixture *admin, uint64_t id)
{
    char text[ID_TEXT_SIZE];
    id_format(id, text);
    assert_int_equal(admin_run(admin, "why", ARGS("id", text)), 1);
    return admin_row(admin, 0);
}

static void why_says_how_when_and_by_whom_each_message_ended(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *worker = fixture_connect(admin->fixture, "worker");
    step_policy(admin->client, "q", "retain", "1h");
    step_policy(admin->client, "q", "retry-delay", "0");
    step_policy(admin->client, "q", "dead-letter", "discard");
    uint64_t purged = step_send(admin->client, "q", "purged");
    purge(admin, "q");
    step_consume(worker, "q", 1);
    uint64_t acked = step_send(admin->client, "q", "acked");
    step_roll_back(worker, step_expect(worker, "acked"), "not yet");
    fixture_advance(admin->fixture, SECOND);
    step_ack(worker, step_expect(worker, "acked"));
    uint64_t discarded = step_send(admin->client, "q", "discarded");
    step_reject(worker, step_expect(worker, "discarded"));
    fixture_fail_over(admin->fixture);
    assert_true(fixture_resume(admin->client));
    fixture_empty_cache(admin->fixture);

    struct slice row = explain(admin, acked);
    assert_slice(row_field(row, "state").bytes, "acked");
    assert_slice(row_field(row, "ended_by").bytes, "worker");
    assert_int_equal(row_number(row, "ended_ms"), FIXTURE_START_MS + SECOND);
    assert_slice(row_shown(row).message.body, "acked");
    assert_slice(attempts_last_reason(row_shown(row).envelope.history), "not yet");
    row = explain(admin, purged);
    assert_slice(row_field(row, "state").bytes, "purged");
    assert_slice(row_field(row, "ended_by").bytes, admin->client->name);
    row = explain(admin, discarded);
    assert_slice(row_field(row, "state").bytes, "discarded");
    assert_slice(row_field(row, "ended_cause").bytes, "rejected");
    assert_slice(row_field(row, "ended_by").bytes, "worker");
    assert_int_equal(admin_run(admin, "find", ARGS("reason", "not yet")), 1);
}

static void nothing_is_retained_without_the_policy_or_past_its_time(void **state)
{
    struct admin_fixture *admin = *state;
    admin_fill(admin, "off", 3);
    purge(admin, "off");
    assert_int_equal(count_in(admin, "off"), 0);
    assert_int_equal(fixture_call(admin->client, "replay", "queue", "off", "since", "1h", NULL),
                     REFUSAL_CONFLICT);
    assert_says(admin->client, "retain=");

    retain_many(admin, "q", 200);
    fixture_advance(admin->fixture, 30 * MINUTE);
    retain_many(admin, "q", 100);
    fixture_advance(admin->fixture, 30 * MINUTE);
    assert_int_equal(admin_run(admin, "find", ARGS("pattern", "q")), 300);
    fixture_advance(admin->fixture, 1);
    assert_int_equal(admin_run(admin, "find", ARGS("pattern", "q")), 100);
    fixture_advance(admin->fixture, SECOND);
    assert_int_equal(count_in(admin, "q"), 100);
    step_policy(admin->client, "q", "retain", "none");
    fixture_advance(admin->fixture, SECOND);
    assert_int_equal(count_in(admin, "q") + retained_in(admin, "q")->evicted, 0);

    retain_many(admin, "q", 10);
    admin_run(admin, "queue.delete", ARGS("queue", "q"));
    assert_int_equal(fsm_live_bytes(admin->fixture->fsm), 0);
}

static void replay_takes_its_period_and_filters_and_each_message_once(void **state)
{
    struct admin_fixture *admin = *state;
    retain_many(admin, "q", 2);
    fixture_advance(admin->fixture, 10 * MINUTE);
    retain_many(admin, "q", 6);
    fixture_advance(admin->fixture, 10 * MINUTE);
    assert_int_equal(replay(admin, ARGS("queue", "q", "since", "5m")), 0);
    assert_int_equal(replay(admin, ARGS("queue", "q", "since", "15m", "dry_run", "true")), 6);
    admin_expect(admin, "q", "");
    assert_int_equal(
        replay(admin, ARGS("queue", "q", "since", "15m", "selector", "n > 2", "count", "2")), 2);
    admin_expect(admin, "q", "3 4");
    assert_int_equal(replay(admin, ARGS("queue", "q", "since", "2027-01-15T09:00:00+01:00", "until",
                                        "2027-01-15 08:09:59.999z")),
                     2);
    assert_int_equal(replay(admin, ARGS("queue", "q", "since", "1h")), 4);
    assert_int_equal(replay(admin, ARGS("queue", "q", "since", "1h")), 0);
    admin_expect(admin, "q", "3 4 0 1 0 1 2 5");

    static const char *const bad[] = {
        "", "7", "soon", "2027-01-15T08:00", "2027-02-30T08:00Z", "2099-01-01T00:00Z"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_int_equal(fixture_call(admin->client, "replay", "queue", "q", "since", bad[i], NULL),
                         REFUSAL_INVALID);
    assert_int_equal(fixture_call(admin->client, "replay", "queue", "q", NULL), REFUSAL_INVALID);
}

static void a_replay_in_steps_outlives_its_leader_and_leaves_later_ends_alone(void **state)
{
    struct admin_fixture *admin = *state;
    struct report report = {0};
    const char *const *all = ARGS("queue", "q", "since", "1h");
    admin->fixture->unmirrored = true;
    retain_many(admin, "q", 5000);
    assert_int_equal(admin_run(admin, "find", ARGS("selector", "n = 4999 OR n = 7")), 2);
    assert_true(admin->report.steps > 1);
    explain(admin, row_shown(admin_row(admin, 1)).envelope.id);

    assert_true(report_step(&report, admin->client, "replay", all));
    uint64_t first = depth_of(admin->fixture, "q");
    purge(admin, "q");
    fixture_fail_over(admin->fixture);
    assert_true(fixture_resume(admin->client));
    fixture_empty_cache(admin->fixture);
    while (report_step(&report, admin->client, "replay", all))
        assert_true(depth_of(admin->fixture, "q") <= 5000 - first);
    assert_int_equal(report_sum(&report, "replayed"), 5000);
    assert_int_equal(count_in(admin, "q"), first);
    report_release(&report);
}

static void retained_messages_are_outside_the_limits_but_a_replay_keeps_them(void **state)
{
    struct admin_fixture *admin = *state;
    admin->fixture->unmirrored = true;
    retain_many(admin, "q", 3000);
    step_policy(admin->client, "q", "max-length", "2500");
    step_send(admin->client, "q", "fits");
    assert_int_equal(replay(admin, ARGS("queue", "q", "since", "1h", "dry_run", "true")), 2499);
    assert_int_equal(replay(admin, ARGS("queue", "q", "since", "1h")), 2499);
    assert_int_equal(report_sum(&admin->report, "stayed"), 501);
    assert_int_equal(count_in(admin, "q"), 501);
}

static void a_purge_is_undone_with_its_delays_and_dead_letters(void **state)
{
    struct admin_fixture *admin = *state;
    struct message later = message_with("later");
    later.delay_ms = 10 * MINUTE;
    step_policy(admin->client, ">", "retain", "1h");
    step_send_message(admin->client, "slow", later);
    step_send(admin->client, "q", "dead");
    admin_reject_all(admin, "q", "bad");
    purge(admin, "slow");
    purge(admin, "DLQ.q");

    assert_int_equal(replay(admin, ARGS("queue", "DLQ.q", "since", "1m", "reason", "bad")), 1);
    admin_run(admin, "redrive", ARGS("queue", "DLQ.q"));
    admin_expect(admin, "q", "dead");
    assert_int_equal(replay(admin, ARGS("queue", "slow", "since", "1m")), 1);
    step_consume(admin->client, "slow", 1);
    fixture_advance(admin->fixture, 10 * MINUTE - 1);
    assert_null(fixture_take(admin->client));
    fixture_advance(admin->fixture, 1);
    step_expect(admin->client, "later");
}

static void a_snapshot_keeps_what_was_retained_when_it_began(void **state)
{
    struct admin_fixture *admin = *state;
    struct buffer chunks = {0}, live = {0};
    retain_many(admin, "q", 200);
    struct fsm_frozen *frozen = fsm_freeze(admin->fixture->fsm);
    retain_many(admin, "q", 10);
    replay(admin, ARGS("queue", "q", "since", "1h", "count", "5"));
    fixture_dump(frozen, 1, &chunks, &live);
    assert_int_equal(live.size, 200 * sizeof(uint64_t));
    buffer_release(&chunks);
    buffer_release(&live);
}

static void the_oldest_of_all_queues_give_way_as_disk_and_memory_run_low(void **state)
{
    struct admin_fixture *admin = *state;
    struct fsm_fixture *fixture = admin->fixture;
    fixture->room = (struct log_room){3000000, 1 << 30, .reserve_bytes = 1000000};
    for (size_t i = 0; i < 4; i++) {
        retain_many(admin, i % 2 ? "a" : "b", 100);
        fixture_advance(fixture, SECOND);
    }
    uint64_t hundred_bytes = fsm_live_bytes(fixture->fsm) / 4;
    fixture->room.free_bytes = 2000000;
    fixture_run(fixture);
    assert_int_equal(count_in(admin, "a") + count_in(admin, "b"), 400);
    fixture->room.free_bytes -= hundred_bytes * 3 / 4;
    fixture_run(fixture);
    assert_int_equal(retained_in(admin, "b")->evicted, 100);
    assert_in_range(retained_in(admin, "a")->evicted, 45, 55);

    fixture->room.memory_excess = 1;
    fixture_turn(fixture);
    fixture->room.memory_excess = 0;
    fixture_run(fixture);
    assert_int_equal(retained_in(admin, "a")->evicted, 100);
    assert_int_equal(count_in(admin, "a") + count_in(admin, "b"), 200);
}

static enum plan plan_send(struct admin_fixture *admin)
{
    struct fixture_client *client = admin->client;
    struct buffer operation = {0};
    struct message message = message_with("new");
    put_bytes(&operation, slice_of("q"));
    message_put(&operation, &message);
    struct request request = {.type = FRAME_SEND,
                              .number = client->next_number,
                              .oldest_unanswered = client->next_number,
                              .operation = buffer_slice(&operation)};
    enum plan plan = planner_request(admin->fixture->planner, &client->caller, &request);
    client->next_number += plan == PLAN_DONE;
    buffer_release(&operation);
    fixture_run(admin->fixture);
    return plan;
}

static void a_send_waits_for_evictions_and_is_refused_only_when_all_has_gone(void **state)
{
    struct admin_fixture *admin = *state;
    admin->fixture->room = (struct log_room){1 << 30, 1 << 30, .reserve_bytes = 1 << 20};
    retain_many(admin, "q", 320);
    admin->fixture->short_of_disk = 2;
    assert_int_equal(plan_send(admin), PLAN_WAIT);
    assert_in_range(retained_in(admin, "q")->evicted, 15, 25);
    admin->fixture->short_of_disk = 0;
    assert_int_equal(plan_send(admin), PLAN_DONE);
    assert_int_equal(admin->client->refusal, REFUSAL_NONE);

    admin->fixture->short_of_disk = 2;
    for (size_t seconds = 0; plan_send(admin) == PLAN_WAIT; seconds++) {
        assert_true(seconds < 8);
        fixture_advance(admin->fixture, SECOND);
    }
    assert_int_equal(admin->client->refusal, REFUSAL_DISK_FULL);
    assert_int_equal(retained_in(admin, "q")->evicted, 320);
}

static void all_of_it_is_refused_by_name_before_the_upgrade(void **state)
{
    (void)state;
    struct fsm_fixture *fixture = fixture_new_at(VERSION_1_0);
    struct fixture_client *client = fixture_connect(fixture, "operator");
    step_send(client, "q", "a");
    fixture_call(client, "policy.set", "pattern", "q", "retain", "1h", NULL);
    assert_says(client, "retain needs every node");
    fixture_call(client, "replay", "queue", "q", "since", "1h", NULL);
    assert_says(client, "replay needs every node");
    fixture_call(client, "find", NULL);
    assert_says(client, "find needs every node");
    fixture_free(fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ADMIN_TEST(why_says_how_when_and_by_whom_each_message_ended),
        ADMIN_TEST(nothing_is_retained_without_the_policy_or_past_its_time),
        ADMIN_TEST(replay_takes_its_period_and_filters_and_each_message_once),
        ADMIN_TEST(a_replay_in_steps_outlives_its_leader_and_leaves_later_ends_alone),
        ADMIN_TEST(retained_messages_are_outside_the_limits_but_a_replay_keeps_them),
        ADMIN_TEST(a_purge_is_undone_with_its_delays_and_dead_letters),
        ADMIN_TEST(a_snapshot_keeps_what_was_retained_when_it_began),
        ADMIN_TEST(the_oldest_of_all_queues_give_way_as_disk_and_memory_run_low),
        ADMIN_TEST(a_send_waits_for_evictions_and_is_refused_only_when_all_has_gone),
        cmocka_unit_test(all_of_it_is_refused_by_name_before_the_upgrade),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
