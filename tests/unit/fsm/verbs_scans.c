/* The verbs that search queues: peek, why, reasons, purge and redrive. */
#include "tests/unit/support/admin_fixture.h"

#include <stdio.h>

static void send_ranked(struct desk *desk, const char *body, uint8_t priority, const char *group)
{
    struct message message = message_with_header(body, HEADER_GROUP, group);
    message.priority = priority;
    step_send_message(desk->client, "q", message);
}

static void assert_redrive(struct desk *desk, const char *const *arguments, uint64_t redriven,
                           uint64_t stayed)
{
    desk_run(desk, "redrive", arguments);
    assert_int_equal(report_sum(&desk->report, "redriven"), redriven);
    assert_int_equal(report_sum(&desk->report, "stayed"), stayed);
}

static void peek_shows_delivery_order_and_who_holds_what_until_when(void **state)
{
    struct desk *desk = *state;
    struct message later = message_with("later");
    later.delay_ms = HOUR;
    step_send_message(desk->client, "q", later);
    send_ranked(desk, "low", 0, NULL);
    send_ranked(desk, "high", 9, NULL);
    step_consume(rig_connect(desk->rig, "billing"), "q", 1);
    size_t entries = rig_entry_count(desk->rig);
    desk_expect(desk, "q", "high later low");
    assert_slice(field_string(desk_row(desk, 0), "state"), "held");
    assert_slice(field_string(desk_row(desk, 0), "holder"), "billing");
    assert_int_equal(row_number(desk_row(desk, 0), "until_ms"), RIG_START_MS + 5 * MINUTE);
    assert_slice(field_string(desk_row(desk, 1), "state"), "delayed");
    assert_int_equal(row_number(desk_row(desk, 1), "until_ms"), RIG_START_MS + HOUR);
    assert_slice(field_string(desk_row(desk, 2), "state"), "ready");
    assert_int_equal(rig_entry_count(desk->rig), entries);
}

static void peek_finds_a_match_however_deep_and_cold_and_its_limit_spans_steps(void **state)
{
    struct desk *desk = *state;
    desk->rig->unmirrored = true;
    desk_fill(desk, "q", 10000);
    assert_int_equal(desk_run(desk, "peek", ARGS("queue", "q", "selector", "n = 9999")), 1);
    assert_true(desk->report.steps > 2);
    rig_chill(desk->rig);
    assert_int_equal(
        desk_run(desk, "peek",
                 ARGS("queue", "q", "selector", "n - n / 1000 * 1000 = 7", "limit", "6")),
        6);
    assert_slice(row_shown(desk_row(desk, 5)).message.body, "5007");
}

static void a_search_ends_with_what_was_there_and_not_in_a_new_queue(void **state)
{
    struct desk *desk = *state;
    struct report report = {0};
    desk_fill(desk, "q", 200);
    rig_chill(desk->rig);
    assert_true(report_step(&report, desk->client, "peek", ARGS("queue", "q")));
    put_u8(&report.cursor, 0);
    char cursor[128];
    snprintf(cursor, sizeof cursor, "%s", (const char *)report.cursor.data);
    report.cursor.size--;
    send_ranked(desk, "late", 4, NULL);
    send_ranked(desk, "late", 0, NULL);
    while (report_step(&report, desk->client, "peek", ARGS("queue", "q")))
        continue;
    assert_int_equal(report.count, 200);
    report_release(&report);

    desk_run(desk, "queue.delete", ARGS("queue", "q"));
    step_send(desk->client, "q", "new");
    assert_int_equal(rig_call(desk->client, "queue.purge", "queue", "q", "selector", "TRUE",
                              "cursor", cursor, NULL),
                     REFUSAL_CONFLICT);
}

static void why_finds_every_copy_and_the_policy_that_decided(void **state)
{
    struct desk *desk = *state;
    char id[ID_TEXT_SIZE];
    step_policy(desk->client, "b.>", "max-deliveries", "1");
    step_subscribe(desk->client, "t", "a", NULL);
    step_subscribe(desk->client, "t", "b", NULL);
    id_format(step_publish(desk->client, "t", message_with("event")).id, id);
    step_consume(desk->client, "b", 1);
    step_roll_back(desk->client, rig_take(desk->client), "timed out");
    rig_chill(desk->rig);

    assert_int_equal(desk_run(desk, "why", ARGS("id", id)), 2);
    struct shown dead = row_shown(desk_row(desk, 0));
    assert_slice(dead.queue, "DLQ.b");
    assert_slice(dead.topic, "t");
    assert_slice(dead.envelope.dead_origin, "b");
    struct reader settings = reader_of(row_field(desk_row(desk, 0), "policy").bytes);
    struct slice first = get_bytes(&settings);
    assert_slice(field_string(first, "key"), "max-deliveries");
    assert_slice(field_string(first, "value"), "1");
    assert_slice(field_string(first, "pattern"), "b.>");
    assert_slice(row_shown(desk_row(desk, 1)).queue, "a");

    desk_run(desk, "queue.purge", ARGS("queue", "a", "id", id));
    desk_run(desk, "queue.purge", ARGS("queue", "DLQ.b"));
    assert_int_equal(desk_run(desk, "why", ARGS("id", id)), 0);
}

