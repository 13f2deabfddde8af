/* Requests take effect once and in order, and each ends with the status that is true of it. */
#include "tests/unit/support/mock_transport.h"

static void expect_send(struct stage *stage, uint64_t number, const char *body)
{
    struct request request = stage_expect_request(stage, FRAME_SEND);
    struct send send;
    assert_int_equal(request.number, number);
    assert_true(send_decode(request.operation, &send));
    assert_true(slice_is(send.message.body, body));
}

static void send_is_confirmed_with_its_id(void **state)
{
    struct stage *stage = *state;
    struct heard heard = {0};
    stage_pass(stage, 5000);
    assert_int_equal(stage->connects, 0);
    stage_send(stage, "one", &heard);
    assert_int_equal(stage_serve(stage, 1).session, 0);
    expect_send(stage, 1, "one");
    stage_confirm(stage, 1);
    stage_assert_heard(&heard, QC_OK);
    assert_string_equal(heard.id, "1");
    stage_pass(stage, 600000);
    stage_expect_nothing(stage);
}

static void resume_resends_only_what_the_cluster_lacks(void **state)
{
    struct stage *stage = *state;
    struct heard heard[3] = {0};
    stage_send(stage, "one", &heard[0]);
    stage_send(stage, "two", &heard[1]);
    stage_send(stage, "three", &heard[2]);
    struct attach first = stage_serve(stage, 1);
    expect_send(stage, 1, "one");
    stage_confirm(stage, 1);
    stage_break(stage);
    struct attach second = stage_serve(stage, 3);
    assert_int_equal(second.session, STAGE_SESSION);
    assert_int_equal(second.token, first.token);
    assert_int_equal(second.attempt, first.attempt + 1);
    assert_int_equal(second.oldest_unanswered, 2);
    expect_send(stage, 3, "three");
    stage_expect_nothing(stage);
    for (uint64_t number = 1; number <= 3; number++) {
        stage_confirm(stage, number);
        stage_assert_heard(&heard[number - 1], QC_OK);
    }
}

static void request_that_never_left_is_not_done_and_uses_no_number(void **state)
{
    struct stage *stage = *state;
    struct heard brief = {0};
    stage_send(stage, "before", NULL);
    qc_set_timeout(stage->client, 100);
    stage_send(stage, "brief", &brief);
    qc_set_timeout(stage->client, 10000);
    stage_send(stage, "after", NULL);
    stage_pass(stage, 100);
    assert_int_equal(brief.count, 0);
    stage_pass(stage, 1);
    stage_assert_heard(&brief, QC_NOT_DONE);
    assert_contains(brief.text, "a:1");
    stage_serve(stage, 1);
    expect_send(stage, 1, "before");
    expect_send(stage, 2, "after");
}

static void skip_stands_in_for_a_request_of_unknown_outcome(void **state)
{
    struct stage *stage = *state;
    struct heard lost = {0}, next = {0};
    qc_set_timeout(stage->client, 100);
    stage_send(stage, "lost", &lost);
    stage_serve(stage, 1);
    stage_pass(stage, 101);
    stage_assert_heard(&lost, QC_UNKNOWN);
    stage_break(stage);
    stage_send(stage, "next", &next);
    stage_serve(stage, 1);
    assert_int_equal(stage_expect_request(stage, FRAME_SKIP).number, 1);
    expect_send(stage, 2, "next");
    stage_answer(stage, 1);
    stage_confirm(stage, 2);
    stage_assert_heard(&lost, QC_UNKNOWN);
    stage_assert_heard(&next, QC_OK);
}

static void forgotten_session_leaves_only_sent_requests_unknown(void **state)
{
    struct stage *stage = *state;
    struct heard sent = {0}, unsent = {0};
    stage_send(stage, "sent", &sent);
    struct attach old = stage_serve(stage, 1);
    stage_break(stage);
    stage_send(stage, "unsent", &unsent);
    stage_accept(stage);
    stage_expect_attach(stage);
    stage_attached(stage, 0, 0);
    stage_assert_heard(&sent, QC_UNKNOWN);
    struct attach fresh = stage_expect_attach(stage);
    assert_int_equal(fresh.session, 0);
    assert_int_not_equal(fresh.token, old.token);
    stage_attached(stage, STAGE_SESSION + 1, 1);
    expect_send(stage, 1, "unsent");
    stage_confirm(stage, 1);
    stage_assert_heard(&unsent, QC_OK);
}

static void cluster_that_lost_count_is_not_trusted(void **state)
{
    struct stage *stage = *state;
    struct heard heard = {0};
    stage_send(stage, "one", &heard);
    stage_serve(stage, 1);
    stage_break(stage);
    stage_serve(stage, 9);
    stage_assert_heard(&heard, QC_UNKNOWN);
}

