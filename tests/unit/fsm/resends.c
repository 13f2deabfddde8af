/* What dedupe remembers by default, what it lets through, and sends to ended temporary queues. */
#include "tests/unit/support/steps.h"
#include "wire/annotation.h"
#include "wire/field.h"

#include <stdio.h>

static struct message with_id(const char *body, const char *dedupe_id)
{
    return message_with_header(body, HEADER_DEDUPE_ID, dedupe_id);
}

static bool is_duplicate(struct fixture_client *client, const char *queue, const char *dedupe_id)
{
    return step_send_message(client, queue, with_id("m", dedupe_id)).duplicate;
}

static void send_many_ids(struct fixture_client *client, const char *queue)
{
    for (int i = 0; i < 2100; i++) {
        char id[16];
        snprintf(id, sizeof id, "id%d", i);
        step_submit(client, FRAME_SEND, queue, with_id("m", id));
    }
    fixture_run(client->fixture);
}

static void ids_are_remembered_for_five_minutes_unless_a_policy_decides(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, "sized", "dedupe-size", "2000");
    send_many_ids(client, "q");
    send_many_ids(client, "sized");
    assert_false(is_duplicate(client, "sized", "id0"));
    fixture_advance(*state, 5 * MINUTE - 1);
    assert_true(is_duplicate(client, "q", "id0"));
    fixture_advance(*state, 1);
    assert_false(is_duplicate(client, "q", "id0"));
    assert_true(is_duplicate(client, "q", "id2099"));
}

static struct sent resend(struct fixture_client *client, const char *queue, const char *body)
{
    struct buffer properties = {0};
    field_put_string(&properties, ANNOTATION_PROPERTY, slice_of("r10000"));
    struct message message = with_id(body, "order");
    message.properties = buffer_slice(&properties);
    struct sent sent = step_send_message(client, queue, message);
    buffer_release(&properties);
    return sent;
}

static void a_resent_dead_letter_is_stored_once_for_each_mending(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    uint64_t first = step_send_message(client, "q", with_id("wrong", "order")).id;
    assert_false(resend(client, "q", "wrong").duplicate);
    assert_false(resend(client, "q", "mended").duplicate);
    assert_true(resend(client, "q", "mended").duplicate);
    assert_int_equal(step_send_message(client, "q", with_id("wrong", "order")).id, first);
    assert_false(resend(client, "other", "mended").duplicate);
    assert_true(is_duplicate(client, "other", "order"));
}

/* Acks the delivery, naming `acked_id` if that is not NULL, and sends `sends` times. */
static void send_again(struct fixture_client *client, const struct fixture_delivery *delivery,
                       const char *acked_id, const char *queue, int sends)
{
    struct buffer parts = {0};
    for (int i = 0; i < sends; i++)
        part_send(&parts, FRAME_SEND, queue, with_id("m", "order"));
    size_t start = part_begin(&parts, FRAME_SETTLE);
    settle_put(&parts, &(struct settle){
                           .how = SETTLE_ACK, .tag = delivery->tag, .reason = slice_of(acked_id)});
    part_end(&parts, start);
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_NONE);
}

static void a_message_goes_round_through_transactions_that_ack_it(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    assert_false(is_duplicate(client, "q", "order"));
    step_consume(client, "q", 10);
    step_consume(client, "retry", 10);
    for (int round = 0; round < 3; round++)
        send_again(client, step_expect(client, "m"), NULL, "q", 2);
    for (int round = 0; round < 4; round++)
        send_again(client, step_expect(client, "m"), "order", round % 2 ? "q" : "retry", 2);
    assert_true(is_duplicate(client, "q", "order"));
    assert_int_equal(depth_of(*state, "q") + depth_of(*state, "retry"), 1);
}

static void the_ack_of_another_message_lets_no_duplicate_through(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    assert_false(is_duplicate(client, "out", "order"));
    assert_false(is_duplicate(client, "q", "other"));
    step_consume(client, "q", 10);
    send_again(client, step_expect(client, "m"), "other", "out", 1);
    assert_int_equal(depth_of(*state, "out"), 1);
}

static struct fixture_client *make_temporary(struct fsm_fixture *fixture, const char *queue)
{
    struct fixture_client *owner = fixture_connect(fixture, "owner");
    assert_int_equal(fixture_call(owner, "queue.create", "queue", queue, "temporary", "true", NULL),
                     REFUSAL_NONE);
    return owner;
}