static void reasons_groups_dead_letters_and_each_group_can_be_picked(void **state)
{
    struct desk *desk = *state;
    desk_fill(desk, "q", 3);
    desk_reject_all(desk, "q", "bad card");
    desk_fill(desk, "q", 2);
    desk_reject_all(desk, "q", NULL);
    step_send(desk->client, "DLQ.q", "alive");
    assert_int_equal(desk_run(desk, "reasons", ARGS("queue", "DLQ.q")), 2);
    assert_slice(field_string(desk_row(desk, 0), "origin"), "q");
    assert_slice(field_string(desk_row(desk, 0), "reason"), "bad card");
    assert_int_equal(row_number(desk_row(desk, 0), "count"), 3);
    assert_slice(field_string(desk_row(desk, 1), "reason"), "rejected");
    assert_int_equal(desk_run(desk, "peek", ARGS("queue", "DLQ.q", "reason", "rejected")), 2);
    assert_redrive(desk, ARGS("queue", "DLQ.q", "reason", "bad card", "selector", "n > 0"), 2, 0);
    desk_expect(desk, "q", "1 2");
    desk_expect(desk, "DLQ.q", "0 0 1 alive");
}

static void a_filtered_purge_spares_the_rest_and_what_is_held(void **state)
{
    struct desk *desk = *state;
    desk->rig->unmirrored = true;
    desk_fill(desk, "q", 5000);
    step_consume(desk->client, "q", 1);
    rig_chill(desk->rig);
    desk_run(desk, "queue.purge", ARGS("queue", "q", "selector", "n NOT BETWEEN 2500 AND 2501"));
    assert_int_equal(report_sum(&desk->report, "purged"), 4997);
    desk_expect(desk, "q", "0 2500 2501");
}

static void a_purge_sees_what_its_own_client_has_just_sent(void **state)
{
    struct desk *desk = *state;
    step_submit(desk->client, FRAME_SEND, "q", message_with("a"));
    desk_run(desk, "queue.purge", ARGS("queue", "q", "selector", "TRUE"));
    assert_int_equal(report_sum(&desk->report, "purged"), 1);
}

static void a_redrive_gives_a_fresh_count_and_life_and_keeps_id_and_history(void **state)
{
    struct desk *desk = *state;
    struct message message = message_with_header("a", HEADER_DEDUPE_ID, "k");
    message.has_ttl = true;
    message.ttl_ms = MINUTE;
    uint64_t id = step_send_message(desk->client, "q", message).id;
    desk_reject_all(desk, "q", "no");
    rig_advance(desk->rig, HOUR);
    rig_chill(desk->rig);
    assert_redrive(desk, ARGS("queue", "DLQ.q"), 1, 0);
    assert_string_equal(desk->rig->event.text, "redrive queue=DLQ.q");
    step_consume(desk->client, "q", 1);
    const struct rig_delivery *again = step_expect(desk->client, "a");
    struct attempt attempts[LIMIT_HISTORY];
    assert_int_equal(again->envelope.id, id);
    assert_int_equal(again->envelope.deliveries, 1);
    assert_int_equal(again->envelope.dead_cause, DEAD_NOT);
    assert_int_equal(again->envelope.expires_ms, desk->rig->now_ms + MINUTE);
    assert_int_equal(history_of(again, attempts), 1);
}

static void a_redrive_keeps_the_order_of_a_group_across_priorities(void **state)
{
    struct desk *desk = *state;
    send_ranked(desk, "first", 1, "g");
    send_ranked(desk, "second", 8, "g");
    desk_reject_all(desk, "q", NULL);
    assert_redrive(desk, ARGS("queue", "DLQ.q"), 2, 0);
    step_consume(desk->client, "q", 2);
    step_expect(desk->client, "first");
}

