/* Finding the leader, leaving a silent one, and surviving whatever a node says. */
#include "tests/unit/support/mock_transport.h"

static void greet(struct stage *stage, uint64_t node, uint64_t leader)
{
    stage_expect(stage, FRAME_HELLO);
    assert_int_equal(stage->node, node);
    stage_welcome(stage, leader);
}

static void send_one(struct stage *stage)
{
    qc_set_timeout(stage->client, QC_FOREVER);
    stage_send(stage, "one", NULL);
    stage_serve(stage, 1);
    stage_expect_request(stage, FRAME_SEND);
}

static void client_goes_to_a_leader_among_its_addresses(void **state)
{
    struct stage *stage = *state;
    stage_send(stage, "one", NULL);
    greet(stage, 1, 3);
    greet(stage, 3, 3);
    stage_expect(stage, FRAME_LOGIN);
}

static void client_is_relayed_to_any_other_leader(void **state)
{
    struct stage *stage = *state;
    stage_send(stage, "one", NULL);
    greet(stage, 1, 4);
    stage_expect(stage, FRAME_LOGIN);
}

static void nodes_that_name_each_other_end_in_a_relay(void **state)
{
    struct stage *stage = *state;
    stage_send(stage, "one", NULL);
    for (int round = 0; round < 2; round++) {
        greet(stage, 1, 2);
        greet(stage, 2, 1);
    }
    stage_expect(stage, FRAME_LOGIN);
}

static void failover_waits_for_nothing_but_the_election(void **state)
{
    struct stage *stage = *state;
    send_one(stage);
    uint64_t start_ms = stage->now_ms;
    stage_break(stage);
    stage_break(stage);
    greet(stage, 2, 1);
    stage_expect_nothing(stage);
    stage_welcome(stage, 0);
    stage_welcome(stage, 3);
    stage_serve(stage, 1);
    stage_expect_request(stage, FRAME_SEND);
    assert_int_equal(stage->node, 3);
    assert_int_equal(stage->now_ms, start_ms);
}

static void leader_that_only_others_can_reach_is_used_through_them(void **state)
{
    struct stage *stage = *state;
    stage_send(stage, "one", NULL);
    stage_break(stage);
    greet(stage, 2, 1);
    stage_pass(stage, 500);
    stage_expect(stage, FRAME_LOGIN);
}

static void node_without_a_leader_is_left_for_another(void **state)
{
    struct stage *stage = *state;
    stage_send(stage, "one", NULL);
    greet(stage, 1, 0);
    stage_pass(stage, 1000);
    greet(stage, 2, 2);
}

static void local_client_stays_and_changes_nothing(void **state)
{
    struct stage *stage = *state;
    qc_options *options = qc_options_new();
    qc_options_set_local(options, true);
    stage_open(stage, "a:1,b:1", options);
    qc_options_free(options);
    assert_int_equal(qc_set_policy(stage->client, ">", "ttl", "1s"), QC_INVALID);
    qc_admin_step_async(stage->client, "status", NULL, NULL, NULL, NULL);
    greet(stage, 1, 2);
    struct login login;
    assert_true(login_decode(stage_expect(stage, FRAME_LOGIN), &login) && login.local);
    stage_expect_query(stage, "status");
}

static void dead_cluster_is_retried_at_a_modest_pace(void **state)
{
    struct stage *stage = *state;
    stage_send(stage, "one", NULL);
    for (unsigned ms = 0; ms < 5000; ms++) {
        stage_pass(stage, 1);
        while (stage->node)
            stage_break(stage);
    }
    assert_in_range(stage->connects, 60, 150);
}

static void silent_leader_is_left_within_a_second_and_a_half(void **state)
{
    struct stage *stage = *state;
    send_one(stage);
    stage_pass(stage, 300);
    stage_expect(stage, FRAME_PING);
    stage_pass(stage, 1200);
    assert_int_equal(stage->node, 2);
}

static void slow_leader_that_answers_pings_is_kept(void **state)
{
    struct stage *stage = *state;
    send_one(stage);
    for (int i = 0; i < 50; i++) {
        stage_pass(stage, 1200);
        stage_expect(stage, FRAME_PING);
        stage_begin(stage, FRAME_PONG);
        stage_say(stage);
    }
    assert_int_equal(stage->connects, 1);
}

static void leader_that_has_been_slow_gets_more_time(void **state)
{
    struct stage *stage = *state;
    send_one(stage);
    stage_pass(stage, 300 + 900);
    stage_begin(stage, FRAME_PONG);
    stage_say(stage);
    stage_pass(stage, 300 + 3500);
    assert_int_equal(stage->connects, 1);
    stage_pass(stage, 100);
    assert_int_equal(stage->connects, 2);
}

static void leader_that_was_left_in_error_gets_more_time(void **state)
{
    struct stage *stage = *state;
    send_one(stage);
    stage_pass(stage, 1300);
    greet(stage, 2, 1);
    stage_pass(stage, 500);
    stage_pass(stage, 2200);
    assert_int_equal(stage->connects, 2);
    stage_pass(stage, 100);
    assert_int_equal(stage->connects, 3);
}

static void minutes_without_a_call_condemn_nobody(void **state)
{
    struct stage *stage = *state;
    struct heard heard = {0};
    send_one(stage);
    qc_set_timeout(stage->client, 1000);
    stage_send(stage, "two", &heard);
    stage->now_ms += 600000;
    stage_expect_request(stage, FRAME_SEND);
    stage_pass(stage, 500);
    stage_confirm(stage, 1);
    stage_confirm(stage, 2);
    stage_assert_heard(&heard, QC_OK);
    assert_int_equal(stage->connects, 1);
}

