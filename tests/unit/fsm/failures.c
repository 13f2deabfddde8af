/* Attempts, bystanders, dead letters and expiry. */
#include "tests/unit/support/steps.h"

#include <stdio.h>

static struct fixture_client *connect_with_limit(struct fsm_fixture *fixture, const char *limit)
{
    struct fixture_client *client = fixture_connect(fixture, "app");
    step_policy(client, ">", "max-deliveries", limit);
    step_policy(client, ">", "retry-delay", "0");
    return client;
}

static const struct fixture_delivery *dead_letter_in(struct fsm_fixture *fixture, const char *queue,
                                                     const char *body)
{
    struct fixture_client *reader = fixture_connect(fixture, "reader");
    step_consume(reader, queue, 1);
    return step_expect(reader, body);
}

static void send_with_ttl(struct fixture_client *client, const char *body, uint64_t ttl_ms)
{
    struct message message = message_with(body);
    message.has_ttl = true;
    message.ttl_ms = ttl_ms;
    step_send_message(client, "q", message);
}

static void reject_one(struct fixture_client *client, const char *queue)
{
    uint64_t consumer = step_consume_with(client, (struct consume){.queue = slice_of(queue),
                                                                   .flags = CONSUME_LIMITED,
                                                                   .prefetch = 1,
                                                                   .credit = 1});
    step_reject(client, step_expect(client, "m"));
    step_consumer(client, FRAME_CANCEL, consumer, 0);
}

static void three_killed_consumers_use_up_three_deliveries(void **state)
{
    uint64_t id = step_send(connect_with_limit(*state, "3"), "q", "m");
    for (int i = 0; i < 3; i++) {
        struct fixture_client *victim = fixture_connect(*state, "victim");
        step_consume(victim, "q", 10);
        step_expect(victim, "m");
        step_kill(victim);
    }
    const struct fixture_delivery *dead = dead_letter_in(*state, "DLQ.q", "m");
    struct attempt attempts[LIMIT_HISTORY];
    assert_int_equal(history_of(dead, attempts), 3);
    assert_int_equal(attempts[2].outcome, OUTCOME_CONSUMER_LOST);
    assert_slice(attempts[2].consumer, "victim");
    assert_int_equal(dead->envelope.id, id);
    assert_int_equal(dead->envelope.dead_cause, DEAD_MAX_DELIVERIES);
    assert_slice(dead->envelope.dead_origin, "q");
    assert_int_equal(depth_of(*state, "q"), 0);
}

static void crash_on_poison(struct fsm_fixture *fixture, const char *limit)
{
    struct fixture_client *sender = connect_with_limit(fixture, limit);
    step_send(sender, "q", "poison");
    for (int i = 0; i < 9; i++)
        step_send(sender, "q", "good");
    for (int run = 0; run < 10; run++) {
        struct fixture_client *worker = fixture_connect(fixture, "worker");
        step_consume(worker, "q", 10);
        const struct fixture_delivery *delivery;
        while ((delivery = fixture_take(worker)) != NULL &&
               slice_is(delivery->message.body, "good"))
            step_ack(worker, delivery);
        step_kill(worker);
    }
    assert_int_equal(queue_named(fixture, "q")->counters[COUNTER_ACKED], 9);
    assert_int_equal(depth_of(fixture, "DLQ.q"), 1);
    dead_letter_in(fixture, "DLQ.q", "poison");
}

static void only_the_poison_in_a_prefetch_dies(void **state)
{
    crash_on_poison(*state, "3");
}

static void bystanders_get_one_delivery_beyond_the_limit(void **state)
{
    crash_on_poison(*state, "1");
}

/* Returns whether the transaction held anything. */
static bool transact_unless_bad(struct fixture_client *client)
{
    const struct fixture_delivery *held[3];
    struct buffer acks = {0};
    size_t count = 0;
    bool bad = false;
    for (; count < 3 && (held[count] = fixture_take(client)) != NULL; count++) {
        bad = bad || slice_is(held[count]->message.body, "bad");
        part_ack(&acks, held[count]);
    }
    if (bad)
        step_abort(client, held, count);
    else if (count > 0)
        assert_int_equal(fixture_request(client, FRAME_COMMIT, &acks), REFUSAL_NONE);
    buffer_release(&acks);
    return count > 0;
}