static void a_late_reply_makes_no_copy_and_fails_no_commit(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "app");
    step_policy(client, "answers", "auto-create", "false");
    step_kill(make_temporary(fixture, "answers"));
    assert_int_equal(step_send_message(client, "answers", with_id("m", "id")).copies, 0);
    struct buffer parts = {0};
    part_send(&parts, FRAME_SEND, "answers", message_with("m"));
    part_send(&parts, FRAME_SEND, "temp.stomp.ab12.answers", message_with("m"));
    part_send(&parts, FRAME_SEND, "temp.readings", message_with("m"));
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_NONE);
    assert_int_equal(fixture->fsm->queues.count, 1);
    assert_int_equal(depth_of(fixture, "temp.readings"), 1);
}

static void no_subscription_or_consumer_brings_an_ended_temporary_queue_back(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "app");
    step_kill(make_temporary(fixture, "answers"));
    assert_int_equal(fixture_call(client, "subscribe", "topic", "t", "queue", "answers", NULL),
                     REFUSAL_NOT_FOUND);
    struct buffer bytes = {0};
    consume_put(&bytes,
                &(struct consume){.consumer = 1, .queue = slice_of("answers"), .prefetch = 1});
    assert_int_equal(fixture_request(client, FRAME_CONSUME, &bytes), REFUSAL_NOT_FOUND);
    assert_int_equal(fixture->fsm->queues.count, 0);
}

static void the_name_of_an_ended_temporary_queue_can_become_an_ordinary_one(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_kill(make_temporary(*state, "soon"));
    step_kill(make_temporary(*state, "later"));
    assert_int_equal(fixture_call(client, "queue.create", "queue", "soon", NULL), REFUSAL_NONE);
    assert_int_equal(fixture_call(client, "queue.delete", "queue", "soon", NULL), REFUSAL_NONE);
    assert_int_equal(step_send_message(client, "soon", message_with("m")).copies, 1);
    fixture_advance(*state, 24 * HOUR);
    assert_int_equal(step_send_message(client, "later", message_with("m")).copies, 1);
}

static void what_dies_in_a_temporary_queue_is_discarded_unless_its_target_is_fixed(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *owner = make_temporary(fixture, "t");
    step_consume(owner, "t", 1);
    const char *targets[] = {"DLQ.{queue}", "topic:nobody", "failed"};
    for (size_t i = 0; i < 3; i++) {
        step_policy(owner, ">", "dead-letter", targets[i]);
        step_send(owner, "t", "m");
        step_reject(owner, step_expect(owner, "m"));
    }
    assert_int_equal(queue_named(fixture, "t")->counters[COUNTER_DISCARDED], 2);
    assert_int_equal(depth_of(fixture, "failed"), 1);
    assert_int_equal(fixture->fsm->queues.count, 2);
}

static void names_in_the_syntax_of_other_brokers_are_refused(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    const char *names[] = {"sales::billing", "orders?consumer.exclusive=true", "orders.#"};
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(step_try(client, FRAME_SEND, names[i], message_with("m")),
                         REFUSAL_INVALID);
        assert_int_equal(fixture_call(client, "policy.set", "pattern", names[i], "ttl", "1h", NULL),
                         REFUSAL_INVALID);
        assert_int_equal(fixture_call(client, "subscribe", "topic", names[i], "queue", "q", NULL),
                         REFUSAL_INVALID);
        assert_says(client, names[i]);
        assert_int_equal(fixture_call(client, "queue.create", "queue", names[i], NULL),
                         REFUSAL_NONE);
        step_send(client, names[i], "m");
    }
    step_send(client, "really?", "m");
}

static void publications_that_reach_no_queue_are_counted(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "app");
    step_subscribe(client, "heard", "q", NULL);
    step_publish(client, "heard", with_id("m", "id"));
    step_publish(client, "heard", with_id("m", "id"));
    step_publish(client, "unheard", message_with("m"));
    assert_int_equal(fsm_unrouted_publications(fixture->fsm), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(ids_are_remembered_for_five_minutes_unless_a_policy_decides),
        FIXTURE_TEST(a_resent_dead_letter_is_stored_once_for_each_mending),
        FIXTURE_TEST(a_message_goes_round_through_transactions_that_ack_it),
        FIXTURE_TEST(the_ack_of_another_message_lets_no_duplicate_through),
        FIXTURE_TEST(a_late_reply_makes_no_copy_and_fails_no_commit),
        FIXTURE_TEST(no_subscription_or_consumer_brings_an_ended_temporary_queue_back),
        FIXTURE_TEST(the_name_of_an_ended_temporary_queue_can_become_an_ordinary_one),
        FIXTURE_TEST(what_dies_in_a_temporary_queue_is_discarded_unless_its_target_is_fixed),
        FIXTURE_TEST(names_in_the_syntax_of_other_brokers_are_refused),
        FIXTURE_TEST(publications_that_reach_no_queue_are_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
