/* Requests that take effect once, resuming, and what absence costs. */
#include "tests/unit/support/steps.h"

#include "fsm/queue/queue.h"

static void create_temporary(struct fixture_client *client, const char *name)
{
    assert_int_equal(fixture_call(client, "queue.create", "queue", name, "temporary", "true", NULL),
                     REFUSAL_NONE);
}

static void a_lost_answer_comes_again_and_a_resent_request_is_ignored(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    client->deaf = true;
    step_try(client, FRAME_SEND, "q", message_with("m"));
    fixture_fail_over(*state);
    assert_true(fixture_resume(client));
    assert_int_equal(client->next_answer, 2);
    assert_int_equal(client->next_number, 2);
    client->next_number = 1;
    step_try(client, FRAME_SEND, "q", message_with("m"));
    client->next_number = 3;
    step_try(client, FRAME_SEND, "q", message_with("out of turn"));
    assert_int_equal(depth_of(*state, "q"), 1);
    assert_int_equal(fsm_next_number(client->fixture->fsm, client->caller.session), 2);
}

static void deliveries_after_the_last_received_come_again_uncounted(void **state)
{
    struct fixture_client *sender = fixture_connect(*state, "sender");
    struct fixture_client *client = fixture_connect(*state, "app");
    step_consume(client, "a", 10);
    step_consume(client, "b", 10);
    step_send(sender, "a", "received");
    step_expect(client, "received");
    client->deaf = true;
    step_send(sender, "b", "first");
    step_send(sender, "a", "second");
    fixture_fail_over(*state);
    fixture_resume(client);
    assert_int_equal(step_expect(client, "first")->envelope.deliveries, 1);
    step_expect(client, "second");
    assert_int_equal(client->notices, 2);
    assert_int_equal(client->noticed_tags, 1);
}

static void a_resume_fences_the_older_connection(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "app");
    struct caller old = client->caller;
    struct caller fresh = {.connection = 900};
    struct attach attach = {.session = old.session, .token = 77, .attempt = 5};
    planner_attach(fixture->planner, &fresh, &attach);
    step_try(client, FRAME_SEND, "q", message_with("in the same entry"));
    assert_false(client->attached);
    client->next_number = 1;
    step_try(client, FRAME_SEND, "q", message_with("later"));
    assert_int_equal(depth_of(fixture, "q"), 0);
    assert_false(fixture_resume(client));
    client->attempt = 5;
    assert_true(fixture_resume(client));
    planner_detach(fixture->planner, &fresh, true);
    step_send(client, "q", "m");
}

static void only_the_same_user_and_token_resume_a_session(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    struct attach guess = {.session = client->caller.session, .token = 78, .attempt = 9};
    planner_attach(client->fixture->planner, &(struct caller){.connection = 900}, &guess);
    step_send(client, "q", "m");
    client->caller.user = slice_of("someone");
    assert_false(fixture_resume(client));
}

static void a_consumer_that_resumes_within_a_second_loses_nothing(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_send(client, "q", "m");
    step_consume(client, "q", 1);
    fixture_disconnect(client, true);
    fixture_advance(*state, SECOND - 1);
    fixture_resume(client);
    fixture_advance(*state, MINUTE);
    step_ack(client, step_expect(client, "m"));
}

static void a_lost_consumer_is_not_fed_or_counted_until_it_is_back(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_send(client, "q", "m");
    step_consume(client, "q", 1);
    step_expect(client, "m");
    step_kill(client);
    fixture_advance(*state, MINUTE);
    assert_int_equal(queue_named(*state, "q")->derived.consumer_count, 0);
    assert_int_equal(queue_named(*state, "q")->messages.counts[COPY_READY], 1);
    fixture_resume(client);
    assert_int_equal(client->noticed_tags, 0);
    assert_int_equal(step_expect(client, "m")->envelope.deliveries, 2);
    assert_int_equal(queue_named(*state, "q")->derived.consumer_count, 1);
}

static void a_new_leader_restarts_leases_and_then_lets_them_lapse(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    for (int i = 0; i < 40; i++)
        step_submit(client, FRAME_SEND, "q", message_with("m"));
    step_consume(client, "q", 40);
    fixture_advance(*state, 4 * MINUTE);
    fixture_fail_over(*state);
    fixture_advance(*state, 5 * MINUTE - 1);
    assert_int_equal(queue_named(*state, "q")->messages.counts[COPY_HELD], 40);
    fixture_advance(*state, 1);
    assert_int_equal(queue_named(*state, "q")->messages.counts[COPY_READY], 40);
}