static void only_the_bad_message_of_a_transaction_dies(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "3");
    step_send(client, "q", "good");
    step_send(client, "q", "bad");
    step_send(client, "q", "good");
    step_consume(client, "q", 3);
    while (transact_unless_bad(client))
        continue;
    assert_int_equal(queue_named(*state, "q")->counters[COUNTER_ACKED], 2);
    dead_letter_in(*state, "DLQ.q", "bad");
}

static void a_transaction_across_consumers_spares_its_bystanders(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "3");
    step_send(client, "q", "bad");
    step_send(client, "plain", "good");
    step_send(client, "selected", "good");
    step_consume(client, "q", 1);
    step_consume(client, "plain", 1);
    step_consume_with(client, (struct consume){.prefetch = 1,
                                               .queue = slice_of("selected"),
                                               .selector = slice_of("TRUE")});
    while (transact_unless_bad(client))
        continue;
    assert_int_equal(queue_named(*state, "plain")->counters[COUNTER_ACKED], 1);
    assert_int_equal(queue_named(*state, "selected")->counters[COUNTER_ACKED], 1);
    dead_letter_in(*state, "DLQ.q", "bad");
}

static void a_client_holds_one_suspect_at_a_time_and_still_gets_other_messages(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_send(client, "a", "suspect");
    step_send_message(client, "b", message_with_header("grouped", HEADER_GROUP, "g"));
    step_consume(client, "a", 10);
    step_consume(client, "b", 10);
    step_consume(client, "replies", 10);
    const struct fixture_delivery *held[] = {step_expect(client, "suspect"),
                                             step_expect(client, "grouped")};
    step_abort(client, held, 2);
    const struct fixture_delivery *first = step_expect(client, "suspect");
    fixture_fail_over(*state);
    fixture_resume(client);
    step_send(client, "replies", "reply");
    step_expect(client, "reply");
    assert_null(fixture_take(client));
    step_ack(client, first);
    step_expect(client, "grouped");
}

static void the_consumers_of_a_silent_client_share_the_blame(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_consume(client, "a", 10);
    step_consume(client, "b", 10);
    step_send(client, "a", "m");
    step_send(client, "b", "m");
    fixture_advance(*state, HOUR);
    assert_int_equal(depth_of(*state, "a") + depth_of(*state, "b"), 2);
}

static void one_busy_consumer_is_drained_for_a_suspect_while_the_others_go_on(void **state)
{
    struct fixture_client *victim = connect_with_limit(*state, "1");
    struct fixture_client *one = fixture_connect(*state, "one");
    struct fixture_client *two = fixture_connect(*state, "two");
    step_consume(victim, "q", 2);
    step_send(one, "q", "suspect");
    step_send(one, "q", "suspect");
    step_consume(one, "q", 10);
    step_consume(two, "q", 10);
    step_send(one, "q", "work");
    step_send(one, "q", "work");
    const struct fixture_delivery *work = step_expect(one, "work");
    step_expect(two, "work");
    step_kill(victim);
    step_send(one, "q", "more");
    step_send(one, "q", "more");
    step_expect(two, "more");
    step_expect(two, "more");
    assert_null(fixture_take(one));
    step_ack(one, work);
    const struct fixture_delivery *suspect = step_expect(one, "suspect");
    assert_null(fixture_take(one));
    step_ack(one, suspect);
    step_expect(one, "suspect");
}

static void deliveries_that_lapse_a_moment_apart_share_the_blame(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_consume(client, "q", 10);
    step_send(client, "q", "a");
    fixture_advance(*state, 5);
    step_send(client, "q", "b");
    fixture_advance(*state, HOUR);
    assert_int_equal(queue_named(*state, "q")->messages.counts[COPY_ISOLATED], 2);
}