static void say_error(struct stage *stage, enum refusal refusal)
{
    put_u8(stage_begin(stage, FRAME_ERROR), (uint8_t)refusal);
    put_raw(&stage->reply, "go away", strlen("go away"));
    stage_say(stage);
}

static void refused_login_fails_every_call_and_is_not_retried(void **state)
{
    struct stage *stage = *state;
    struct heard sent = {0}, started = {0};
    stage_send(stage, "one", &sent);
    qc_consumer_start_async(qc_consumer_new(stage->client, "q", QC_AUTO), stage_hear, &started);
    greet(stage, 1, 1);
    say_error(stage, REFUSAL_LOGIN);
    stage_assert_heard(&sent, QC_REFUSED);
    stage_assert_heard(&started, QC_REFUSED);
    assert_int_equal(sent.refusal, QC_REFUSAL_LOGIN);
    assert_string_equal(sent.text, "go away");
    stage_pass(stage, 60000);
    assert_int_equal(stage->connects, 1);
}

static void node_at_its_limit_is_passed_over(void **state)
{
    struct stage *stage = *state;
    stage_send(stage, "one", NULL);
    stage_expect(stage, FRAME_HELLO);
    say_error(stage, REFUSAL_LIMIT);
    greet(stage, 2, 2);
    assert_int_equal(qc_in_flight(stage->client), 1);
}

static void other_kind_of_server_is_named_in_the_timeout(void **state)
{
    struct stage *stage = *state;
    struct heard heard = {0};
    qc_set_timeout(stage->client, 100);
    stage_send(stage, "one", &heard);
    stage_pass(stage, 0);
    client_received(stage->client, slice_of("HTTP/1.1 400 Bad Request\r\n"));
    stage_pass(stage, 101);
    stage_assert_heard(&heard, QC_NOT_DONE);
    assert_contains(heard.text, "a:1: its reply breaks the protocol");
}

static void malformed_answer_confirms_nothing_and_unknown_frames_are_ignored(void **state)
{
    struct stage *stage = *state;
    send_one(stage);
    stage_begin(stage, (enum frame_type)99);
    stage_say(stage);
    assert_int_equal(stage->node, 1);
    stage_answer(stage, 1);
    stage_serve(stage, 2);
    stage_confirm(stage, 2);
    assert_int_equal(stage->node, 0);
    assert_int_equal(qc_in_flight(stage->client), 1);
}

static const char *read_message(void *context, qc_message *message, qc_tx *tx)
{
    (void)context;
    (void)tx;
    return qc_row_string(qc_message_properties(message), "fault");
}

static void say_noise(struct stage *stage, uint64_t *seed)
{
    *seed = *seed * 6364136223846793005 + 1442695040888963407;
    stage_begin(stage, (enum frame_type)(FRAME_WELCOME + (*seed >> 33) % 9));
    for (uint64_t left = (*seed >> 40) % 32; left > 0; left--) {
        *seed = *seed * 6364136223846793005 + 1442695040888963407;
        put_u8(&stage->reply, (uint8_t)(*seed >> 60 ? (*seed >> 40) % 3 : *seed >> 40));
    }
    stage_say(stage);
}

static void each_call_completes_once_whatever_a_node_says(void **state)
{
    struct stage *stage = *state;
    for (uint64_t round = 0, seed = 1; round < 5000; round++) {
        struct heard sent = {0}, query = {0};
        stage_open(stage, "a:1", NULL);
        qc_listen(qc_consumer_new(stage->client, "q", QC_AUTO), read_message, NULL, NULL);
        stage_send(stage, "one", &sent);
        qc_admin_step_async(stage->client, "peek", NULL, NULL, stage_hear, &query);
        stage_serve(stage, 1);
        for (stage_pass(stage, 0); stage->node; stage_pass(stage, 0)) {
            say_noise(stage, &seed);
            if (stage->node == 0)
                break;
        }
        qc_free(stage->client);
        assert_int_equal(sent.count, 1);
        assert_int_equal(query.count, 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STAGE_TEST(client_goes_to_a_leader_among_its_addresses),
        STAGE_TEST(client_is_relayed_to_any_other_leader),
        STAGE_TEST(nodes_that_name_each_other_end_in_a_relay),
        STAGE_TEST(failover_waits_for_nothing_but_the_election),
        STAGE_TEST(leader_that_only_others_can_reach_is_used_through_them),
        STAGE_TEST(node_without_a_leader_is_left_for_another),
        STAGE_TEST(local_client_stays_and_changes_nothing),
        STAGE_TEST(dead_cluster_is_retried_at_a_modest_pace),
        STAGE_TEST(silent_leader_is_left_within_a_second_and_a_half),
        STAGE_TEST(slow_leader_that_answers_pings_is_kept),
        STAGE_TEST(leader_that_has_been_slow_gets_more_time),
        STAGE_TEST(leader_that_was_left_in_error_gets_more_time),
        STAGE_TEST(minutes_without_a_call_condemn_nobody),
        STAGE_TEST(refused_login_fails_every_call_and_is_not_retried),
        STAGE_TEST(node_at_its_limit_is_passed_over),
        STAGE_TEST(other_kind_of_server_is_named_in_the_timeout),
        STAGE_TEST(malformed_answer_confirms_nothing_and_unknown_frames_are_ignored),
        STAGE_TEST(each_call_completes_once_whatever_a_node_says),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
