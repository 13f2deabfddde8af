/* Consumers and listeners: what they settle, and what they make of notices and lost sessions. */
#include "tests/unit/support/mock_transport.h"

enum { FIRST = 1 };

#define TAGS(...) ((const uint64_t[]){__VA_ARGS__, 0})

struct audience {
    struct mock_transport *mock;
    qc_consumer *consumer;
    unsigned calls;
    struct mock_completion completion;
};

static struct consume open_consumer(struct mock_transport *mock)
{
    struct consume consume;
    assert_true(consume_decode(mock_expect_request(mock, FRAME_CONSUME).operation, &consume));
    mock_answer(mock, mock->last_number);
    return consume;
}

static qc_consumer *start(struct mock_transport *mock, qc_mode mode, uint64_t limit)
{
    qc_consumer *consumer = qc_consumer_new(mock->client, "q", mode);
    if (limit)
        qc_consumer_set_limit(consumer, limit);
    assert_int_equal(qc_consumer_start_async(consumer, NULL, NULL), QC_OK);
    mock_serve(mock, 1);
    open_consumer(mock);
    mock_advance(mock, 0);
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
        qc_settle_async(audience->mock->client, qc_message_receipt(message), QC_REJECT, NULL,
                        QC_BY_POLICY, NULL, NULL);
    if (strcmp(body, "close") == 0)
        assert_int_equal(qc_consumer_close(audience->consumer), QC_OK);
    if (strcmp(body, "dawdle") == 0)
        audience->mock->now_ms += 100;
    if (strcmp(body, "stop") == 0)
        qc_stop(audience->mock->client);
    return strcmp(body, "fail") == 0 ? body : NULL;
}

static void hear_end(void *context, const qc_result *result)
{
    mock_record_completion(&((struct audience *)context)->completion, result);
}

static void listen_in(struct mock_transport *mock, qc_mode mode, struct audience *audience)
{
    *audience = (struct audience){.mock = mock, .consumer = start(mock, mode, 0)};
    assert_int_equal(qc_listen(audience->consumer, obey, hear_end, audience), QC_OK);
}

static struct settle expect_settle(struct mock_transport *mock, enum settlement how, uint64_t tag)
{
    struct settle settle;
    assert_true(settle_decode(mock_expect_request(mock, FRAME_SETTLE).operation, &settle));
    assert_int_equal(settle.how, how);
    assert_int_equal(settle.tag, tag);
    return settle;
}

static void expect_told(struct mock_transport *mock, enum frame_type type, uint64_t value)
{
    struct reader in = reader_of(mock_expect_request(mock, type).operation);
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
    struct mock_transport *mock = *state;
    qc_consumer *consumer = start(mock, QC_AUTO, 0);
    for (uint64_t tag = 1; tag <= 3; tag++)
        mock_deliver(mock, FIRST, tag, "x");
    receive(consumer, "x");
    mock_expect_nothing(mock);
    receive(consumer, "x");
    expect_settle(mock, SETTLE_ACK, 1);
    qc_consumer_close_async(consumer, NULL, NULL);
    expect_settle(mock, SETTLE_ACK, 2);
    expect_told(mock, FRAME_CANCEL, 2);
}

static void listener_settles_by_its_result_unless_it_has_settled(void **state)
{
    struct mock_transport *mock = *state;
    struct audience audience;
    listen_in(mock, QC_AUTO, &audience);
    mock_deliver(mock, FIRST, 1, "fine");
    mock_deliver(mock, FIRST, 2, "fail");
    mock_deliver(mock, FIRST, 3, "reject");
    expect_settle(mock, SETTLE_ACK, 1);
    assert_true(slice_is(expect_settle(mock, SETTLE_ROLLBACK, 2).reason, "fail"));
    assert_int_equal(expect_settle(mock, SETTLE_REJECT, 3).id, 0x103);
    mock_expect_nothing(mock);
}

static void manual_listener_only_has_its_failures_settled(void **state)
{
    struct mock_transport *mock = *state;
    struct audience audience;
    listen_in(mock, QC_MANUAL, &audience);
    mock_deliver(mock, FIRST, 1, "fine");
    mock_deliver(mock, FIRST, 2, "fail");
    expect_settle(mock, SETTLE_ROLLBACK, 2);
    mock_expect_nothing(mock);
}

