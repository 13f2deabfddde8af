/* The verbs that search queues: peek, why, reasons, purge and redrive. */
#include "tests/unit/support/admin_fixture.h"

#include <stdio.h>

static void send_ranked(struct admin_fixture *admin, const char *body, uint8_t priority,
                        const char *group)
{
    struct message message = message_with_header(body, HEADER_GROUP, group);
    message.priority = priority;
    step_send_message(admin->client, "q", message);
}

static void assert_redrive(struct admin_fixture *admin, const char *const *arguments,
                           uint64_t redriven, uint64_t stayed)
{
    admin_run(admin, "redrive", arguments);
    assert_int_equal(report_sum(&admin->report, "redriven"), redriven);
    assert_int_equal(report_sum(&admin->report, "stayed"), stayed);
}

static void peek_shows_delivery_order_and_who_holds_what_until_when(void **state)
{
    struct admin_fixture *admin = *state;
    struct message later = message_with("later");
    later.delay_ms = HOUR;
    step_send_message(admin->client, "q", later);
    send_ranked(admin, "low", 0, NULL);
    send_ranked(admin, "high", 9, NULL);
    step_consume(fixture_connect(admin->fixture, "billing"), "q", 1);
    size_t entries = fixture_entry_count(admin->fixture);
    admin_expect(admin, "q", "high later low");
    assert_slice(field_string(admin_row(admin, 0), "state"), "held");
    assert_slice(field_string(admin_row(admin, 0), "holder"), "billing");
    assert_int_equal(row_number(admin_row(admin, 0), "until_ms"), FIXTURE_START_MS + 5 * MINUTE);
    assert_slice(field_string(admin_row(admin, 1), "state"), "delayed");
    assert_int_equal(row_number(admin_row(admin, 1), "until_ms"), FIXTURE_START_MS + HOUR);
    assert_slice(field_string(admin_row(admin, 2), "state"), "ready");
    assert_int_equal(fixture_entry_count(admin->fixture), entries);
}

static void peek_finds_a_match_however_deep_and_cold_and_its_limit_spans_steps(void **state)
{
    struct admin_fixture *admin = *state;
    admin->fixture->unmirrored = true;
    admin_fill(admin, "q", 10000);
    assert_int_equal(admin_run(admin, "peek", ARGS("queue", "q", "selector", "n = 9999")), 1);
    assert_true(admin->report.steps > 2);
    fixture_empty_cache(admin->fixture);
    assert_int_equal(
        admin_run(admin, "peek",
                  ARGS("queue", "q", "selector", "n - n / 1000 * 1000 = 7", "limit", "6")),
        6);
    assert_slice(row_shown(admin_row(admin, 5)).message.body, "5007");
}

static void a_search_ends_with_what_was_there_and_not_in_a_new_queue(void **state)
{
    struct admin_fixture *admin = *state;
    struct report report = {0};
    admin_fill(admin, "q", 200);
    fixture_empty_cache(admin->fixture);
    assert_true(report_step(&report, admin->client, "peek", ARGS("queue", "q")));
    put_u8(&report.cursor, 0);
    char cursor[128];
    snprintf(cursor, sizeof cursor, "%s", (const char *)report.cursor.data);
    report.cursor.size--;
    send_ranked(admin, "late", 4, NULL);
    send_ranked(admin, "late", 0, NULL);
    while (report_step(&report, admin->client, "peek", ARGS("queue", "q")))
        continue;
    assert_int_equal(report.count, 200);
    report_release(&report);

    admin_run(admin, "queue.delete", ARGS("queue", "q"));
    step_send(admin->client, "q", "new");
    assert_int_equal(fixture_call(admin->client, "queue.purge", "queue", "q", "selector", "TRUE",
                                  "cursor", cursor, NULL),
                     REFUSAL_CONFLICT);
}

static void why_finds_every_copy_and_the_policy_that_decided(void **state)
{
    struct admin_fixture *admin = *state;
    char id[ID_TEXT_SIZE];
    step_policy(admin->client, "b.>", "max-deliveries", "1");
    step_subscribe(admin->client, "t", "a", NULL);
    step_subscribe(admin->client, "t", "b", NULL);
    id_format(step_publish(admin->client, "t", message_with("event")).id, id);
    step_consume(admin->client, "b", 1);
    step_roll_back(admin->client, fixture_take(admin->client), "timed out");
    fixture_empty_cache(admin->fixture);

    assert_int_equal(admin_run(admin, "why", ARGS("id", id)), 2);
    struct shown dead = row_shown(admin_row(admin, 0));
    assert_slice(dead.queue, "DLQ.b");
    assert_slice(dead.topic, "t");
    assert_slice(dead.envelope.dead_origin, "b");
    struct reader settings = reader_of(row_field(admin_row(admin, 0), "policy").bytes);
    struct slice first = get_bytes(&settings);
    assert_slice(field_string(first, "key"), "max-deliveries");
    assert_slice(field_string(first, "value"), "1");
    assert_slice(field_string(first, "pattern"), "b.>");
    assert_slice(row_shown(admin_row(admin, 1)).queue, "a");

    admin_run(admin, "queue.purge", ARGS("queue", "a", "id", id));
    admin_run(admin, "queue.purge", ARGS("queue", "DLQ.b"));
    assert_int_equal(admin_run(admin, "why", ARGS("id", id)), 0);
}

