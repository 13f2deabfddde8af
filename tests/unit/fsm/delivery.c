/* Order, competition, credit, groups, selectors and leases. */
#include "tests/unit/support/steps.h"

#include "fsm/queue/lease.h"
#include "fsm/queue/queue.h"

#include <stdio.h>

static void send_priority(struct fixture_client *client, const char *body, uint8_t priority)
{
    struct message message = message_with(body);
    message.priority = priority;
    step_send_message(client, "q", message);
}

static void send_grouped(struct fixture_client *client, const char *body, const char *group)
{
    step_send_message(client, "q", message_with_header(body, HEADER_GROUP, group));
}

static void send_typed(struct fixture_client *client, const char *body, const char *type)
{
    step_send_message(client, "q", message_with_header(body, HEADER_TYPE, type));
}

static uint64_t consume_selected(struct fixture_client *client, const char *selector,
                                 uint64_t prefetch)
{
    return step_consume_with(client, (struct consume){.queue = slice_of("q"),
                                                      .selector = slice_of(selector),
                                                      .prefetch = prefetch});
}

static size_t take_all(struct fixture_client *client)
{
    size_t count = 0;
    while (fixture_take(client) != NULL)
        count++;
    return count;
}

static void a_send_reaches_a_waiting_consumer_in_one_entry(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_consume(client, "q", 10);
    size_t entries = fixture_entry_count(*state);
    uint64_t id = step_send(client, "q", "hello");
    assert_int_equal(fixture_entry_count(*state), entries + 1);
    const struct fixture_delivery *delivery = step_expect(client, "hello");
    assert_int_equal(delivery->envelope.id, id);
    assert_int_equal(delivery->envelope.timestamp_ms, FIXTURE_START_MS);
    assert_int_equal(delivery->envelope.deliveries, 1);
    assert_int_equal(delivery->topic.size, 0);
}

static void the_bodies_behind_a_large_delivery_are_read_ahead(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "app");
    for (size_t i = 0; i < 120; i++)
        step_send(client, "q", "in an entry of its own");
    step_consume(client, "q", 1);
    assert_int_equal(fixture->reads_ahead, 0);
    step_consume(client, "q", 99);
    assert_int_equal(fixture->reads_ahead, 20);
}

static void an_idle_cluster_logs_nothing(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, "q", "ttl", "1h");
    step_consume(client, "q", 10);
    step_send(client, "q", "settled");
    step_ack(client, step_expect(client, "settled"));
    step_send(client, "other", "waiting");
    size_t entries = fixture_entry_count(*state);
    fixture_advance(*state, 100 * HOUR);
    assert_int_equal(fixture_entry_count(*state), entries);
}

static void order_is_by_priority_then_arrival(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    send_priority(client, "low", 0);
    send_priority(client, "first", 4);
    send_priority(client, "high", 9);
    send_priority(client, "second", 4);
    step_consume(client, "q", 10);
    step_expect(client, "high");
    step_expect(client, "first");
    step_expect(client, "second");
    step_expect(client, "low");
}

static void a_delayed_message_blocks_nothing_and_keeps_its_place(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    struct message delayed = message_with("delayed");
    delayed.delay_ms = MINUTE;
    step_send_message(client, "q", delayed);
    step_send(client, "q", "second");
    step_send(client, "q", "third");
    step_consume(client, "q", 1);
    const struct fixture_delivery *second = step_expect(client, "second");
    fixture_advance(*state, MINUTE);
    step_ack(client, second);
    step_ack(client, step_expect(client, "delayed"));
    step_expect(client, "third");
}

static void consumers_take_turns_within_their_prefetch(void **state)
{
    struct fixture_client *small = fixture_connect(*state, "small");
    struct fixture_client *one = fixture_connect(*state, "one");
    struct fixture_client *two = fixture_connect(*state, "two");
    step_consume(small, "q", 2);
    step_consume(one, "q", 100);
    step_consume(two, "q", 100);
    for (int i = 0; i < 22; i++)
        step_send(one, "q", "m");
    assert_int_equal(take_all(small), 2);
    assert_int_equal(take_all(one), 10);
    assert_int_equal(take_all(two), 10);
}

