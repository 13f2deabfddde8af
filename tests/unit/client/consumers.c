/* Consumers and listeners: what they settle, and what they make of notices and lost sessions. */
#include "tests/unit/support/mock_transport.h"

enum { FIRST = 1 };

#define TAGS(...) ((const uint64_t[]){__VA_ARGS__, 0})

struct audience {
    struct stage *stage;
    qc_consumer *consumer;
    unsigned calls;
    struct heard heard;
};

static struct consume open_consumer(struct stage *stage)
{
    struct consume consume;
    assert_true(consume_decode(stage_expect_request(stage, FRAME_CONSUME).operation, &consume));
    stage_answer(stage, stage->last_number);
    return consume;
}

static qc_consumer *start(struct stage *stage, qc_mode mode, uint64_t limit)
{
    qc_consumer *consumer = qc_consumer_new(stage->client, "q", mode);
    if (limit)
        qc_consumer_set_limit(consumer, limit);
    assert_int_equal(qc_consumer_start_async(consumer, NULL, NULL), QC_OK);
    stage_serve(stage, 1);
    open_consumer(stage);
    stage_pass(stage, 0);
    return consumer;
}

/* Does what the body says. */
static const char *obey(void *context, qc_message *message, qc_tx *tx)
{
    struct audience *audience = context;
    const char *body = qc_message_body(message, NULL);
    audience->calls++;
    if (tx)
        qc_tx_send(tx, "out", message);
    if (strcmp(body, "reject") == 0)
        qc_settle_async(audience->stage->client, qc_message_receipt(message), QC_REJECT, NULL,
                        QC_BY_POLICY, NULL, NULL);
    if (strcmp(body, "close") == 0)
        assert_int_equal(qc_consumer_close(audience->consumer), QC_OK);
    if (strcmp(body, "dawdle") == 0)
        audience->stage->now_ms += 100;
    if (strcmp(body, "stop") == 0)
        qc_stop(audience->stage->client);
    return strcmp(body, "fail") == 0 ? body : NULL;
}

static void hear_end(void *context, const qc_result *result)
{
    stage_hear(&((struct audience *)context)->heard, result);
}

static void listen_in(struct stage *stage, qc_mode mode, struct audience *audience)
{
    *audience = (struct audience){.stage = stage, .consumer = start(stage, mode, 0)};
    assert_int_equal(qc_listen(audience->consumer, obey, hear_end, audience), QC_OK);
}

static struct settle expect_settle(struct stage *stage, enum settlement how, uint64_t tag)
{
    struct settle settle;
    assert_true(settle_decode(stage_expect_request(stage, FRAME_SETTLE).operation, &settle));
    assert_int_equal(settle.how, how);
    assert_int_equal(settle.tag, tag);
    return settle;
}

static void expect_told(struct stage *stage, enum frame_type type, uint64_t value)
{
    struct reader in = reader_of(stage_expect_request(stage, type).operation);
    assert_int_equal(get_varint(&in), FIRST);
    assert_int_equal(get_varint(&in), value);
}

static void receive(qc_consumer *consumer, const char *body)
{
    qc_message *message;
    assert_int_equal(qc_receive(consumer, 0, &message), QC_OK);
    assert_string_equal(qc_message_body(message, NULL), body);
    qc_message_free(message);
}

static void automatic_mode_acks_at_the_next_receive_and_at_close(void **state)
{
    struct stage *stage = *state;
    qc_consumer *consumer = start(stage, QC_AUTO, 0);
    for (uint64_t tag = 1; tag <= 3; tag++)
        stage_deliver(stage, FIRST, tag, "x");
    receive(consumer, "x");
    stage_expect_nothing(stage);
    receive(consumer, "x");
    expect_settle(stage, SETTLE_ACK, 1);
    qc_consumer_close_async(consumer, NULL, NULL);
    expect_settle(stage, SETTLE_ACK, 2);
    expect_told(stage, FRAME_CANCEL, 2);
}

static void listener_settles_by_its_result_unless_it_has_settled(void **state)
{
    struct stage *stage = *state;
    struct audience audience;
    listen_in(stage, QC_AUTO, &audience);
    stage_deliver(stage, FIRST, 1, "fine");
    stage_deliver(stage, FIRST, 2, "fail");
    stage_deliver(stage, FIRST, 3, "reject");
    expect_settle(stage, SETTLE_ACK, 1);
    assert_true(slice_is(expect_settle(stage, SETTLE_ROLLBACK, 2).reason, "fail"));
    assert_int_equal(expect_settle(stage, SETTLE_REJECT, 3).id, 0x103);
    stage_expect_nothing(stage);
}