static void window_bounds_requests_even_after_they_time_out(void **state)
{
    struct stage *stage = *state;
    qc_set_timeout(stage->client, 100);
    for (unsigned i = 0; i < LIMIT_WINDOW; i++)
        stage_send(stage, "x", NULL);
    assert_int_equal(qc_connect_async(stage->client, NULL, NULL), QC_BUSY);
    stage_serve(stage, 1);
    for (unsigned i = 1; i <= LIMIT_WINDOW; i++)
        expect_send(stage, i, "x");
    stage_pass(stage, 101);
    assert_int_equal(qc_flush(stage->client), QC_UNKNOWN);
    assert_int_equal(qc_flush(stage->client), QC_OK);
    stage_send(stage, "later", NULL);
    stage_expect_nothing(stage);
    stage_confirm(stage, 1);
    assert_int_equal(stage_expect_request(stage, FRAME_SEND).oldest_unanswered, 2);
}

static void requests_behind_a_full_transport_stay_unsent(void **state)
{
    struct stage *stage = *state;
    struct heard begun = {0}, behind = {0};
    qc_set_timeout(stage->client, 100);
    stage_send(stage, "begun", &begun);
    stage_serve(stage, 1);
    stage->room = 3;
    stage_pass(stage, 0);
    stage_send(stage, "behind", &behind);
    stage_pass(stage, 101);
    stage_assert_heard(&begun, QC_UNKNOWN);
    stage_assert_heard(&behind, QC_NOT_DONE);
    stage->room = SIZE_MAX;
    client_turn(stage->client);
    expect_send(stage, 1, "begun");
    stage_expect_nothing(stage);
}

static void query_keeps_its_place_and_is_asked_again_after_a_break(void **state)
{
    struct stage *stage = *state;
    struct heard heard = {0};
    stage_send(stage, "before", NULL);
    qc_admin_step_async(stage->client, "queue.list", NULL, NULL, stage_hear, &heard);
    stage_send(stage, "after", NULL);
    for (int round = 0; round < 2; round++) {
        stage_serve(stage, 1);
        expect_send(stage, 1, "before");
        uint64_t id = stage_expect_query(stage, "queue.list");
        expect_send(stage, 2, "after");
        if (round == 0)
            stage_break(stage);
        else
            stage_result(stage, id, NULL, (struct slice){0});
    }
    stage_assert_heard(&heard, QC_OK);
}

static void queries_need_no_session_and_keep_to_their_limit(void **state)
{
    struct stage *stage = *state;
    for (unsigned i = 0; i <= LIMIT_QUERIES; i++)
        qc_admin_step_async(stage->client, "status", NULL, NULL, NULL, NULL);
    stage_accept(stage);
    uint64_t id = 0;
    for (unsigned i = 0; i < LIMIT_QUERIES; i++)
        id = stage_expect_query(stage, "status");
    stage_expect_nothing(stage);
    stage_result(stage, id, NULL, (struct slice){0});
    stage_expect_query(stage, "status");
}

static void only_a_query_that_states_a_goal_can_be_of_unknown_outcome(void **state)
{
    struct stage *stage = *state;
    struct heard status = {0}, transfer = {0};
    qc_admin_step_async(stage->client, "status", NULL, NULL, stage_hear, &status);
    qc_admin_step_async(stage->client, "cluster.transfer", NULL, NULL, stage_hear, &transfer);
    stage_accept(stage);
    stage_pass(stage, 10001);
    stage_assert_heard(&status, QC_NOT_DONE);
    stage_assert_heard(&transfer, QC_UNKNOWN);
}

static void bad_calls_are_refused_before_any_connection(void **state)
{
    struct stage *stage = *state;
    qc_message *message = qc_message_new("", 0);
    assert_int_equal(qc_send(stage->client, "a..b", message), QC_REFUSED);
    assert_int_equal(qc_result_refusal(qc_last(stage->client)), QC_REFUSAL_INVALID);
    assert_int_equal(qc_send(stage->client, "q", NULL), QC_NO_MEMORY);
    assert_int_equal(qc_send(NULL, "q", message), QC_NO_MEMORY);
    assert_int_equal(qc_ack(stage->client, message), QC_INVALID);
    assert_int_equal(qc_settle(stage->client, "12", QC_ACK, NULL, QC_BY_POLICY), QC_REFUSED);
    assert_int_equal(qc_settle(stage->client, "1-2", QC_EXTEND, NULL, -5), QC_INVALID);
    qc_message_set_priority(message, 10);
    assert_int_equal(qc_send(stage->client, "q", message), QC_INVALID);
    assert_contains(qc_error(stage->client), "priority");
    qc_message_free(message);
    stage_open(stage, "a:1, nowhere", NULL);
    assert_int_equal(qc_connect(stage->client), QC_INVALID);
    assert_contains(qc_error(stage->client), "'nowhere' has no port");
    assert_int_equal(qc_close(stage->client), QC_OK);
    assert_int_equal(stage->connects, 0);
}

static void try_to_block(void *context, const qc_result *result)
{
    struct stage *stage = context;
    assert_int_equal(qc_result_status(result), QC_OK);
    assert_int_equal(qc_flush(stage->client), QC_INVALID);
    stage_send(stage, "chained", NULL);
}