static void transacted_listener_commits_or_drops_its_sends(void **state)
{
    struct mock_transport *mock = *state;
    struct audience audience;
    listen_in(mock, QC_TRANSACTED, &audience);
    mock_deliver(mock, FIRST, 1, "fine");
    mock_deliver(mock, FIRST, 2, "fail");
    struct reader parts = reader_of(mock_expect_request(mock, FRAME_COMMIT).operation);
    enum frame_type type;
    struct slice operation;
    assert_true(part_next(&parts, &type, &operation) && type == FRAME_SEND);
    assert_true(part_next(&parts, &type, &operation) && type == FRAME_SETTLE);
    assert_memory_equal(mock_expect_request(mock, FRAME_ABORT).operation.data, "\4fail\2", 7);
}

static void slow_listener_has_its_ack_written_before_the_next_message(void **state)
{
    struct mock_transport *mock = *state;
    struct audience audience;
    listen_in(mock, QC_AUTO, &audience);
    mock_deliver(mock, FIRST, 1, "dawdle");
    mock_deliver(mock, FIRST, 2, "fine");
    size_t before = mock->written.size;
    client_turn(mock->client);
    assert_int_equal(audience.calls, 1);
    assert_true(mock->written.size > before);
}

static void listener_that_closes_its_consumer_still_has_its_message_acked(void **state)
{
    struct mock_transport *mock = *state;
    struct audience audience;
    listen_in(mock, QC_AUTO, &audience);
    mock_deliver(mock, FIRST, 1, "close");
    mock_deliver(mock, FIRST, 2, "unseen");
    expect_settle(mock, SETTLE_ACK, 1);
    expect_told(mock, FRAME_CANCEL, 1);
    mock_deliver(mock, FIRST, 3, "late");
    mock_expect_nothing(mock);
    assert_int_equal(audience.calls, 1);
}

static void stop_ends_a_run_before_the_next_message(void **state)
{
    struct mock_transport *mock = *state;
    struct audience audience;
    listen_in(mock, QC_AUTO, &audience);
    mock_deliver(mock, FIRST, 1, "stop");
    mock_deliver(mock, FIRST, 2, "fine");
    assert_int_equal(qc_run(mock->client, QC_FOREVER), QC_OK);
    assert_int_equal(audience.calls, 1);
    assert_int_equal(qc_run(mock->client, 10), QC_OK);
    assert_int_equal(audience.calls, 2);
}

static void listeners_ack_outlasts_an_outage(void **state)
{
    struct mock_transport *mock = *state;
    struct audience audience;
    listen_in(mock, QC_AUTO, &audience);
    mock_deliver(mock, FIRST, 5, "fine");
    mock_advance(mock, 120000);
    while (mock->node == 0)
        mock_advance(mock, 1);
    assert_int_equal(mock_serve(mock, 2).last_tag, 5);
    expect_settle(mock, SETTLE_ACK, 5);
}

static void notice_drops_what_was_taken_away_and_credit_makes_up_for_it(void **state)
{
    struct mock_transport *mock = *state;
    qc_consumer *consumer = start(mock, QC_MANUAL, 3);
    mock_deliver(mock, FIRST, 1, "gone");
    mock_deliver(mock, FIRST, 2, "kept");
    mock_deliver(mock, FIRST, 3, "gone");
    mock_notice(mock, FIRST, CONSUMER_STALLED, TAGS(2));
    assert_int_equal(qc_consumer_buffered(consumer), 1);
    mock_expect_nothing(mock);
    receive(consumer, "kept");
    expect_told(mock, FRAME_CREDIT, 2);
}

static void consumer_is_reopened_on_a_new_session_with_what_is_left_of_its_limit(void **state)
{
    struct mock_transport *mock = *state;
    qc_consumer *consumer = start(mock, QC_MANUAL, 3);
    mock_deliver(mock, FIRST, 8, "seen");
    mock_deliver(mock, FIRST, 9, "unseen");
    receive(consumer, "seen");
    mock_disconnect(mock);
    mock_accept(mock);
    mock_expect_attach(mock);
    mock_attached(mock, 0, 0);
    assert_int_equal(mock_expect_attach(mock).last_tag, 0);
    mock_attached(mock, MOCK_SESSION + 1, 1);
    assert_int_equal(open_consumer(mock).credit, 2);
    mock_deliver(mock, FIRST, 1, "new");
    receive(consumer, "new");
}

static void end_of_a_consumer_reaches_its_callback_and_the_run(void **state)
{
    struct mock_transport *mock = *state;
    struct audience audience;
    listen_in(mock, QC_AUTO, &audience);
    mock_deliver(mock, FIRST, 1, "unseen");
    mock_notice(mock, FIRST, CONSUMER_ENDED, TAGS(0));
    assert_int_equal(qc_run(mock->client, QC_FOREVER), QC_REFUSED);
    assert_string_equal(qc_error(mock->client), "the queue was deleted");
    mock_assert_completed(&audience.completion, QC_REFUSED);
    assert_int_equal(audience.calls, 0);
}

