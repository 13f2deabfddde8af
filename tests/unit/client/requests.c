/* Requests take effect once and in order, and each ends with the status that is true of it. */
#include "client/session/claim.h"
#include "tests/unit/support/mock_transport.h"

static void expect_send(struct mock_transport *mock, uint64_t number, const char *body)
{
    struct request request = mock_expect_request(mock, FRAME_SEND);
    struct send send;
    assert_int_equal(request.number, number);
    assert_true(send_decode(request.operation, &send));
    assert_true(slice_is(send.message.body, body));
}

static void send_is_confirmed_with_its_id(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion completion = {0};
    mock_advance(mock, 5000);
    assert_int_equal(mock->connects, 0);
    mock_send(mock, "one", &completion);
    assert_int_equal(mock_serve(mock, 1).session, 0);
    expect_send(mock, 1, "one");
    mock_confirm(mock, 1);
    mock_assert_completed(&completion, QC_OK);
    assert_string_equal(completion.id, "1");
    mock_advance(mock, 600000);
    mock_expect_nothing(mock);
}

static void resume_resends_only_what_the_cluster_lacks(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion completion[3] = {0};
    mock_send(mock, "one", &completion[0]);
    mock_send(mock, "two", &completion[1]);
    mock_send(mock, "three", &completion[2]);
    struct attach first = mock_serve(mock, 1);
    expect_send(mock, 1, "one");
    mock_confirm(mock, 1);
    mock_disconnect(mock);
    struct attach second = mock_serve(mock, 3);
    assert_int_equal(second.session, MOCK_SESSION);
    assert_int_equal(second.token, first.token);
    assert_int_equal(second.attempt, first.attempt + 1);
    assert_int_equal(second.oldest_unanswered, 2);
    expect_send(mock, 3, "three");
    mock_expect_nothing(mock);
    for (uint64_t number = 1; number <= 3; number++) {
        mock_confirm(mock, number);
        mock_assert_completed(&completion[number - 1], QC_OK);
    }
}

static void request_that_never_left_is_not_done_and_uses_no_number(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion brief = {0};
    mock_send(mock, "before", NULL);
    qc_set_timeout(mock->client, 100);
    mock_send(mock, "brief", &brief);
    qc_set_timeout(mock->client, 10000);
    mock_send(mock, "after", NULL);
    mock_advance(mock, 100);
    assert_int_equal(brief.count, 0);
    mock_advance(mock, 1);
    mock_assert_completed(&brief, QC_NOT_DONE);
    assert_contains(brief.text, "a:1");
    mock_serve(mock, 1);
    expect_send(mock, 1, "before");
    expect_send(mock, 2, "after");
}

static void skip_stands_in_for_a_request_of_unknown_outcome(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion lost = {0}, next = {0};
    qc_set_timeout(mock->client, 100);
    mock_send(mock, "lost", &lost);
    mock_serve(mock, 1);
    mock_advance(mock, 101);
    mock_assert_completed(&lost, QC_UNKNOWN);
    mock_disconnect(mock);
    mock_send(mock, "next", &next);
    mock_serve(mock, 1);
    assert_int_equal(mock_expect_request(mock, FRAME_SKIP).number, 1);
    expect_send(mock, 2, "next");
    mock_answer(mock, 1);
    mock_confirm(mock, 2);
    mock_assert_completed(&lost, QC_UNKNOWN);
    mock_assert_completed(&next, QC_OK);
}

static void forgotten_session_leaves_only_sent_requests_unknown(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion sent = {0}, unsent = {0};
    mock_send(mock, "sent", &sent);
    struct attach old = mock_serve(mock, 1);
    mock_disconnect(mock);
    mock_send(mock, "unsent", &unsent);
    mock_accept(mock);
    mock_expect_attach(mock);
    mock_attached(mock, 0, 0);
    mock_assert_completed(&sent, QC_UNKNOWN);
    struct attach fresh = mock_expect_attach(mock);
    assert_int_equal(fresh.session, 0);
    assert_int_not_equal(fresh.token, old.token);
    mock_attached(mock, MOCK_SESSION + 1, 1);
    expect_send(mock, 1, "unsent");
    mock_confirm(mock, 1);
    mock_assert_completed(&unsent, QC_OK);
}

