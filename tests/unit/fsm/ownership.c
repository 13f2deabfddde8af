/* Exclusive consumers, consumers that hold whole groups, and no-local subscriptions. */
#include "tests/unit/support/steps.h"

static struct fixture_client *consumer_with(void **state, uint8_t flags, uint64_t prefetch)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_consume_with(
        client, (struct consume){.queue = slice_of("q"), .flags = flags, .prefetch = prefetch});
    return client;
}

static void send_group(struct fixture_client *client, const char *letters)
{
    for (; *letters; letters++)
        step_send_message(client, "q",
                          message_with_header((char[]){*letters, 0}, HEADER_GROUP, "g"));
}

static void the_oldest_exclusive_consumer_gets_all_and_the_next_takes_over(void **state)
{
    struct fixture_client *plain = consumer_with(state, 0, 9);
    send_group(plain, "a");
    step_ack(plain, step_expect(plain, "a"));
    struct fixture_client *first = consumer_with(state, CONSUME_EXCLUSIVE, 1);
    struct fixture_client *second = consumer_with(state, CONSUME_EXCLUSIVE, 9);
    send_group(plain, "b");
    step_send(plain, "q", "c");
    step_expect(first, "b");
    assert_true(fixture_take(second) == NULL && fixture_take(plain) == NULL);

    step_consumer(first, FRAME_CANCEL, 1, 0);
    step_ack(second, step_expect(second, "b"));
    step_ack(second, step_expect(second, "c"));
    step_kill(second);
    step_send(plain, "q", "d");
    step_expect(plain, "d");
}

static void an_exclusive_consumer_keeps_its_place_through_a_failover(void **state)
{
    struct fixture_client *first = consumer_with(state, CONSUME_EXCLUSIVE, 9);
    struct fixture_client *second = consumer_with(state, CONSUME_EXCLUSIVE, 9);
    fixture_fail_over(*state);
    fixture_resume(second);
    step_send(second, "q", "a");
    fixture_resume(first);
    step_expect(first, "a");
    assert_null(fixture_take(second));
}

static void an_exclusive_consumer_that_hangs_loses_its_place_for_good(void **state)
{
    struct fixture_client *first = consumer_with(state, CONSUME_EXCLUSIVE, 9);
    struct fixture_client *second = consumer_with(state, CONSUME_EXCLUSIVE, 9);
    send_group(second, "a");
    step_expect(first, "a");
    fixture_advance(*state, 5 * MINUTE + SECOND);
    step_expect(second, "a");
    step_consumer(first, FRAME_CREDIT, 1, 0);
    step_send(second, "q", "b");
    step_expect(second, "b");
    assert_null(fixture_take(first));
}

static void a_failure_holds_up_the_rest_of_a_whole_group(void **state)
{
    struct fixture_client *owner = consumer_with(state, CONSUME_WHOLE_GROUPS, 2);
    struct fixture_client *other = consumer_with(state, CONSUME_WHOLE_GROUPS, 9);
    send_group(owner, "abcd");
    const struct fixture_delivery *a = step_expect(owner, "a"), *b = step_expect(owner, "b");
    step_roll_back(owner, a, "later");
    step_ack(owner, b);
    assert_null(fixture_take(owner));
    fixture_advance(*state, SECOND);
    step_expect(owner, "a");
    step_expect(owner, "c");
    assert_null(fixture_take(other));

    step_policy(other, "q", "retry-jitter", "1");
    step_kill(owner);
    fixture_advance(*state, 2 * SECOND);
    for (const char *letter = "acd"; *letter; letter++)
        step_ack(other, step_expect(other, (char[]){*letter, 0}));
}

static void the_delivery_that_gives_a_consumer_a_group_says_so(void **state)
{
    struct fixture_client *owner = consumer_with(state, CONSUME_WHOLE_GROUPS, 9);
    struct fixture_client *next = consumer_with(state, CONSUME_WHOLE_GROUPS, 9);
    send_group(owner, "ab");
    const struct fixture_delivery *a = step_expect(owner, "a"), *b = step_expect(owner, "b");
    assert_true(a->envelope.first_of_group && !b->envelope.first_of_group);
    step_ack(owner, a);
    send_group(owner, "c");
    assert_false(step_expect(owner, "c")->envelope.first_of_group);
    step_consumer(owner, FRAME_CANCEL, 1, 0);
    assert_true(step_expect(next, "b")->envelope.first_of_group);
    assert_false(step_expect(next, "c")->envelope.first_of_group);
}

static void a_group_does_not_move_while_any_of_it_is_held(void **state)
{
    struct fixture_client *owner = consumer_with(state, CONSUME_WHOLE_GROUPS, 2);
    struct fixture_client *other = consumer_with(state, 0, 9);
    send_group(owner, "abc");
    step_expect(owner, "a");
    const struct fixture_delivery *b = step_expect(owner, "b");
    step_settle(owner, (struct settle){SETTLE_EXTEND, b->tag, .has_time = true, .time_ms = HOUR});
    fixture_advance(*state, 10 * MINUTE);
    assert_null(fixture_take(other));
    step_consumer(owner, FRAME_CANCEL, 1, 0);
    for (const char *letter = "abc"; *letter; letter++) {
        const struct fixture_delivery *next = step_expect(other, (char[]){*letter, 0});
        assert_null(fixture_take(other));
        step_ack(other, next);
    }
}

static void send_closing(struct fixture_client *client, const char *body)
{
    struct buffer properties = {0};
    field_put_integer(&properties, PROPERTY_GROUP_SEQUENCE, -1);
    struct message message = message_with_header(body, HEADER_GROUP, "g");
    message.properties = buffer_slice(&properties);
    step_send_message(client, "q", message);
    buffer_release(&properties);
}