static void a_limited_consumer_gets_only_its_credit(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    for (int i = 0; i < 6; i++)
        step_send(client, "q", "m");
    uint64_t consumer = step_consume_with(
        client, (struct consume){
                    .queue = slice_of("q"), .flags = CONSUME_LIMITED, .prefetch = 10, .credit = 1});
    step_ack(client, step_expect(client, "m"));
    assert_null(fixture_take(client));
    step_consumer(client, FRAME_CREDIT, consumer, 2);
    assert_int_equal(take_all(client), 2);
}

static void a_consumer_holds_a_bounded_number_of_bytes(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    struct message large = message_with("");
    large.body = (struct slice){test_calloc(1, LIMIT_BODY), LIMIT_BODY};
    for (int i = 0; i < 9; i++)
        step_send_message(client, "q", large);
    test_free((void *)large.body.data);
    client->deaf = true;
    step_consume(client, "q", 100);
    const struct message_index *messages = &queue_named(*state, "q")->messages;
    assert_int_equal(messages->held_bytes, LIMIT_HELD_BYTES);
    step_settle(client, (struct settle){.how = SETTLE_ACK, .tag = 1});
    assert_int_equal(messages->count, messages->counts[COPY_HELD]);
}

static void a_paused_queue_takes_messages_and_delivers_none(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_consume(client, "q", 1);
    consume_selected(client, "TRUE", 1);
    fixture_call(client, "queue.pause", "queue", "q", NULL);
    step_send(client, "q", "a");
    step_send(client, "q", "b");
    assert_null(fixture_take(client));
    fixture_call(client, "queue.resume", "queue", "q", NULL);
    assert_int_equal(take_all(client), 2);
}

static void a_group_keeps_its_order_across_retries_and_blocks_only_itself(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    send_grouped(client, "a1", "a");
    struct message urgent = message_with_header("a2", HEADER_GROUP, "a");
    urgent.priority = 9;
    step_send_message(client, "q", urgent);
    step_consume(client, "q", 10);
    step_roll_back(client, step_expect(client, "a1"), "");
    send_grouped(client, "b1", "b");
    step_expect(client, "b1");
    assert_null(fixture_take(client));
    fixture_advance(*state, SECOND);
    const struct fixture_delivery *again = step_expect(client, "a1");
    assert_null(fixture_take(client));
    step_reject(client, again);
    step_expect(client, "a2");
}

static void a_group_stays_with_its_consumer_while_that_lives(void **state)
{
    struct fixture_client *first = fixture_connect(*state, "first");
    struct fixture_client *second = fixture_connect(*state, "second");
    step_consume(first, "q", 1);
    send_grouped(first, "a1", "a");
    step_ack(first, step_expect(first, "a1"));
    step_send(first, "q", "filler");
    step_consume(second, "q", 10);
    send_grouped(first, "a2", "a");
    send_grouped(first, "a3", "a");
    step_send(first, "q", "free");
    step_expect(second, "free");
    step_ack(first, step_expect(first, "filler"));
    step_expect(first, "a2");
    assert_null(fixture_take(second));
    step_kill(first);
    fixture_advance(*state, SECOND);
    step_ack(second, step_expect(second, "a2"));
    step_expect(second, "a3");
}

static void thousands_of_groups_move_on_when_their_consumer_closes(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "app");
    fixture->unmirrored = true;
    uint64_t consumer = step_consume_with(client, (struct consume){.queue = slice_of("q"),
                                                                   .flags = CONSUME_LIMITED,
                                                                   .prefetch = 3000,
                                                                   .credit = 3000});
    for (int i = 0; i < 3000; i++) {
        char group[16];
        snprintf(group, sizeof group, "g%d", i);
        step_submit(client, FRAME_SEND, "q", message_with_header("m", HEADER_GROUP, group));
    }
    fixture_run(fixture);
    assert_int_equal(take_all(client), 3000);
    step_consume(client, "q", 5000);
    step_consumer(client, FRAME_CANCEL, consumer, 0);
    assert_int_equal(take_all(client), 3000);
    assert_int_equal(fixture->fsm->consumers.count, 1);
}

static void a_selector_finds_a_match_however_deep_and_cold(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "app");
    fixture->unmirrored = true;
    for (int i = 0; i < 40000; i++) {
        step_submit(client, FRAME_SEND, "q", message_with("hay"));
        if (i % 1000 == 0)
            fixture_run(fixture);
    }
    send_typed(client, "needle", "rare");
    fixture_empty_cache(fixture);
    struct buffer operation = {0};
    consume_put(&operation,
                &(struct consume){7, 0, 5, 0, slice_of("q"), slice_of("JMSType = 'rare'")});
    fixture_submit(client, FRAME_CONSUME, &operation);
    fixture_commit(fixture);
    assert_int_equal(fixture_call(client, "consumer.poll", "consumer", "7", NULL), REFUSAL_NONE);
    step_expect(client, "needle");
    assert_null(fixture_take(client));
}