static void client_that_lost_its_client_id_starts_no_new_session(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion lost = {0}, unsent = {0};
    client_on_claim_lost(mock->client, mock_record_completion, &lost);
    assert_int_equal(client_claim_async(mock->client, "billing", "1", NULL, NULL), QC_OK);
    mock_serve(mock, 1);
    mock_disconnect(mock);
    mock_send(mock, "unsent", &unsent);
    mock_accept(mock);
    mock_expect_attach(mock);
    mock_attached(mock, 0, 0);
    mock_assert_completed(&lost, QC_REFUSED);
    mock_assert_completed(&unsent, QC_REFUSED);
    assert_int_equal(client_claim_async(mock->client, "billing", "1", NULL, NULL), QC_REFUSED);
    mock_expect_nothing(mock);
}

static void cluster_that_lost_count_is_not_trusted(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion completion = {0};
    mock_send(mock, "one", &completion);
    mock_serve(mock, 1);
    mock_disconnect(mock);
    mock_serve(mock, 9);
    mock_assert_completed(&completion, QC_UNKNOWN);
}

static void window_bounds_requests_even_after_they_time_out(void **state)
{
    struct mock_transport *mock = *state;
    qc_set_timeout(mock->client, 100);
    for (unsigned i = 0; i < LIMIT_WINDOW; i++)
        mock_send(mock, "x", NULL);
    assert_int_equal(qc_connect_async(mock->client, NULL, NULL), QC_BUSY);
    mock_serve(mock, 1);
    for (unsigned i = 1; i <= LIMIT_WINDOW; i++)
        expect_send(mock, i, "x");
    mock_advance(mock, 101);
    assert_int_equal(qc_flush(mock->client), QC_UNKNOWN);
    assert_int_equal(qc_flush(mock->client), QC_OK);
    mock_send(mock, "later", NULL);
    mock_expect_nothing(mock);
    mock_confirm(mock, 1);
    assert_int_equal(mock_expect_request(mock, FRAME_SEND).oldest_unanswered, 2);
}

static void requests_behind_a_full_transport_stay_unsent(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion begun = {0}, behind = {0};
    qc_set_timeout(mock->client, 100);
    mock_send(mock, "begun", &begun);
    mock_serve(mock, 1);
    mock->room = 3;
    mock_advance(mock, 0);
    mock_send(mock, "behind", &behind);
    mock_advance(mock, 101);
    mock_assert_completed(&begun, QC_UNKNOWN);
    mock_assert_completed(&behind, QC_NOT_DONE);
    mock->room = SIZE_MAX;
    client_turn(mock->client);
    expect_send(mock, 1, "begun");
    mock_expect_nothing(mock);
}

static void query_keeps_its_place_and_is_asked_again_after_a_break(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion completion = {0};
    mock_send(mock, "before", NULL);
    qc_admin_step_async(mock->client, "queue.list", NULL, NULL, mock_record_completion,
                        &completion);
    mock_send(mock, "after", NULL);
    for (int round = 0; round < 2; round++) {
        mock_serve(mock, 1);
        expect_send(mock, 1, "before");
        uint64_t id = mock_expect_query(mock, "queue.list");
        expect_send(mock, 2, "after");
        if (round == 0)
            mock_disconnect(mock);
        else
            mock_result(mock, id, NULL, (struct slice){0});
    }
    mock_assert_completed(&completion, QC_OK);
}