static void a_proxy_that_goes_with_its_node_is_lost_after_ten_seconds(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *back = fixture_connect(fixture, "back"),
                          *gone = fixture_connect(fixture, "gone");
    struct consume proxy = {.queue = slice_of("q"), .flags = CONSUME_PROXY, .prefetch = 1};
    step_policy(back, "q", "retry-delay", "0s");
    step_send(back, "q", "kept");
    step_send(back, "q", "freed");
    step_consume_with(back, proxy);
    step_consume_with(gone, proxy);
    fixture_fail_over(fixture);
    fixture_advance(fixture, 9 * SECOND);
    fixture_fail_over(fixture);
    fixture_advance(fixture, 10 * SECOND - 1);
    fixture_resume(back);
    assert_int_equal(queue_named(fixture, "q")->messages.counts[COPY_HELD], 2);
    fixture_advance(fixture, 1);
    step_ack(back, step_expect(back, "kept"));
    step_expect_uncounted(back, "freed");
}

static void a_session_is_forgotten_after_an_hour_unless_it_holds_something(void **state)
{
    struct fixture_client *idle = fixture_connect(*state, "idle");
    struct fixture_client *busy = fixture_connect(*state, "busy");
    step_policy(idle, "q", "lease", "3h");
    step_send(idle, "q", "m");
    step_consume(busy, "q", 1);
    fixture_disconnect(idle, false);
    fixture_disconnect(busy, false);
    fixture_advance(*state, 2 * HOUR);
    assert_false(fixture_resume(idle));
    assert_true(fixture_resume(busy));
    step_ack(busy, step_expect(busy, "m"));
}

static void a_temporary_queue_ends_with_its_client_or_a_lease_after_its_node(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *polite = fixture_connect(fixture, "polite");
    struct fixture_client *killed = fixture_connect(fixture, "killed");
    struct fixture_client *cut_off = fixture_connect(fixture, "cut off");
    create_temporary(polite, "a");
    create_temporary(killed, "b");
    create_temporary(cut_off, "c");
    step_subscribe(polite, "t", "a", NULL);
    fixture_request(polite, FRAME_BYE, &(struct buffer){0});
    assert_false(polite->attached);
    assert_int_equal(step_publish(killed, "t", message_with("m")).copies, 0);
    fixture_disconnect(cut_off, false);
    step_kill(killed);
    assert_int_equal(fixture->fsm->queues.count, 1);
    fixture_advance(fixture, 5 * MINUTE - SECOND);
    assert_int_equal(fixture->fsm->queues.count, 0);
}

static void a_recovery_ends_sessions_and_moves_ids_on(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "app");
    uint64_t old_id = step_send(client, "q", "old");
    struct buffer record = {0};
    fsm_put_recovery(&record, 0);
    fixture->planner->log.add(fixture, buffer_slice(&record), (struct slice){0});
    buffer_release(&record);
    fixture_run(fixture);
    assert_false(fixture_resume(client));
    client = fixture_connect(fixture, "app");
    uint64_t new_id = step_send(client, "q", "new");
    assert_true(new_id > old_id + record_ref(1ULL << 32, 0));
    assert_int_equal(queue_named(fixture, "q")->messages.by_state[INDEX_NUMBERED].count, 1);
    struct copy copy;
    assert_true(message_index_next_with_id(&queue_named(fixture, "q")->messages, new_id, 0, &copy));
    step_consume(client, "q", 2);
    assert_int_equal(step_expect(client, "old")->envelope.id, old_id);
    assert_int_equal(step_expect(client, "new")->envelope.id, new_id);
}

static void a_check_reaches_the_host_and_a_newer_command_stops_the_replica(void **state)
{
    struct fsm_fixture *fixture = *state;
    assert_true(planner_check(fixture->planner, 42));
    fixture_run(fixture);
    assert_int_equal(fixture->last_check, 42);
    struct slice newer = {(const uint8_t[]){COMMAND_TICK, VERSION_NEWEST + 1}, 2};
    assert_false(fsm_apply(fixture->fsm, 100, fixture->now_ms, &newer, 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_lost_answer_comes_again_and_a_resent_request_is_ignored),
        FIXTURE_TEST(deliveries_after_the_last_received_come_again_uncounted),
        FIXTURE_TEST(a_resume_fences_the_older_connection),
        FIXTURE_TEST(only_the_same_user_and_token_resume_a_session),
        FIXTURE_TEST(a_consumer_that_resumes_within_a_second_loses_nothing),
        FIXTURE_TEST(a_lost_consumer_is_not_fed_or_counted_until_it_is_back),
        FIXTURE_TEST(a_new_leader_restarts_leases_and_then_lets_them_lapse),
        FIXTURE_TEST(a_proxy_that_goes_with_its_node_is_lost_after_ten_seconds),
        FIXTURE_TEST(a_session_is_forgotten_after_an_hour_unless_it_holds_something),
        FIXTURE_TEST(a_temporary_queue_ends_with_its_client_or_a_lease_after_its_node),
        FIXTURE_TEST(a_recovery_ends_sessions_and_moves_ids_on),
        FIXTURE_TEST(a_check_reaches_the_host_and_a_newer_command_stops_the_replica),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