static void a_poll_is_answered_after_what_is_due_has_been_delivered(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_consume(client, "q", 2);
    struct message delayed = message_with("due");
    delayed.delay_ms = SECOND;
    step_send_message(client, "q", delayed);
    assert_int_equal(fixture_call(client, "consumer.poll", "consumer", "1", NULL), REFUSAL_NONE);
    assert_null(fixture_take(client));
    client->fixture->now_ms += SECOND;
    assert_int_equal(fixture_call(client, "consumer.poll", "consumer", "1", NULL), REFUSAL_NONE);
    step_expect(client, "due");
}

static void a_selector_sees_what_returns_behind_its_search(void **state)
{
    struct fixture_client *other = fixture_connect(*state, "other");
    struct fixture_client *client = fixture_connect(*state, "app");
    send_typed(client, "early", "t");
    uint64_t holder = step_consume(other, "q", 1);
    send_typed(client, "skipped", "u");
    send_typed(client, "late", "t");
    consume_selected(client, "JMSType = 't'", 10);
    step_expect(client, "late");
    step_consumer(other, FRAME_CANCEL, holder, 0);
    step_expect(client, "early");
    struct message urgent = message_with_header("urgent", HEADER_TYPE, "t");
    urgent.priority = 9;
    step_send_message(client, "q", urgent);
    step_expect(client, "urgent");
}

static void consumers_with_one_selector_share_its_matches(void **state)
{
    struct fixture_client *one = fixture_connect(*state, "one");
    struct fixture_client *two = fixture_connect(*state, "two");
    consume_selected(one, "JMSType = 't'", 100);
    consume_selected(two, "JMSType = 't'", 100);
    for (int i = 0; i < 10; i++)
        send_typed(one, "m", "t");
    assert_int_equal(take_all(one), 5);
    assert_int_equal(take_all(two), 5);
}

static void a_selector_takes_turns_with_a_consumer_that_has_none(void **state)
{
    struct fixture_client *plain = fixture_connect(*state, "plain");
    struct fixture_client *choosy = fixture_connect(*state, "choosy");
    step_consume(plain, "q", 100);
    uint64_t consumer = consume_selected(choosy, "JMSType = 't'", 100);
    for (int i = 0; i < 10; i++)
        send_typed(plain, "m", "t");
    for (int i = 0; i < 3; i++)
        send_typed(plain, "m", "other");
    assert_int_equal(take_all(choosy), 5);
    assert_int_equal(take_all(plain), 8);
    step_consumer(choosy, FRAME_CANCEL, consumer, 0);
    assert_int_equal(take_all(plain), 5);
    assert_true(list_empty(&queue_named(*state, "q")->derived.passing_consumers));
}

static void a_selector_does_not_slow_a_crowd(void **state)
{
    struct fixture_client *crowd = fixture_connect(*state, "crowd");
    consume_selected(crowd, "FALSE", 1);
    for (int i = 1; i < LIMIT_MIXED; i++)
        step_consume(crowd, "q", 1);
    assert_int_equal(queue_named(*state, "q")->derived.with_credit.count, 0);
    step_consume(crowd, "q", 1);
    assert_int_equal(queue_named(*state, "q")->derived.with_credit.count, LIMIT_MIXED);
    step_send(crowd, "q", "m");
    step_expect(crowd, "m");
}

static void a_bad_selector_is_refused_and_creates_no_queue(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    struct buffer operation = {0};
    consume_put(&operation, &(struct consume){1, 0, 1, 0, slice_of("q"), slice_of("a = = 1")});
    assert_int_equal(fixture_request(client, FRAME_CONSUME, &operation), REFUSAL_INVALID);
    assert_says(client, "position");
    assert_int_equal(client->fixture->fsm->queues.count, 0);
    assert_int_equal(fixture_call(client, "consumer.poll", "consumer", "1", NULL),
                     REFUSAL_NOT_FOUND);
}