static void manual_listener_only_has_its_failures_settled(void **state)
{
    struct stage *stage = *state;
    struct audience audience;
    listen_in(stage, QC_MANUAL, &audience);
    stage_deliver(stage, FIRST, 1, "fine");
    stage_deliver(stage, FIRST, 2, "fail");
    expect_settle(stage, SETTLE_ROLLBACK, 2);
    stage_expect_nothing(stage);
}

static void transacted_listener_commits_or_drops_its_sends(void **state)
{
    struct stage *stage = *state;
    struct audience audience;
    listen_in(stage, QC_TRANSACTED, &audience);
    stage_deliver(stage, FIRST, 1, "fine");
    stage_deliver(stage, FIRST, 2, "fail");
    struct reader parts = reader_of(stage_expect_request(stage, FRAME_COMMIT).operation);
    enum frame_type type;
    struct slice operation;
    assert_true(part_next(&parts, &type, &operation) && type == FRAME_SEND);
    assert_true(part_next(&parts, &type, &operation) && type == FRAME_SETTLE);
    assert_memory_equal(stage_expect_request(stage, FRAME_ABORT).operation.data, "\4fail\2", 7);
}

static void slow_listener_has_its_ack_written_before_the_next_message(void **state)
{
    struct stage *stage = *state;
    struct audience audience;
    listen_in(stage, QC_AUTO, &audience);
    stage_deliver(stage, FIRST, 1, "dawdle");
    stage_deliver(stage, FIRST, 2, "fine");
    size_t before = stage->written.size;
    client_turn(stage->client);
    assert_int_equal(audience.calls, 1);
    assert_true(stage->written.size > before);
}

static void listener_that_closes_its_consumer_still_has_its_message_acked(void **state)
{
    struct stage *stage = *state;
    struct audience audience;
    listen_in(stage, QC_AUTO, &audience);
    stage_deliver(stage, FIRST, 1, "close");
    stage_deliver(stage, FIRST, 2, "unseen");
    expect_settle(stage, SETTLE_ACK, 1);
    expect_told(stage, FRAME_CANCEL, 1);
    stage_deliver(stage, FIRST, 3, "late");
    stage_expect_nothing(stage);
    assert_int_equal(audience.calls, 1);
}

static void stop_ends_a_run_before_the_next_message(void **state)
{
    struct stage *stage = *state;
    struct audience audience;
    listen_in(stage, QC_AUTO, &audience);
    stage_deliver(stage, FIRST, 1, "stop");
    stage_deliver(stage, FIRST, 2, "fine");
    assert_int_equal(qc_run(stage->client, QC_FOREVER), QC_OK);
    assert_int_equal(audience.calls, 1);
    assert_int_equal(qc_run(stage->client, 10), QC_OK);
    assert_int_equal(audience.calls, 2);
}

static void listeners_ack_outlasts_an_outage(void **state)
{
    struct stage *stage = *state;
    struct audience audience;
    listen_in(stage, QC_AUTO, &audience);
    stage_deliver(stage, FIRST, 5, "fine");
    stage_pass(stage, 120000);
    while (stage->node == 0)
        stage_pass(stage, 1);
    assert_int_equal(stage_serve(stage, 2).last_tag, 5);
    expect_settle(stage, SETTLE_ACK, 5);
}

static void notice_drops_what_was_taken_away_and_credit_makes_up_for_it(void **state)
{
    struct stage *stage = *state;
    qc_consumer *consumer = start(stage, QC_MANUAL, 3);
    stage_deliver(stage, FIRST, 1, "gone");
    stage_deliver(stage, FIRST, 2, "kept");
    stage_deliver(stage, FIRST, 3, "gone");
    stage_notice(stage, FIRST, CONSUMER_STALLED, TAGS(2));
    assert_int_equal(qc_consumer_buffered(consumer), 1);
    stage_expect_nothing(stage);
    receive(consumer, "kept");
    expect_told(stage, FRAME_CREDIT, 2);
}

static void consumer_is_reopened_on_a_new_session_with_what_is_left_of_its_limit(void **state)
{
    struct stage *stage = *state;
    qc_consumer *consumer = start(stage, QC_MANUAL, 3);
    stage_deliver(stage, FIRST, 8, "seen");
    stage_deliver(stage, FIRST, 9, "unseen");
    receive(consumer, "seen");
    stage_break(stage);
    stage_accept(stage);
    stage_expect_attach(stage);
    stage_attached(stage, 0, 0);
    assert_int_equal(stage_expect_attach(stage).last_tag, 0);
    stage_attached(stage, STAGE_SESSION + 1, 1);
    assert_int_equal(open_consumer(stage).credit, 2);
    stage_deliver(stage, FIRST, 1, "new");
    receive(consumer, "new");
}