static void reasons_groups_dead_letters_and_each_group_can_be_picked(void **state)
{
    struct admin_fixture *admin = *state;
    admin_fill(admin, "q", 3);
    admin_reject_all(admin, "q", "bad card");
    admin_fill(admin, "q", 2);
    admin_reject_all(admin, "q", NULL);
    step_send(admin->client, "DLQ.q", "alive");
    assert_int_equal(admin_run(admin, "reasons", ARGS("queue", "DLQ.q")), 2);
    assert_slice(field_string(admin_row(admin, 0), "origin"), "q");
    assert_slice(field_string(admin_row(admin, 0), "reason"), "bad card");
    assert_int_equal(row_number(admin_row(admin, 0), "count"), 3);
    assert_slice(field_string(admin_row(admin, 1), "reason"), "rejected");
    assert_int_equal(admin_run(admin, "peek", ARGS("queue", "DLQ.q", "reason", "rejected")), 2);
    assert_redrive(admin, ARGS("queue", "DLQ.q", "reason", "bad card", "selector", "n > 0"), 2, 0);
    admin_expect(admin, "q", "1 2");
    admin_expect(admin, "DLQ.q", "0 0 1 alive");
}

static void a_filtered_purge_spares_the_rest_and_what_is_held(void **state)
{
    struct admin_fixture *admin = *state;
    admin->fixture->unmirrored = true;
    admin_fill(admin, "q", 5000);
    step_consume(admin->client, "q", 1);
    fixture_empty_cache(admin->fixture);
    admin_run(admin, "queue.purge", ARGS("queue", "q", "selector", "n NOT BETWEEN 2500 AND 2501"));
    assert_int_equal(report_sum(&admin->report, "purged"), 4997);
    admin_expect(admin, "q", "0 2500 2501");
}

static void a_purge_sees_what_its_own_client_has_just_sent(void **state)
{
    struct admin_fixture *admin = *state;
    step_submit(admin->client, FRAME_SEND, "q", message_with("a"));
    admin_run(admin, "queue.purge", ARGS("queue", "q", "selector", "TRUE"));
    assert_int_equal(report_sum(&admin->report, "purged"), 1);
}

static void a_redrive_gives_a_fresh_count_and_life_and_keeps_id_and_history(void **state)
{
    struct admin_fixture *admin = *state;
    struct message message = message_with_header("a", HEADER_DEDUPE_ID, "k");
    message.has_ttl = true;
    message.ttl_ms = MINUTE;
    uint64_t id = step_send_message(admin->client, "q", message).id;
    admin_reject_all(admin, "q", "no");
    fixture_advance(admin->fixture, HOUR);
    fixture_empty_cache(admin->fixture);
    assert_redrive(admin, ARGS("queue", "DLQ.q"), 1, 0);
    assert_string_equal(admin->fixture->event.text, "redrive queue=DLQ.q");
    step_consume(admin->client, "q", 1);
    const struct fixture_delivery *again = step_expect(admin->client, "a");
    struct attempt attempts[LIMIT_HISTORY];
    assert_int_equal(again->envelope.id, id);
    assert_int_equal(again->envelope.deliveries, 1);
    assert_int_equal(again->envelope.dead_cause, DEAD_NOT);
    assert_int_equal(again->envelope.expires_ms, admin->fixture->now_ms + MINUTE);
    assert_int_equal(history_of(again, attempts), 1);
}

static void a_redrive_keeps_the_order_of_a_group_across_priorities(void **state)
{
    struct admin_fixture *admin = *state;
    send_ranked(admin, "first", 1, "g");
    send_ranked(admin, "second", 8, "g");
    admin_reject_all(admin, "q", NULL);
    assert_redrive(admin, ARGS("queue", "DLQ.q"), 2, 0);
    step_consume(admin->client, "q", 2);
    step_expect(admin->client, "first");
}

