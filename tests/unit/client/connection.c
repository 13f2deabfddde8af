/* Finding the leader, leaving a silent one, and surviving whatever a node says. */
#include "tests/unit/support/mock_transport.h"

static void greet(struct mock_transport *mock, uint64_t node, uint64_t leader)
{
    mock_expect(mock, FRAME_HELLO);
    assert_int_equal(mock->node, node);
    mock_welcome(mock, leader);
}

static void send_one(struct mock_transport *mock)
{
    qc_set_timeout(mock->client, QC_FOREVER);
    mock_send(mock, "one", NULL);
    mock_serve(mock, 1);
    mock_expect_request(mock, FRAME_SEND);
}

static void client_goes_to_a_leader_among_its_addresses(void **state)
{
    struct mock_transport *mock = *state;
    mock_send(mock, "one", NULL);
    greet(mock, 1, 3);
    greet(mock, 3, 3);
    mock_expect(mock, FRAME_LOGIN);
}

static void client_is_relayed_to_any_other_leader(void **state)
{
    struct mock_transport *mock = *state;
    mock_send(mock, "one", NULL);
    greet(mock, 1, 4);
    mock_expect(mock, FRAME_LOGIN);
}

static void nodes_that_name_each_other_end_in_a_relay(void **state)
{
    struct mock_transport *mock = *state;
    mock_send(mock, "one", NULL);
    for (int round = 0; round < 2; round++) {
        greet(mock, 1, 2);
        greet(mock, 2, 1);
    }
    mock_expect(mock, FRAME_LOGIN);
}

static void failover_waits_for_nothing_but_the_election(void **state)
{
    struct mock_transport *mock = *state;
    send_one(mock);
    uint64_t start_ms = mock->now_ms;
    mock_disconnect(mock);
    mock_disconnect(mock);
    greet(mock, 2, 1);
    mock_expect_nothing(mock);
    mock_welcome(mock, 0);
    mock_welcome(mock, 3);
    mock_serve(mock, 1);
    mock_expect_request(mock, FRAME_SEND);
    assert_int_equal(mock->node, 3);
    assert_int_equal(mock->now_ms, start_ms);
}

static void leader_that_only_others_can_reach_is_used_through_them(void **state)
{
    struct mock_transport *mock = *state;
    mock_send(mock, "one", NULL);
    mock_disconnect(mock);
    greet(mock, 2, 1);
    mock_advance(mock, 500);
    mock_expect(mock, FRAME_LOGIN);
}

static void node_without_a_leader_is_left_for_another(void **state)
{
    struct mock_transport *mock = *state;
    mock_send(mock, "one", NULL);
    greet(mock, 1, 0);
    mock_advance(mock, 1000);
    greet(mock, 2, 2);
}

static void local_client_stays_and_changes_nothing(void **state)
{
    struct mock_transport *mock = *state;
    qc_options *options = qc_options_new();
    qc_options_set_local(options, true);
    mock_open(mock, "a:1,b:1", options);
    qc_options_free(options);
    assert_int_equal(qc_set_policy(mock->client, ">", "ttl", "1s"), QC_INVALID);
    qc_admin_step_async(mock->client, "status", NULL, NULL, NULL, NULL);
    greet(mock, 1, 2);
    struct login login;
    assert_true(login_decode(mock_expect(mock, FRAME_LOGIN), &login) && login.local);
    mock_expect_query(mock, "status");
}

static void dead_cluster_is_retried_at_a_modest_pace(void **state)
{
    struct mock_transport *mock = *state;
    mock_send(mock, "one", NULL);
    for (unsigned ms = 0; ms < 5000; ms++) {
        mock_advance(mock, 1);
        while (mock->node)
            mock_disconnect(mock);
    }
    assert_in_range(mock->connects, 60, 150);
}

static void silent_leader_is_left_within_a_second_and_a_half(void **state)
{
    struct mock_transport *mock = *state;
    send_one(mock);
    mock_advance(mock, 300);
    mock_expect(mock, FRAME_PING);
    mock_advance(mock, 1200);
    assert_int_equal(mock->node, 2);
}

static void slow_leader_that_answers_pings_is_kept(void **state)
{
    struct mock_transport *mock = *state;
    send_one(mock);
    for (int i = 0; i < 50; i++) {
        mock_advance(mock, 1200);
        mock_expect(mock, FRAME_PING);
        mock_begin(mock, FRAME_PONG);
        mock_send_frame(mock);
    }
    assert_int_equal(mock->connects, 1);
}

static void leader_that_has_been_slow_gets_more_time(void **state)
{
    struct mock_transport *mock = *state;
    send_one(mock);
    mock_advance(mock, 300 + 900);
    mock_begin(mock, FRAME_PONG);
    mock_send_frame(mock);
    mock_advance(mock, 300 + 3500);
    assert_int_equal(mock->connects, 1);
    mock_advance(mock, 100);
    assert_int_equal(mock->connects, 2);
}

static void leader_that_was_left_in_error_gets_more_time(void **state)
{
    struct mock_transport *mock = *state;
    send_one(mock);
    mock_advance(mock, 1300);
    greet(mock, 2, 1);
    mock_advance(mock, 500);
    mock_advance(mock, 2200);
    assert_int_equal(mock->connects, 2);
    mock_advance(mock, 100);
    assert_int_equal(mock->connects, 3);
}

static void minutes_without_a_call_condemn_nobody(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion completion = {0};
    send_one(mock);
    qc_set_timeout(mock->client, 1000);
    mock_send(mock, "two", &completion);
    mock->now_ms += 600000;
    mock_expect_request(mock, FRAME_SEND);
    mock_advance(mock, 500);
    mock_confirm(mock, 1);
    mock_confirm(mock, 2);
    mock_assert_completed(&completion, QC_OK);
    assert_int_equal(mock->connects, 1);
}