static void end_of_a_consumer_reaches_its_callback_and_the_run(void **state)
{
    struct stage *stage = *state;
    struct audience audience;
    listen_in(stage, QC_AUTO, &audience);
    stage_deliver(stage, FIRST, 1, "unseen");
    stage_notice(stage, FIRST, CONSUMER_ENDED, TAGS(0));
    assert_int_equal(qc_run(stage->client, QC_FOREVER), QC_REFUSED);
    assert_string_equal(qc_error(stage->client), "the queue was deleted");
    stage_assert_heard(&audience.heard, QC_REFUSED);
    assert_int_equal(audience.calls, 0);
}

static void poll_ends_after_the_listener_and_is_repeated_after_a_stall(void **state)
{
    struct stage *stage = *state;
    struct audience audience;
    struct heard polled = {0};
    listen_in(stage, QC_MANUAL, &audience);
    qc_consumer_poll_async(audience.consumer, stage_hear, &polled);
    uint64_t id = stage_expect_query(stage, "consumer.poll");
    stage_notice(stage, FIRST, CONSUMER_STALLED, TAGS(0));
    stage_result(stage, id, NULL, (struct slice){0});
    expect_told(stage, FRAME_CREDIT, 0);
    id = stage_expect_query(stage, "consumer.poll");
    stage_deliver(stage, FIRST, 1, "dawdle");
    stage_deliver(stage, FIRST, 2, "fine");
    stage_result(stage, id, NULL, (struct slice){0});
    client_turn(stage->client);
    assert_int_equal(polled.count, 0);
    stage_pass(stage, 0);
    assert_int_equal(audience.calls, 2);
    stage_assert_heard(&polled, QC_OK);
}

static void answer_polls(struct stage *stage)
{
    for (struct frame frame; stage_next(stage, &frame);)
        if (frame.type == FRAME_QUERY)
            stage_result(stage, frame.payload.data[0], NULL, (struct slice){0});
}

static void queue_is_empty_only_on_the_leaders_word(void **state)
{
    struct stage *stage = *state;
    qc_consumer *consumer = start(stage, QC_MANUAL, 0);
    qc_message *message;
    qc_set_timeout(stage->client, 200);
    assert_int_equal(qc_receive(consumer, 0, &message), QC_NOT_DONE);
    stage->meanwhile = answer_polls;
    uint64_t start_ms = stage->now_ms;
    assert_int_equal(qc_receive(consumer, 50, &message), QC_EMPTY);
    assert_int_equal(stage->now_ms - start_ms, 51);
    qc_stop(stage->client);
    assert_int_equal(qc_receive(consumer, QC_FOREVER, &message), QC_EMPTY);
    assert_null(message);
}

static void consumer_that_never_reached_the_cluster_fails_in_time_and_closes_at_once(void **state)
{
    struct stage *stage = *state;
    qc_consumer *consumer = qc_consumer_new(stage->client, "q", QC_AUTO);
    qc_message *message;
    uint64_t start_ms = stage->now_ms;
    assert_int_equal(qc_receive(consumer, QC_FOREVER, &message), QC_NOT_DONE);
    assert_int_equal(qc_consumer_close(consumer), QC_OK);
    assert_int_equal(qc_close(stage->client), QC_OK);
    assert_int_equal(stage->now_ms - start_ms, 10001);
}

static void consumer_whose_setter_failed_does_not_start(void **state)
{
    struct stage *stage = *state;
    qc_consumer *consumer = qc_consumer_new(stage->client, "q", QC_AUTO);
    assert_int_equal(qc_consumer_set_prefetch(consumer, 0), QC_INVALID);
    assert_int_equal(qc_consumer_start(consumer), QC_INVALID);
    assert_contains(qc_error(stage->client), "prefetch");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STAGE_TEST(automatic_mode_acks_at_the_next_receive_and_at_close),
        STAGE_TEST(listener_settles_by_its_result_unless_it_has_settled),
        STAGE_TEST(manual_listener_only_has_its_failures_settled),
        STAGE_TEST(transacted_listener_commits_or_drops_its_sends),
        STAGE_TEST(slow_listener_has_its_ack_written_before_the_next_message),
        STAGE_TEST(listener_that_closes_its_consumer_still_has_its_message_acked),
        STAGE_TEST(stop_ends_a_run_before_the_next_message),
        STAGE_TEST(listeners_ack_outlasts_an_outage),
        STAGE_TEST(notice_drops_what_was_taken_away_and_credit_makes_up_for_it),
        STAGE_TEST(consumer_is_reopened_on_a_new_session_with_what_is_left_of_its_limit),
        STAGE_TEST(end_of_a_consumer_reaches_its_callback_and_the_run),
        STAGE_TEST(poll_ends_after_the_listener_and_is_repeated_after_a_stall),
        STAGE_TEST(queue_is_empty_only_on_the_leaders_word),
        STAGE_TEST(consumer_that_never_reached_the_cluster_fails_in_time_and_closes_at_once),
        STAGE_TEST(consumer_whose_setter_failed_does_not_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