static void queries_need_no_session_and_keep_to_their_limit(void **state)
{
    struct mock_transport *mock = *state;
    for (unsigned i = 0; i <= LIMIT_QUERIES; i++)
        qc_admin_step_async(mock->client, "status", NULL, NULL, NULL, NULL);
    mock_accept(mock);
    uint64_t id = 0;
    for (unsigned i = 0; i < LIMIT_QUERIES; i++)
        id = mock_expect_query(mock, "status");
    mock_expect_nothing(mock);
    mock_result(mock, id, NULL, (struct slice){0});
    mock_expect_query(mock, "status");
}

static void only_a_query_that_states_a_goal_can_be_of_unknown_outcome(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion status = {0}, transfer = {0};
    qc_admin_step_async(mock->client, "status", NULL, NULL, mock_record_completion, &status);
    qc_admin_step_async(mock->client, "cluster.transfer", NULL, NULL, mock_record_completion,
                        &transfer);
    mock_accept(mock);
    mock_advance(mock, 10001);
    mock_assert_completed(&status, QC_NOT_DONE);
    mock_assert_completed(&transfer, QC_UNKNOWN);
}

static void bad_calls_are_refused_before_any_connection(void **state)
{
    struct mock_transport *mock = *state;
    qc_message *message = qc_message_new("", 0);
    assert_int_equal(qc_send(mock->client, "a..b", message), QC_REFUSED);
    assert_int_equal(qc_result_refusal(qc_last(mock->client)), QC_REFUSAL_INVALID);
    assert_int_equal(qc_send(mock->client, "q", NULL), QC_NO_MEMORY);
    assert_int_equal(qc_send(NULL, "q", message), QC_NO_MEMORY);
    assert_int_equal(qc_ack(mock->client, message), QC_INVALID);
    assert_int_equal(qc_settle(mock->client, "12", QC_ACK, NULL, QC_BY_POLICY), QC_REFUSED);
    assert_int_equal(qc_settle(mock->client, "1-2", QC_EXTEND, NULL, -5), QC_INVALID);
    qc_message_set_priority(message, 10);
    assert_int_equal(qc_send(mock->client, "q", message), QC_INVALID);
    assert_contains(qc_error(mock->client), "priority");
    qc_message_free(message);
    mock_open(mock, "a:1, nowhere", NULL);
    assert_int_equal(qc_connect(mock->client), QC_INVALID);
    assert_contains(qc_error(mock->client), "'nowhere' has no port");
    assert_int_equal(qc_close(mock->client), QC_OK);
    assert_int_equal(mock->connects, 0);
}

static void try_to_block(void *context, const qc_result *result)
{
    struct mock_transport *mock = context;
    assert_int_equal(qc_result_status(result), QC_OK);
    assert_int_equal(qc_flush(mock->client), QC_INVALID);
    mock_send(mock, "chained", NULL);
}

static void callback_may_send_but_not_block(void **state)
{
    struct mock_transport *mock = *state;
    qc_connect_async(mock->client, try_to_block, mock);
    mock_serve(mock, 1);
    expect_send(mock, 1, "chained");
}

static void failed_commit_rolls_back_what_it_received(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion completion = {0};
    qc_tx *tx = qc_tx_begin(mock->client);
    qc_tx_settle(tx, "5-7", QC_ACK, NULL, QC_BY_POLICY);
    assert_int_equal(qc_tx_commit_async(tx, mock_record_completion, &completion), QC_OK);
    mock_serve(mock, 1);
    struct reader parts = reader_of(mock_expect_request(mock, FRAME_COMMIT).operation);
    enum frame_type type;
    struct slice operation;
    assert_true(part_next(&parts, &type, &operation) && reader_done(&parts));
    mock_refuse(mock, 1, REFUSAL_QUEUE_FULL, "full\n");
    mock_assert_completed(&completion, QC_REFUSED);
    assert_int_equal(completion.refusal, QC_REFUSAL_QUEUE_FULL);
    assert_true(slice_is(mock_expect_request(mock, FRAME_ABORT).operation, "\5full?\5\7"));
}