static void say_error(struct mock_transport *mock, enum refusal refusal)
{
    put_u8(mock_begin(mock, FRAME_ERROR), (uint8_t)refusal);
    put_raw(&mock->reply, "go away", strlen("go away"));
    mock_send_frame(mock);
}

static void refused_login_fails_every_call_and_is_not_retried(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion sent = {0}, started = {0};
    mock_send(mock, "one", &sent);
    qc_consumer_start_async(qc_consumer_new(mock->client, "q", QC_AUTO), mock_record_completion,
                            &started);
    greet(mock, 1, 1);
    say_error(mock, REFUSAL_LOGIN);
    mock_assert_completed(&sent, QC_REFUSED);
    mock_assert_completed(&started, QC_REFUSED);
    assert_int_equal(sent.refusal, QC_REFUSAL_LOGIN);
    assert_string_equal(sent.text, "go away");
    mock_advance(mock, 60000);
    assert_int_equal(mock->connects, 1);
}

static void node_at_its_limit_is_passed_over(void **state)
{
    struct mock_transport *mock = *state;
    mock_send(mock, "one", NULL);
    mock_expect(mock, FRAME_HELLO);
    say_error(mock, REFUSAL_LIMIT);
    greet(mock, 2, 2);
    assert_int_equal(qc_in_flight(mock->client), 1);
}

static void other_kind_of_server_is_named_in_the_timeout(void **state)
{
    struct mock_transport *mock = *state;
    struct mock_completion completion = {0};
    qc_set_timeout(mock->client, 100);
    mock_send(mock, "one", &completion);
    mock_advance(mock, 0);
    client_received(mock->client, slice_of("HTTP/1.1 400 Bad Request\r\n"));
    mock_advance(mock, 101);
    mock_assert_completed(&completion, QC_NOT_DONE);
    assert_contains(completion.text, "a:1: its reply breaks the protocol");
}

static void malformed_answer_confirms_nothing_and_unknown_frames_are_ignored(void **state)
{
    struct mock_transport *mock = *state;
    send_one(mock);
    mock_begin(mock, (enum frame_type)99);
    mock_send_frame(mock);
    assert_int_equal(mock->node, 1);
    mock_answer(mock, 1);
    mock_serve(mock, 2);
    mock_confirm(mock, 2);
    assert_int_equal(mock->node, 0);
    assert_int_equal(qc_in_flight(mock->client), 1);
}

static const char *read_message(void *context, qc_message *message, qc_tx *tx)
{
    (void)context;
    (void)tx;
    return qc_row_string(qc_message_properties(message), "fault");
}

static void say_noise(struct mock_transport *mock, uint64_t *seed)
{
    *seed = *seed * 6364136223846793005 + 1442695040888963407;
    mock_begin(mock, (enum frame_type)(FRAME_WELCOME + (*seed >> 33) % 9));
    for (uint64_t left = (*seed >> 40) % 32; left > 0; left--) {
        *seed = *seed * 6364136223846793005 + 1442695040888963407;
        put_u8(&mock->reply, (uint8_t)(*seed >> 60 ? (*seed >> 40) % 3 : *seed >> 40));
    }
    mock_send_frame(mock);
}

static void each_call_completes_once_whatever_a_node_says(void **state)
{
    struct mock_transport *mock = *state;
    for (uint64_t round = 0, seed = 1; round < 5000; round++) {
        struct mock_completion sent = {0}, query = {0};
        mock_open(mock, "a:1", NULL);
        qc_listen(qc_consumer_new(mock->client, "q", QC_AUTO), read_message, NULL, NULL);
        mock_send(mock, "one", &sent);
        qc_admin_step_async(mock->client, "peek", NULL, NULL, mock_record_completion, &query);
        mock_serve(mock, 1);
        for (mock_advance(mock, 0); mock->node; mock_advance(mock, 0)) {
            say_noise(mock, &seed);
            if (mock->node == 0)
                break;
        }
        qc_free(mock->client);
        assert_int_equal(sent.count, 1);
        assert_int_equal(query.count, 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(client_goes_to_a_leader_among_its_addresses),
        MOCK_TEST(client_is_relayed_to_any_other_leader),
        MOCK_TEST(nodes_that_name_each_other_end_in_a_relay),
        MOCK_TEST(failover_waits_for_nothing_but_the_election),
        MOCK_TEST(leader_that_only_others_can_reach_is_used_through_them),
        MOCK_TEST(node_without_a_leader_is_left_for_another),
        MOCK_TEST(local_client_stays_and_changes_nothing),
        MOCK_TEST(dead_cluster_is_retried_at_a_modest_pace),
        MOCK_TEST(silent_leader_is_left_within_a_second_and_a_half),
        MOCK_TEST(slow_leader_that_answers_pings_is_kept),
        MOCK_TEST(leader_that_has_been_slow_gets_more_time),
        MOCK_TEST(leader_that_was_left_in_error_gets_more_time),
        MOCK_TEST(minutes_without_a_call_condemn_nobody),
        MOCK_TEST(refused_login_fails_every_call_and_is_not_retried),
        MOCK_TEST(node_at_its_limit_is_passed_over),
        MOCK_TEST(other_kind_of_server_is_named_in_the_timeout),
        MOCK_TEST(malformed_answer_confirms_nothing_and_unknown_frames_are_ignored),
        MOCK_TEST(each_call_completes_once_whatever_a_node_says),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