static void poll_ends_after_the_listener_and_is_repeated_after_a_stall(void **state)
{
    struct mock_transport *mock = *state;
    struct audience audience;
    struct mock_completion polled = {0};
    listen_in(mock, QC_MANUAL, &audience);
    qc_consumer_poll_async(audience.consumer, mock_record_completion, &polled);
    uint64_t id = mock_expect_query(mock, "consumer.poll");
    mock_notice(mock, FIRST, CONSUMER_STALLED, TAGS(0));
    mock_result(mock, id, NULL, (struct slice){0});
    expect_told(mock, FRAME_CREDIT, 0);
    id = mock_expect_query(mock, "consumer.poll");
    mock_deliver(mock, FIRST, 1, "dawdle");
    mock_deliver(mock, FIRST, 2, "fine");
    mock_result(mock, id, NULL, (struct slice){0});
    client_turn(mock->client);
    assert_int_equal(polled.count, 0);
    mock_advance(mock, 0);
    assert_int_equal(audience.calls, 2);
    mock_assert_completed(&polled, QC_OK);
}

static void answer_polls(struct mock_transport *mock)
{
    for (struct frame frame; mock_next(mock, &frame);)
        if (frame.type == FRAME_QUERY)
            mock_result(mock, frame.payload.data[0], NULL, (struct slice){0});
}

static void queue_is_empty_only_on_the_leaders_word(void **state)
{
    struct mock_transport *mock = *state;
    qc_consumer *consumer = start(mock, QC_MANUAL, 0);
    qc_message *message;
    qc_set_timeout(mock->client, 200);
    assert_int_equal(qc_receive(consumer, 0, &message), QC_NOT_DONE);
    mock->meanwhile = answer_polls;
    uint64_t start_ms = mock->now_ms;
    assert_int_equal(qc_receive(consumer, 50, &message), QC_EMPTY);
    assert_int_equal(mock->now_ms - start_ms, 51);
    qc_stop(mock->client);
    assert_int_equal(qc_receive(consumer, QC_FOREVER, &message), QC_EMPTY);
    assert_null(message);
}

static void consumer_that_never_reached_the_cluster_fails_in_time_and_closes_at_once(void **state)
{
    struct mock_transport *mock = *state;
    qc_consumer *consumer = qc_consumer_new(mock->client, "q", QC_AUTO);
    qc_message *message;
    uint64_t start_ms = mock->now_ms;
    assert_int_equal(qc_receive(consumer, QC_FOREVER, &message), QC_NOT_DONE);
    assert_int_equal(qc_consumer_close(consumer), QC_OK);
    assert_int_equal(qc_close(mock->client), QC_OK);
    assert_int_equal(mock->now_ms - start_ms, 10001);
}

static void consumer_whose_setter_failed_does_not_start(void **state)
{
    struct mock_transport *mock = *state;
    qc_consumer *consumer = qc_consumer_new(mock->client, "q", QC_AUTO);
    assert_int_equal(qc_consumer_set_prefetch(consumer, 0), QC_INVALID);
    assert_int_equal(qc_consumer_start(consumer), QC_INVALID);
    assert_contains(qc_error(mock->client), "prefetch");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(automatic_mode_acks_at_the_next_receive_and_at_close),
        MOCK_TEST(listener_settles_by_its_result_unless_it_has_settled),
        MOCK_TEST(manual_listener_only_has_its_failures_settled),
        MOCK_TEST(transacted_listener_commits_or_drops_its_sends),
        MOCK_TEST(slow_listener_has_its_ack_written_before_the_next_message),
        MOCK_TEST(listener_that_closes_its_consumer_still_has_its_message_acked),
        MOCK_TEST(stop_ends_a_run_before_the_next_message),
        MOCK_TEST(listeners_ack_outlasts_an_outage),
        MOCK_TEST(notice_drops_what_was_taken_away_and_credit_makes_up_for_it),
        MOCK_TEST(consumer_is_reopened_on_a_new_session_with_what_is_left_of_its_limit),
        MOCK_TEST(end_of_a_consumer_reaches_its_callback_and_the_run),
        MOCK_TEST(poll_ends_after_the_listener_and_is_repeated_after_a_stall),
        MOCK_TEST(queue_is_empty_only_on_the_leaders_word),
        MOCK_TEST(consumer_that_never_reached_the_cluster_fails_in_time_and_closes_at_once),
        MOCK_TEST(consumer_whose_setter_failed_does_not_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