static void callback_may_send_but_not_block(void **state)
{
    struct stage *stage = *state;
    qc_connect_async(stage->client, try_to_block, stage);
    stage_serve(stage, 1);
    expect_send(stage, 1, "chained");
}

static void failed_commit_rolls_back_what_it_received(void **state)
{
    struct stage *stage = *state;
    struct heard heard = {0};
    qc_tx *tx = qc_tx_begin(stage->client);
    qc_tx_settle(tx, "5-7", QC_ACK, NULL, QC_BY_POLICY);
    assert_int_equal(qc_tx_commit_async(tx, stage_hear, &heard), QC_OK);
    stage_serve(stage, 1);
    struct reader parts = reader_of(stage_expect_request(stage, FRAME_COMMIT).operation);
    enum frame_type type;
    struct slice operation;
    assert_true(part_next(&parts, &type, &operation) && reader_done(&parts));
    stage_refuse(stage, 1, REFUSAL_QUEUE_FULL, "full\n");
    stage_assert_heard(&heard, QC_REFUSED);
    assert_int_equal(heard.refusal, QC_REFUSAL_QUEUE_FULL);
    assert_true(slice_is(stage_expect_request(stage, FRAME_ABORT).operation, "\5full?\5\7"));
}

static void transaction_past_its_limit_fails_whole(void **state)
{
    struct stage *stage = *state;
    qc_message *message = qc_message_new("x", 1);
    qc_tx *tx = qc_tx_begin(stage->client);
    for (unsigned i = 0; i < LIMIT_TRANSACTION_OPERATIONS; i++)
        assert_int_equal(qc_tx_send(tx, "q", message), QC_OK);
    qc_message_free(message);
    assert_int_equal(qc_tx_settle(tx, "5-7", QC_ACK, NULL, QC_BY_POLICY), QC_REFUSED);
    assert_int_equal(qc_tx_commit_async(tx, NULL, NULL), QC_REFUSED);
    assert_int_equal(qc_result_refusal(qc_last(stage->client)), QC_REFUSAL_LIMIT);
    stage_serve(stage, 1);
    stage_expect_request(stage, FRAME_ABORT);
    stage_expect_nothing(stage);
}

static void close_says_goodbye_only_after_the_last_answer(void **state)
{
    struct stage *stage = *state;
    struct heard closed = {0};
    stage_send(stage, "one", NULL);
    qc_close_async(stage->client, stage_hear, &closed);
    stage_serve(stage, 1);
    expect_send(stage, 1, "one");
    stage_expect_nothing(stage);
    stage_refuse(stage, 1, REFUSAL_QUEUE_FULL, "full");
    stage_answer(stage, stage_expect_request(stage, FRAME_BYE).number);
    stage_pass(stage, 0);
    stage_assert_heard(&closed, QC_REFUSED);
    assert_int_equal(stage->node, 0);
    assert_int_equal(qc_connect_async(stage->client, NULL, NULL), QC_INVALID);
}

static void close_is_bounded_and_completes_each_request_once(void **state)
{
    struct stage *stage = *state;
    struct heard sent = {0}, unsent = {0}, query = {0};
    stage_send(stage, "sent", &sent);
    stage_serve(stage, 1);
    stage_break(stage);
    stage_send(stage, "unsent", &unsent);
    qc_admin_step_async(stage->client, "status", NULL, NULL, stage_hear, &query);
    qc_set_timeout(stage->client, 200);
    uint64_t start_ms = stage->now_ms;
    qc_close(stage->client);
    assert_int_equal(stage->now_ms - start_ms, 201);
    stage_assert_heard(&sent, QC_UNKNOWN);
    stage_assert_heard(&unsent, QC_NOT_DONE);
    stage_assert_heard(&query, QC_NOT_DONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STAGE_TEST(send_is_confirmed_with_its_id),
        STAGE_TEST(resume_resends_only_what_the_cluster_lacks),
        STAGE_TEST(request_that_never_left_is_not_done_and_uses_no_number),
        STAGE_TEST(skip_stands_in_for_a_request_of_unknown_outcome),
        STAGE_TEST(forgotten_session_leaves_only_sent_requests_unknown),
        STAGE_TEST(cluster_that_lost_count_is_not_trusted),
        STAGE_TEST(window_bounds_requests_even_after_they_time_out),
        STAGE_TEST(requests_behind_a_full_transport_stay_unsent),
        STAGE_TEST(query_keeps_its_place_and_is_asked_again_after_a_break),
        STAGE_TEST(queries_need_no_session_and_keep_to_their_limit),
        STAGE_TEST(only_a_query_that_states_a_goal_can_be_of_unknown_outcome),
        STAGE_TEST(bad_calls_are_refused_before_any_connection),
        STAGE_TEST(callback_may_send_but_not_block),
        STAGE_TEST(failed_commit_rolls_back_what_it_received),
        STAGE_TEST(transaction_past_its_limit_fails_whole),
        STAGE_TEST(close_says_goodbye_only_after_the_last_answer),
        STAGE_TEST(close_is_bounded_and_completes_each_request_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