static void rollbacks_of_a_transaction_count_and_the_dead_letter_lists_them(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "3");
    step_send(client, "q", "m");
    step_consume(client, "q", 10);
    step_roll_back(client, step_expect(client, "m"), "first");
    fixture_advance(*state, 10);
    step_roll_back(client, step_expect(client, "m"), "second");
    fixture_advance(*state, 10);
    const struct fixture_delivery *last = step_expect(client, "m");
    step_abort(client, &last, 1);
    assert_null(fixture_take(client));
    struct attempt attempts[LIMIT_HISTORY];
    assert_int_equal(history_of(dead_letter_in(*state, "DLQ.q", "m"), attempts), 3);
    const char *reasons[] = {"first", "second", "aborted"};
    for (size_t i = 0; i < 3; i++) {
        assert_slice(attempts[i].reason, reasons[i]);
        assert_int_equal(attempts[i].time_ms, FIXTURE_START_MS + 10 * i);
    }
}

static void a_rollback_delay_holds_across_a_failover(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    uint64_t id = step_send(client, "q", "m");
    step_consume(client, "q", 1);
    step_settle(client,
                (struct settle){
                    SETTLE_ROLLBACK, step_expect(client, "m")->tag, 0, true, 5 * SECOND, {0}, 0});
    fixture_fail_over(*state);
    fixture_resume(client);
    step_send(client, "q", "other");
    step_ack(client, step_expect(client, "other"));
    fixture_advance(*state, 5 * SECOND - 1);
    assert_null(fixture_take(client));
    fixture_advance(*state, 1);
    assert_int_equal(step_expect(client, "m")->envelope.id, id);
}

static void retries_back_off_up_to_the_cap(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, "q", "retry-multiplier", "2");
    step_policy(client, "q", "retry-max-delay", "5s");
    step_send(client, "q", "m");
    step_consume(client, "q", 1);
    const uint64_t waits[] = {1000, 2000, 4000, 5000, 5000};
    for (size_t i = 0; i < 5; i++) {
        step_roll_back(client, step_expect(client, "m"), "");
        fixture_advance(*state, waits[i] - 1);
        assert_null(fixture_take(client));
        fixture_advance(*state, 1);
    }
    assert_int_equal(step_expect(client, "m")->envelope.deliveries, 6);
}

static void every_tenth_fails_and_a_failover_changes_no_count(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "3");
    for (int i = 0; i < 200; i++)
        step_submit(client, FRAME_SEND, "q", message_with(i % 10 == 0 ? "bad" : "good"));
    step_consume(client, "q", 20);
    const struct fixture_delivery *delivery;
    for (int turn = 0; (delivery = fixture_take(client)) != NULL; turn++) {
        if (turn == 100) {
            fixture_fail_over(*state);
            fixture_resume(client);
        }
        if (slice_is(delivery->message.body, "bad"))
            step_roll_back(client, delivery, "");
        else
            step_ack(client, delivery);
    }
    assert_int_equal(queue_named(*state, "q")->counters[COUNTER_ACKED], 180);
    assert_int_equal(depth_of(*state, "DLQ.q"), 20);
}

static void a_dead_letter_survives_twenty_failures_and_keeps_the_latest_sixteen(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_policy(client, ">", "ttl", "1h");
    step_send(client, "q", "m");
    reject_one(client, "q");
    fixture_advance(*state, 2 * HOUR);
    step_consume(client, "DLQ.q", 1);
    char reason[400];
    for (int i = 0; i < 20; i++) {
        snprintf(reason, sizeof reason, "%-300d", i);
        step_roll_back(client, step_expect(client, "m"), reason);
    }
    const struct fixture_delivery *dead = step_expect(client, "m");
    struct attempt attempts[LIMIT_HISTORY];
    assert_int_equal(history_of(dead, attempts), LIMIT_HISTORY);
    assert_int_equal(attempts[0].reason.size, LIMIT_REASON);
    assert_memory_equal(attempts[0].reason.data, "4 ", 2);
    assert_int_equal(dead->envelope.dead_cause, DEAD_REJECTED);

    step_policy(client, "DLQ.q", "max-deliveries", "5");
    step_roll_back(client, dead, "");
    assert_slice(dead_letter_in(*state, "DLQ.DLQ.q", "m")->envelope.dead_origin, "DLQ.q");
}