static void a_paced_redrive_leaves_what_dies_again_and_rides_out_a_failover(void **state)
{
    struct admin_fixture *admin = *state;
    struct report report = {0};
    admin_fill(admin, "q", 10);
    admin_reject_all(admin, "q", NULL);
    while (report_step(&report, admin->client, "redrive", ARGS("queue", "DLQ.q", "limit", "3"))) {
        admin_reject_all(admin, "q", NULL);
        fixture_fail_over(admin->fixture);
        assert_true(fixture_resume(admin->client));
    }
    assert_int_equal(report.steps, 4);
    assert_int_equal(report_sum(&report, "redriven"), 10);
    report_release(&report);
    admin_expect(admin, "q", "9");
}

static void letters_stay_if_their_origin_is_full_or_missing_as_a_dry_run_foretells(void **state)
{
    struct admin_fixture *admin = *state;
    step_policy(admin->client, ">", "dead-letter", "dead");
    admin_fill(admin, "full", 3);
    admin_reject_all(admin, "full", NULL);
    admin_fill(admin, "gone", 1);
    admin_reject_all(admin, "gone", NULL);
    step_policy(admin->client, "full", "max-length", "2");
    admin_run(admin, "queue.delete", ARGS("queue", "gone"));

    assert_redrive(admin, ARGS("queue", "dead", "dry_run", "true"), 2, 2);
    assert_redrive(admin, ARGS("queue", "dead", "dry_run", "true", "to", "other"), 4, 0);
    assert_int_equal(admin_run(admin, "queue.list", NULL), 2);
    assert_redrive(admin, ARGS("queue", "dead"), 2, 2);
    assert_redrive(admin, ARGS("queue", "dead", "to", "other"), 2, 0);
    admin_expect(admin, "other", "2 0");
    step_policy(admin->client, ">", "auto-create", "false");
    assert_int_equal(fixture_call(admin->client, "redrive", "queue", "dead", "to", "typo", NULL),
                     REFUSAL_NOT_FOUND);
}

static void two_redrives_at_once_move_each_letter_once(void **state)
{
    struct admin_fixture *admin = *state;
    admin_fill(admin, "q", 3);
    admin_reject_all(admin, "q", NULL);
    struct buffer fields = {0}, operation = {0};
    field_put_string(&fields, "queue", slice_of("DLQ.q"));
    call_put(&operation, &(struct call){slice_of("redrive"), buffer_slice(&fields)});
    fixture_submit(fixture_connect(admin->fixture, "rival"), FRAME_ADMIN, &operation);
    buffer_release(&fields);
    assert_redrive(admin, ARGS("queue", "DLQ.q"), 0, 0);
    admin_expect(admin, "q", "0 1 2");
}

static void a_parked_message_is_visible_and_a_redrive_revives_it(void **state)
{
    struct admin_fixture *admin = *state;
    step_policy(admin->client, "q", "dead-letter", "q");
    step_policy(admin->client, "q", "max-length", "1");
    admin_fill(admin, "q", 1);
    admin_reject_all(admin, "q", NULL);
    admin_expect(admin, "q", "0");
    assert_slice(field_string(admin_row(admin, 0), "state"), "parked");
    assert_redrive(admin, ARGS("queue", "q"), 1, 0);
    admin_expect(admin, "q", "0");
    assert_slice(field_string(admin_row(admin, 0), "state"), "ready");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ADMIN_TEST(peek_shows_delivery_order_and_who_holds_what_until_when),
        ADMIN_TEST(peek_finds_a_match_however_deep_and_cold_and_its_limit_spans_steps),
        ADMIN_TEST(a_search_ends_with_what_was_there_and_not_in_a_new_queue),
        ADMIN_TEST(why_finds_every_copy_and_the_policy_that_decided),
        ADMIN_TEST(reasons_groups_dead_letters_and_each_group_can_be_picked),
        ADMIN_TEST(a_filtered_purge_spares_the_rest_and_what_is_held),
        ADMIN_TEST(a_purge_sees_what_its_own_client_has_just_sent),
        ADMIN_TEST(a_redrive_gives_a_fresh_count_and_life_and_keeps_id_and_history),
        ADMIN_TEST(a_redrive_keeps_the_order_of_a_group_across_priorities),
        ADMIN_TEST(a_paced_redrive_leaves_what_dies_again_and_rides_out_a_failover),
        ADMIN_TEST(letters_stay_if_their_origin_is_full_or_missing_as_a_dry_run_foretells),
        ADMIN_TEST(two_redrives_at_once_move_each_letter_once),
        ADMIN_TEST(a_parked_message_is_visible_and_a_redrive_revives_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