static void a_once_consumer_never_gets_the_same_copy_twice(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, "q", "retry-delay", "0");
    step_send(client, "q", "a");
    step_send(client, "q", "b");
    step_consume_with(
        client, (struct consume){.queue = slice_of("q"), .flags = CONSUME_ONCE, .prefetch = 1});
    step_roll_back(client, step_expect(client, "a"), "");
    fixture_fail_over(*state);
    fixture_resume(client);
    step_roll_back(client, step_expect(client, "b"), "");
    assert_int_equal(fixture_call(client, "consumer.poll", "consumer", "1", NULL), REFUSAL_NONE);
    assert_null(fixture_take(client));
    step_consume(client, "q", 10);
    assert_int_equal(take_all(client), 2);
}

static void a_lapse_ends_the_delivery_and_stalls_its_consumer_until_it_speaks(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    uint64_t consumer = step_consume(client, "q", 10);
    step_send(client, "q", "m");
    step_expect(client, "m");
    fixture_advance(*state, 5 * MINUTE - 1);
    assert_int_equal(client->notices, 0);
    fixture_advance(*state, MINUTE);
    assert_int_equal(client->state, CONSUMER_STALLED);
    assert_int_equal(client->noticed_tags, 0);
    assert_null(fixture_take(client));
    step_consumer(client, FRAME_CREDIT, consumer, 0);
    const struct fixture_delivery *again = step_expect(client, "m");
    struct attempt attempts[LIMIT_HISTORY];
    assert_int_equal(history_of(again, attempts), 1);
    assert_int_equal(attempts[0].outcome, OUTCOME_LEASE_LAPSED);

    fixture_advance(*state, 6 * MINUTE);
    assert_int_equal(step_settle(client, (struct settle){.how = SETTLE_ACK, .tag = again->tag}),
                     REFUSAL_NOT_HELD);
    assert_int_equal(step_expect(client, "m")->envelope.deliveries, 3);
}

static void settling_renews_the_leases_of_later_deliveries_only(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_consume(client, "q", 10);
    const struct fixture_delivery *held[4];
    for (size_t i = 0; i < 4; i++) {
        step_send(client, "q", "m");
        held[i] = step_expect(client, "m");
    }
    fixture_advance(*state, 4 * MINUTE);
    step_ack(client, held[1]);
    fixture_advance(*state, 4 * MINUTE);
    assert_int_equal(client->noticed_tags, 2);
    step_ack(client, held[2]);
    fixture_advance(*state, 4 * MINUTE);
    step_ack(client, held[3]);
}

static void an_extension_sets_the_end_of_a_lease(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_consume(client, "q", 10);
    step_send(client, "q", "m");
    struct settle extend = {SETTLE_EXTEND, step_expect(client, "m")->tag, 0, true, HOUR, {0}, 0};
    assert_int_equal(step_settle(client, extend), REFUSAL_NONE);
    fixture_advance(*state, HOUR - 1);
    extend.time_ms = 10;
    assert_int_equal(step_settle(client, extend), REFUSAL_NONE);
    fixture_advance(*state, 10);
    assert_int_equal(step_settle(client, extend), REFUSAL_NOT_HELD);
}

static void a_shorter_lease_policy_takes_effect_at_once(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_consume(client, "q", 10);
    step_send(client, "q", "m");
    step_policy(client, ">", "lease", "2s");
    fixture_advance(*state, 2 * SECOND);
    assert_int_equal(client->state, CONSUMER_STALLED);
}

static void a_held_message_outlives_its_client_and_is_settled_by_receipt(void **state)
{
    struct fixture_client *taker = fixture_connect(*state, "taker");
    struct fixture_client *other = fixture_connect(*state, "other");
    uint64_t id = step_send(taker, "q", "m");
    step_consume(taker, "q", 1);
    uint64_t tag = step_expect(taker, "m")->tag;
    step_settle(taker, (struct settle){.how = SETTLE_HOLD, .tag = tag});
    fixture_request(taker, FRAME_BYE, &(struct buffer){0});
    fixture_advance(*state, MINUTE);

    struct copy copy;
    uint64_t until_ms;
    assert_true(message_index_next(&queue_named(*state, "q")->messages, 0, &copy));
    assert_slice(lease_holder(other->fixture->fsm, &copy, &until_ms), "taker");
    assert_int_equal(until_ms, FIXTURE_START_MS + 5 * MINUTE);
    struct settle ack = {.how = SETTLE_ACK, .tag = tag};
    assert_int_equal(step_settle(other, ack), REFUSAL_NOT_HELD);
    ack.id = id + 1;
    assert_int_equal(step_settle(other, ack), REFUSAL_NOT_HELD);
    ack.id = id;
    assert_int_equal(step_settle(other, ack), REFUSAL_NONE);
    assert_int_equal(depth_of(*state, "q") + other->fixture->fsm->consumers.count, 0);
}