static void non_persistent_messages_are_dead_lettered_unless_the_policy_says_not(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    struct message message = message_with("m");
    message.non_persistent = true;
    step_send_message(client, "q", message);
    reject_one(client, "q");
    message.has_ttl = true;
    step_send_message(client, "q", message);
    assert_int_equal(depth_of(*state, "DLQ.q"), 2);
    step_policy(client, "q", "dead-letter-non-persistent", "false");
    step_send_message(client, "q", message);
    assert_int_equal(depth_of(*state, "DLQ.q"), 2);
    assert_int_equal(queue_named(*state, "q")->counters[COUNTER_DISCARDED], 1);
}

static void a_redrive_reaches_only_the_subscriber_that_failed(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_subscribe(client, "events", "a", NULL);
    step_subscribe(client, "events", "b", NULL);
    uint64_t id = step_publish(client, "events", message_with("m")).id;
    step_consume(client, "a", 1);
    step_ack(client, step_expect(client, "m"));
    reject_one(client, "b");
    assert_int_equal(fixture_call(client, "redrive", "queue", "DLQ.b", NULL), REFUSAL_NONE);
    assert_null(fixture_take(client));
    step_consume(client, "b", 1);
    const struct fixture_delivery *again = step_expect(client, "m");
    assert_int_equal(again->envelope.id, id);
    assert_int_equal(again->envelope.deliveries, 1);
    assert_int_equal(again->envelope.dead_cause, DEAD_NOT);
    assert_true(again->envelope.history.size > 0);
    assert_slice(again->topic, "events");
}

static void two_failures_of_one_message_meet_in_a_shared_queue_that_never_refuses(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_subscribe(client, "events", "a", NULL);
    step_subscribe(client, "events", "b", NULL);
    step_policy(client, ">", "dead-letter", "DLQ");
    step_policy(client, "DLQ", "max-length", "1");
    step_policy(client, "DLQ", "auto-create", "false");
    uint64_t id = step_publish(client, "events", message_with("m")).id;
    reject_one(client, "a");
    reject_one(client, "b");
    const struct message_index *messages = &queue_named(*state, "DLQ")->messages;
    struct copy copy;
    assert_true(message_index_next_with_id(messages, id, 0, &copy));
    assert_slice(copy.history->origin, "a");
    assert_true(message_index_next_with_id(messages, id, copy.sort_key + 1, &copy));
    assert_slice(copy.history->origin, "b");
    assert_false(message_index_next_with_id(messages, id, copy.sort_key + 1, &copy));
}

static void a_topic_as_target_ignores_selectors_and_falls_back_without_subscribers(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, "q", "dead-letter", "topic:dead");
    step_send(client, "q", "m");
    reject_one(client, "q");
    assert_int_equal(depth_of(*state, "DLQ.q"), 1);
    step_subscribe(client, "dead", "audit", "FALSE");
    step_subscribe(client, "dead", "alerts", NULL);
    step_subscribe(client, "dead", "q", NULL);
    step_send(client, "q", "m");
    reject_one(client, "q");
    assert_int_equal(depth_of(*state, "audit") + depth_of(*state, "alerts"), 2);
    assert_int_equal(depth_of(*state, "DLQ.q") + depth_of(*state, "q"), 1);
}

static void a_message_that_would_go_round_in_a_circle_is_parked(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, "a", "dead-letter", "b");
    step_policy(client, "b", "dead-letter", "a");
    step_send_message(client, "a", message_with_header("m", HEADER_GROUP, "g"));
    reject_one(client, "a");
    reject_one(client, "b");
    assert_int_equal(queue_named(*state, "b")->messages.counts[COPY_PARKED], 1);
    step_consume(client, "b", 10);
    step_send_message(client, "b", message_with_header("next", HEADER_GROUP, "g"));
    step_expect(client, "next");
    fixture_call(client, "redrive", "queue", "b", NULL);
    assert_int_equal(depth_of(*state, "a"), 1);
}

static void a_short_life_ends_on_time_behind_a_long_one(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    send_with_ttl(client, "long", HOUR);
    send_with_ttl(client, "short", SECOND);
    fixture_advance(*state, SECOND);
    const struct fixture_delivery *dead = dead_letter_in(*state, "DLQ.q", "short");
    assert_int_equal(dead->envelope.dead_cause, DEAD_EXPIRED);
    assert_int_equal(dead->envelope.expires_ms, 0);
    assert_int_equal(depth_of(*state, "q"), 1);
}