static void a_paced_redrive_leaves_what_dies_again_and_rides_out_a_failover(void **state)
{
    struct desk *desk = *state;
    struct report report = {0};
    desk_fill(desk, "q", 10);
    desk_reject_all(desk, "q", NULL);
    while (report_step(&report, desk->client, "redrive", ARGS("queue", "DLQ.q", "limit", "3"))) {
        desk_reject_all(desk, "q", NULL);
        rig_fail_over(desk->rig);
        assert_true(rig_resume(desk->client));
    }
    assert_int_equal(report.steps, 4);
    assert_int_equal(report_sum(&report, "redriven"), 10);
    report_release(&report);
    desk_expect(desk, "q", "9");
}

static void letters_stay_if_their_origin_is_full_or_missing_as_a_dry_run_foretells(void **state)
{
    struct desk *desk = *state;
    step_policy(desk->client, ">", "dead-letter", "dead");
    desk_fill(desk, "full", 3);
    desk_reject_all(desk, "full", NULL);
    desk_fill(desk, "gone", 1);
    desk_reject_all(desk, "gone", NULL);
    step_policy(desk->client, "full", "max-length", "2");
    desk_run(desk, "queue.delete", ARGS("queue", "gone"));

    assert_redrive(desk, ARGS("queue", "dead", "dry_run", "true"), 2, 2);
    assert_redrive(desk, ARGS("queue", "dead", "dry_run", "true", "to", "other"), 4, 0);
    assert_int_equal(desk_run(desk, "queue.list", NULL), 2);
    assert_redrive(desk, ARGS("queue", "dead"), 2, 2);
    assert_redrive(desk, ARGS("queue", "dead", "to", "other"), 2, 0);
    desk_expect(desk, "other", "2 0");
    step_policy(desk->client, ">", "auto-create", "false");
    assert_int_equal(rig_call(desk->client, "redrive", "queue", "dead", "to", "typo", NULL),
                     REFUSAL_NOT_FOUND);
}

static void two_redrives_at_once_move_each_letter_once(void **state)
{
    struct desk *desk = *state;
    desk_fill(desk, "q", 3);
    desk_reject_all(desk, "q", NULL);
    struct buffer fields = {0}, operation = {0};
    field_put_string(&fields, "queue", slice_of("DLQ.q"));
    call_put(&operation, &(struct call){slice_of("redrive"), buffer_slice(&fields)});
    rig_submit(rig_connect(desk->rig, "rival"), FRAME_ADMIN, &operation);
    buffer_release(&fields);
    assert_redrive(desk, ARGS("queue", "DLQ.q"), 0, 0);
    desk_expect(desk, "q", "0 1 2");
}

static void a_parked_message_is_visible_and_a_redrive_revives_it(void **state)
{
    struct desk *desk = *state;
    step_policy(desk->client, "q", "dead-letter", "q");
    step_policy(desk->client, "q", "max-length", "1");
    desk_fill(desk, "q", 1);
    desk_reject_all(desk, "q", NULL);
    desk_expect(desk, "q", "0");
    assert_slice(field_string(desk_row(desk, 0), "state"), "parked");
    assert_redrive(desk, ARGS("queue", "q"), 1, 0);
    desk_expect(desk, "q", "0");
    assert_slice(field_string(desk_row(desk, 0), "state"), "ready");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DESK_TEST(peek_shows_delivery_order_and_who_holds_what_until_when),
        DESK_TEST(peek_finds_a_match_however_deep_and_cold_and_its_limit_spans_steps),
        DESK_TEST(a_search_ends_with_what_was_there_and_not_in_a_new_queue),
        DESK_TEST(why_finds_every_copy_and_the_policy_that_decided),
        DESK_TEST(reasons_groups_dead_letters_and_each_group_can_be_picked),
        DESK_TEST(a_filtered_purge_spares_the_rest_and_what_is_held),
        DESK_TEST(a_purge_sees_what_its_own_client_has_just_sent),
        DESK_TEST(a_redrive_gives_a_fresh_count_and_life_and_keeps_id_and_history),
        DESK_TEST(a_redrive_keeps_the_order_of_a_group_across_priorities),
        DESK_TEST(a_paced_redrive_leaves_what_dies_again_and_rides_out_a_failover),
        DESK_TEST(letters_stay_if_their_origin_is_full_or_missing_as_a_dry_run_foretells),
        DESK_TEST(two_redrives_at_once_move_each_letter_once),
        DESK_TEST(a_parked_message_is_visible_and_a_redrive_revives_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