static void a_closed_group_moves_once_its_last_message_is_settled(void **state)
{
    struct fixture_client *owner = consumer_with(state, 0, 9), *next = consumer_with(state, 0, 9);
    send_group(owner, "a");
    send_closing(owner, "last");
    send_group(owner, "bc");
    step_ack(owner, step_expect(owner, "a"));
    step_roll_back(owner, step_expect(owner, "last"), "later");
    fixture_advance(*state, SECOND);
    const struct fixture_delivery *last = step_expect(owner, "last");
    assert_null(fixture_take(next));
    step_ack(owner, last);
    step_ack(next, step_expect(next, "b"));
    step_expect(next, "c");
}

static void an_owner_that_has_gone_past_the_close_keeps_the_group(void **state)
{
    struct fixture_client *owner = consumer_with(state, CONSUME_WHOLE_GROUPS, 9);
    struct fixture_client *next = consumer_with(state, CONSUME_WHOLE_GROUPS, 9);
    send_closing(owner, "last");
    send_group(owner, "a");
    step_ack(owner, step_expect(owner, "last"));
    send_closing(owner, "end");
    step_ack(owner, step_expect(owner, "a"));
    step_ack(owner, step_expect(owner, "end"));
    send_group(owner, "b");
    assert_true(step_expect(next, "b")->envelope.first_of_group);
}

static void a_close_that_is_purged_before_its_turn_moves_nothing(void **state)
{
    struct fixture_client *owner = consumer_with(state, 0, 9), *next = consumer_with(state, 0, 9);
    send_group(owner, "a");
    send_closing(owner, "last");
    send_group(owner, "b");
    assert_int_equal(
        fixture_call(next, "queue.purge", "queue", "q", "selector", "JMSXGroupSeq < 0", NULL),
        REFUSAL_NONE);
    step_ack(owner, step_expect(owner, "a"));
    step_expect(owner, "b");
}

static void a_close_that_is_redriven_or_replayed_closes_again(void **state)
{
    struct fixture_client *clients[] = {consumer_with(state, 0, 9), consumer_with(state, 0, 9)};
    step_policy(clients[0], "q", "retain", "1h");
    send_closing(clients[0], "last");
    step_reject(clients[0], step_expect(clients[0], "last"));
    assert_int_equal(fixture_call(clients[0], "redrive", "queue", "DLQ.q", NULL), REFUSAL_NONE);
    step_ack(clients[1], step_expect(clients[1], "last"));
    assert_int_equal(fixture_call(clients[0], "replay", "queue", "q", "since", "1h", NULL),
                     REFUSAL_NONE);
    step_ack(clients[0], step_expect(clients[0], "last"));
    send_group(clients[0], "a");
    step_expect(clients[1], "a");
}

static void a_cluster_of_1_0_closes_no_group(void **state)
{
    fixture_free(*state);
    *state = fixture_new_at(VERSION_1_0);
    struct fixture_client *owner = consumer_with(state, 0, 9);
    consumer_with(state, 0, 9);
    send_closing(owner, "last");
    send_group(owner, "a");
    step_ack(owner, step_expect(owner, "last"));
    step_expect(owner, "a");
}

static void a_whole_group_goes_on_after_a_purge(void **state)
{
    struct fixture_client *owner = consumer_with(state, CONSUME_WHOLE_GROUPS, 2);
    send_group(owner, "abc");
    assert_int_equal(fixture_call(owner, "queue.purge", "queue", "q", NULL), REFUSAL_NONE);
    send_group(owner, "d");
    step_expect(owner, "a");
    step_ack(owner, step_expect(owner, "b"));
    step_expect(owner, "d");
}

static void no_local_leaves_out_the_subscribers_own_publications(void **state)
{
    struct fixture_client *own = fixture_connect(*state, "a"),
                          *other = fixture_connect(*state, "b");
    assert_int_equal(
        fixture_call(own, "subscribe", "topic", "t", "queue", "q", "no_local", "true", NULL),
        REFUSAL_NONE);
    assert_int_equal(step_publish(own, "t", message_with("m")).copies, 0);
    assert_int_equal(step_publish(other, "t", message_with("m")).copies, 1);
    step_subscribe(own, "t", "q", NULL);
    assert_int_equal(step_publish(own, "t", message_with("m")).copies, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(the_oldest_exclusive_consumer_gets_all_and_the_next_takes_over),
        FIXTURE_TEST(an_exclusive_consumer_keeps_its_place_through_a_failover),
        FIXTURE_TEST(an_exclusive_consumer_that_hangs_loses_its_place_for_good),
        FIXTURE_TEST(a_failure_holds_up_the_rest_of_a_whole_group),
        FIXTURE_TEST(the_delivery_that_gives_a_consumer_a_group_says_so),
        FIXTURE_TEST(a_group_does_not_move_while_any_of_it_is_held),
        FIXTURE_TEST(a_closed_group_moves_once_its_last_message_is_settled),
        FIXTURE_TEST(an_owner_that_has_gone_past_the_close_keeps_the_group),
        FIXTURE_TEST(a_close_that_is_purged_before_its_turn_moves_nothing),
        FIXTURE_TEST(a_close_that_is_redriven_or_replayed_closes_again),
        FIXTURE_TEST(a_cluster_of_1_0_closes_no_group),
        FIXTURE_TEST(a_whole_group_goes_on_after_a_purge),
        FIXTURE_TEST(no_local_leaves_out_the_subscribers_own_publications),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