static void an_expired_message_is_never_delivered_but_a_held_one_stays(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, "q", "expiry", "stale");
    step_consume(client, "q", 10);
    send_with_ttl(client, "stillborn", 0);
    send_with_ttl(client, "held", SECOND);
    fixture_advance(*state, MINUTE);
    assert_int_equal(depth_of(*state, "stale"), 1);
    step_roll_back(client, step_expect(client, "held"), "");
    assert_int_equal(depth_of(*state, "stale"), 2);
    assert_null(fixture_take(client));
}

static void the_time_to_live_is_fixed_at_enqueue_and_starts_after_the_delay(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, ">", "dead-letter", "discard");
    step_policy(client, "a.*", "ttl", "1s");
    struct message message = message_with("m");
    message.delay_ms = MINUTE;
    step_send_message(client, "a.b", message);
    step_policy(client, "a.*", "ttl", "1h");
    fixture_advance(*state, MINUTE + SECOND - 1);
    assert_int_equal(depth_of(*state, "a.b"), 1);
    fixture_advance(*state, 1);
    assert_int_equal(queue_named(*state, "a.b")->counters[COUNTER_DISCARDED], 1);
    assert_int_equal(client->fixture->fsm->queues.count, 1);
}

static void a_flood_of_due_timers_stalls_no_other_queue(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "app");
    fixture->unmirrored = true;
    step_policy(client, ">", "ttl", "1s");
    for (int i = 0; i < 30000; i++) {
        step_submit(client, FRAME_SEND, "flood", message_with("m"));
        if (i % 5000 == 0)
            fixture_run(fixture);
    }
    step_send(client, "other", "m");
    fixture->now_ms += SECOND;
    fixture_turn(fixture);
    assert_int_equal(depth_of(fixture, "DLQ.other"), 1);
    assert_true(depth_of(fixture, "flood") > 20000);
    fixture_run(fixture);
    assert_int_equal(depth_of(fixture, "DLQ.flood"), 30000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(three_killed_consumers_use_up_three_deliveries),
        FIXTURE_TEST(only_the_poison_in_a_prefetch_dies),
        FIXTURE_TEST(bystanders_get_one_delivery_beyond_the_limit),
        FIXTURE_TEST(only_the_bad_message_of_a_transaction_dies),
        FIXTURE_TEST(a_transaction_across_consumers_spares_its_bystanders),
        FIXTURE_TEST(a_client_holds_one_suspect_at_a_time_and_still_gets_other_messages),
        FIXTURE_TEST(the_consumers_of_a_silent_client_share_the_blame),
        FIXTURE_TEST(one_busy_consumer_is_drained_for_a_suspect_while_the_others_go_on),
        FIXTURE_TEST(deliveries_that_lapse_a_moment_apart_share_the_blame),
        FIXTURE_TEST(rollbacks_of_a_transaction_count_and_the_dead_letter_lists_them),
        FIXTURE_TEST(a_rollback_delay_holds_across_a_failover),
        FIXTURE_TEST(retries_back_off_up_to_the_cap),
        FIXTURE_TEST(every_tenth_fails_and_a_failover_changes_no_count),
        FIXTURE_TEST(a_dead_letter_survives_twenty_failures_and_keeps_the_latest_sixteen),
        FIXTURE_TEST(non_persistent_messages_are_dead_lettered_unless_the_policy_says_not),
        FIXTURE_TEST(a_redrive_reaches_only_the_subscriber_that_failed),
        FIXTURE_TEST(two_failures_of_one_message_meet_in_a_shared_queue_that_never_refuses),
        FIXTURE_TEST(a_topic_as_target_ignores_selectors_and_falls_back_without_subscribers),
        FIXTURE_TEST(a_message_that_would_go_round_in_a_circle_is_parked),
        FIXTURE_TEST(a_short_life_ends_on_time_behind_a_long_one),
        FIXTURE_TEST(an_expired_message_is_never_delivered_but_a_held_one_stays),
        FIXTURE_TEST(the_time_to_live_is_fixed_at_enqueue_and_starts_after_the_delay),
        FIXTURE_TEST(a_flood_of_due_timers_stalls_no_other_queue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