static void transaction_past_its_limit_fails_whole(void **state)
{
    struct mock_transport *mock = *state;
    qc_message *message = qc_message_new("x", 1);
    qc_tx *tx = qc_tx_begin(mock->client);
    for (unsigned i = 0; i < LIMIT_TRANSACTION_OPERATIONS; i++)
        assert_int_equal(qc_tx_send(tx, "q", message), QC_OK);
    qc_message_free(message);
    assert_int_equal(qc_tx_settle(tx, "5-7", QC_ACK, NULL, QC_BY_POLICY), QC_REFUSED);
    assert_int_equal(qc_tx_commit_async(tx, NULL, NULL), QC_REFUSED);
    assert_int_equal(qc_result_refusal(qc_last(mock->client)), QC_REFUSAL_LIMIT);
    mock_serve(mock, 1);
    mock_expect_request(mock, FRAME_ABORT);
    mock_expect_nothing(mock);
}

static void close_says_goodbye_only_after_the_last_answer(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion closed = {0};
    mock_send(mock, "one", NULL);
    qc_close_async(mock->client, mock_record_completion, &closed);
    mock_serve(mock, 1);
    expect_send(mock, 1, "one");
    mock_expect_nothing(mock);
    mock_refuse(mock, 1, REFUSAL_QUEUE_FULL, "full");
    mock_answer(mock, mock_expect_request(mock, FRAME_BYE).number);
    mock_advance(mock, 0);
    mock_assert_completed(&closed, QC_REFUSED);
    assert_int_equal(mock->node, 0);
    assert_int_equal(qc_connect_async(mock->client, NULL, NULL), QC_INVALID);
}

static void close_is_bounded_and_completes_each_request_once(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion sent = {0}, unsent = {0}, query = {0};
    mock_send(mock, "sent", &sent);
    mock_serve(mock, 1);
    mock_disconnect(mock);
    mock_send(mock, "unsent", &unsent);
    qc_admin_step_async(mock->client, "status", NULL, NULL, mock_record_completion, &query);
    qc_set_timeout(mock->client, 200);
    uint64_t start_ms = mock->now_ms;
    qc_close(mock->client);
    assert_int_equal(mock->now_ms - start_ms, 201);
    mock_assert_completed(&sent, QC_UNKNOWN);
    mock_assert_completed(&unsent, QC_NOT_DONE);
    mock_assert_completed(&query, QC_NOT_DONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(send_is_confirmed_with_its_id),
        MOCK_TEST(resume_resends_only_what_the_cluster_lacks),
        MOCK_TEST(request_that_never_left_is_not_done_and_uses_no_number),
        MOCK_TEST(skip_stands_in_for_a_request_of_unknown_outcome),
        MOCK_TEST(forgotten_session_leaves_only_sent_requests_unknown),
        MOCK_TEST(client_that_lost_its_client_id_starts_no_new_session),
        MOCK_TEST(cluster_that_lost_count_is_not_trusted),
        MOCK_TEST(window_bounds_requests_even_after_they_time_out),
        MOCK_TEST(requests_behind_a_full_transport_stay_unsent),
        MOCK_TEST(query_keeps_its_place_and_is_asked_again_after_a_break),
        MOCK_TEST(queries_need_no_session_and_keep_to_their_limit),
        MOCK_TEST(only_a_query_that_states_a_goal_can_be_of_unknown_outcome),
        MOCK_TEST(bad_calls_are_refused_before_any_connection),
        MOCK_TEST(callback_may_send_but_not_block),
        MOCK_TEST(failed_commit_rolls_back_what_it_received),
        MOCK_TEST(transaction_past_its_limit_fails_whole),
        MOCK_TEST(close_says_goodbye_only_after_the_last_answer),
        MOCK_TEST(close_is_bounded_and_completes_each_request_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