static void a_clean_close_counts_only_what_the_application_saw(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_send(client, "q", "seen");
    step_send(client, "q", "buffered");
    uint64_t consumer = step_consume(client, "q", 10);
    uint64_t last_seen = step_expect(client, "seen")->tag;
    step_expect(client, "buffered");
    step_consumer(client, FRAME_CANCEL, consumer, last_seen);
    fixture_advance(*state, SECOND);
    step_consume(client, "q", 10);
    assert_int_equal(step_expect(client, "seen")->envelope.deliveries, 2);
    assert_int_equal(step_expect(client, "buffered")->envelope.deliveries, 1);
    assert_int_equal(queue_named(*state, "q")->counters[COUNTER_REDELIVERED], 1);
}

static void a_purge_spares_what_is_held_and_a_deletion_ends_the_consumer(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_consume(client, "q", 10);
    send_grouped(client, "held", "g");
    send_grouped(client, "purged", "g");
    fixture_call(client, "queue.purge", "queue", "q", NULL);
    send_grouped(client, "next", "g");
    const struct fixture_delivery *held = step_expect(client, "held");
    assert_null(fixture_take(client));
    step_ack(client, held);
    struct settle ack = {.how = SETTLE_ACK, .tag = step_expect(client, "next")->tag};
    fixture_call(client, "queue.delete", "queue", "q", NULL);
    assert_int_equal(client->state, CONSUMER_ENDED);
    assert_int_equal(step_settle(client, ack), REFUSAL_NOT_HELD);
    assert_int_equal(fsm_live_bytes(client->fixture->fsm), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_send_reaches_a_waiting_consumer_in_one_entry),
        FIXTURE_TEST(the_bodies_behind_a_large_delivery_are_read_ahead),
        FIXTURE_TEST(an_idle_cluster_logs_nothing),
        FIXTURE_TEST(order_is_by_priority_then_arrival),
        FIXTURE_TEST(a_delayed_message_blocks_nothing_and_keeps_its_place),
        FIXTURE_TEST(consumers_take_turns_within_their_prefetch),
        FIXTURE_TEST(a_limited_consumer_gets_only_its_credit),
        FIXTURE_TEST(a_consumer_holds_a_bounded_number_of_bytes),
        FIXTURE_TEST(a_paused_queue_takes_messages_and_delivers_none),
        FIXTURE_TEST(a_group_keeps_its_order_across_retries_and_blocks_only_itself),
        FIXTURE_TEST(a_group_stays_with_its_consumer_while_that_lives),
        FIXTURE_TEST(thousands_of_groups_move_on_when_their_consumer_closes),
        FIXTURE_TEST(a_selector_finds_a_match_however_deep_and_cold),
        FIXTURE_TEST(a_poll_is_answered_after_what_is_due_has_been_delivered),
        FIXTURE_TEST(a_selector_sees_what_returns_behind_its_search),
        FIXTURE_TEST(consumers_with_one_selector_share_its_matches),
        FIXTURE_TEST(a_selector_takes_turns_with_a_consumer_that_has_none),
        FIXTURE_TEST(a_selector_does_not_slow_a_crowd),
        FIXTURE_TEST(a_bad_selector_is_refused_and_creates_no_queue),
        FIXTURE_TEST(a_once_consumer_never_gets_the_same_copy_twice),
        FIXTURE_TEST(a_lapse_ends_the_delivery_and_stalls_its_consumer_until_it_speaks),
        FIXTURE_TEST(settling_renews_the_leases_of_later_deliveries_only),
        FIXTURE_TEST(an_extension_sets_the_end_of_a_lease),
        FIXTURE_TEST(a_shorter_lease_policy_takes_effect_at_once),
        FIXTURE_TEST(a_held_message_outlives_its_client_and_is_settled_by_receipt),
        FIXTURE_TEST(a_clean_close_counts_only_what_the_application_saw),
        FIXTURE_TEST(a_purge_spares_what_is_held_and_a_deletion_ends_the_consumer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
