/* A message uses up its deliveries only through its own failures. */
#include "tests/unit/support/steps.h"

static struct fixture_client *connect_with_limit(struct fsm_fixture *fixture, const char *limit)
{
    struct fixture_client *client = fixture_connect(fixture, "app");
    step_policy(client, ">", "max-deliveries", limit);
    step_policy(client, ">", "retry-delay", "0");
    return client;
}

static void consume_with_flags(struct fixture_client *client, const char *queue, uint8_t flags)
{
    step_consume_with(client,
                      (struct consume){.queue = slice_of(queue), .flags = flags, .prefetch = 10});
}

static struct fixture_client *connect_gateway(struct fsm_fixture *fixture, const char *queue)
{
    struct fixture_client *client = fixture_connect(fixture, "gateway");
    client->gateway = true;
    fixture_resume(client);
    consume_with_flags(client, queue, CONSUME_PROXY);
    return client;
}

static uint64_t held_in(const struct fsm_fixture *fixture, const char *queue)
{
    return queue_named(fixture, queue)->messages.counts[COPY_HELD];
}

/* Commits an ack and a send, and rolls back after the refusal as the client library does. */
static void fail_to_forward(struct fixture_client *client, const struct fixture_delivery *input,
                            enum refusal expected)
{
    struct buffer parts = {0};
    part_send(&parts, FRAME_SEND, "out", message_with("result"));
    part_ack(&parts, input);
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), expected);
    step_abort(client, &input, 1);
}

static void expect_back_off(struct fsm_fixture *fixture, struct fixture_client *client,
                            enum refusal refusal)
{
    static const uint64_t waits_ms[] = {250, 500, 1000, 2000, 4000, 4000};
    const struct fixture_delivery *input = step_expect(client, "order");
    for (size_t i = 0; i < sizeof waits_ms / sizeof *waits_ms; i++) {
        fail_to_forward(client, input, refusal);
        fixture_advance(fixture, waits_ms[i] - 1);
        assert_null(fixture_take(client));
        fixture_advance(fixture, 1);
        input = step_expect_uncounted(client, "order");
    }
    step_roll_back(client, input, "its own fault");
    assert_int_equal(depth_of(fixture, "DLQ.q"), 1);
}

static void a_full_disk_costs_no_attempt_and_backs_off(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = connect_with_limit(fixture, "1");
    step_send(client, "q", "order");
    step_consume(client, "q", 1);
    fixture->short_of_disk = 2;
    expect_back_off(fixture, client, REFUSAL_DISK_FULL);
}

static void a_full_queue_costs_no_attempt_and_backs_off(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_policy(client, "out", "max-length", "0");
    step_send(client, "q", "order");
    step_consume(client, "q", 1);
    expect_back_off(*state, client, REFUSAL_QUEUE_FULL);
}

static void a_commit_that_can_never_succeed_still_counts(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_policy(client, "out", "auto-create", "false");
    step_send(client, "q", "order");
    step_consume(client, "q", 1);
    fail_to_forward(client, step_expect(client, "order"), REFUSAL_NOT_FOUND);
    assert_int_equal(depth_of(*state, "DLQ.q"), 1);
}

static void a_kept_lease_outlasts_any_job_but_not_its_consumer(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_send(client, "q", "long");
    consume_with_flags(client, "q", CONSUME_KEEP_LEASES);
    fixture_advance(*state, 24 * HOUR);
    assert_int_equal(held_in(*state, "q"), 1);
    step_kill(client);
    assert_int_equal(depth_of(*state, "DLQ.q"), 1);
}

static void a_kept_lease_that_is_lost_with_the_leader_costs_no_attempt(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_send(client, "q", "long");
    consume_with_flags(client, "q", CONSUME_KEEP_LEASES);
    fixture_advance(*state, HOUR);
    fixture_fail_over(*state);
    fixture_advance(*state, 5 * MINUTE - 1);
    assert_int_equal(held_in(*state, "q"), 1);
    fixture_advance(*state, 1);
    struct fixture_client *next = fixture_connect(*state, "next");
    step_consume(next, "q", 1);
    step_expect_uncounted(next, "long");
}

static void a_gateway_keeps_its_leases_and_its_own_death_costs_no_attempt(void **state)
{
    step_send(connect_with_limit(*state, "1"), "q", "m");
    struct fixture_client *gateway = connect_gateway(*state, "q");
    fixture_advance(*state, 24 * HOUR);
    assert_int_equal(held_in(*state, "q"), 1);
    step_kill(gateway);
    gateway = connect_gateway(*state, "q");
    step_expect_uncounted(gateway, "m");
    assert_int_equal(fixture_request(gateway, FRAME_BYE, &(struct buffer){0}), REFUSAL_NONE);
    assert_int_equal(depth_of(*state, "DLQ.q"), 1);
}

static void max_hold_ends_a_hung_consumer_and_charges_only_its_oldest(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_send(client, "q", "quick");
    step_send(client, "q", "hangs");
    step_send(client, "q", "waits");
    struct fixture_client *gateway = connect_gateway(*state, "q");
    fixture_advance(*state, 10 * MINUTE);
    step_policy(client, "q", "max-hold", "15m");
    step_ack(gateway, step_expect(gateway, "quick"));
    fixture_advance(*state, 15 * MINUTE - 1);
    assert_int_equal(held_in(*state, "q"), 2);
    fixture_advance(*state, 1);
    assert_int_equal(gateway->state, CONSUMER_ENDED);
    step_consume(client, "DLQ.q", 10);
    step_expect(client, "hangs");
    step_consume(client, "q", 10);
    step_expect_uncounted(client, "waits");
}

static void max_hold_blames_neither_of_two_consumers_of_a_hung_client(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_policy(client, ">", "max-hold", "1m");
    step_send(client, "a", "one");
    step_send(client, "b", "other");
    consume_with_flags(connect_gateway(*state, "a"), "b", CONSUME_PROXY);
    fixture_advance(*state, HOUR);
    assert_int_equal(held_in(*state, "a") + held_in(*state, "b"), 0);
    assert_int_equal(depth_of(*state, "a") + depth_of(*state, "b"), 2);
}

static void a_bystander_of_two_crashes_keeps_all_its_own_attempts(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "3");
    step_send(client, "q", "bystander");
    step_send(client, "q", "poison");
    for (int crash = 0; crash < 2; crash++) {
        struct fixture_client *worker = fixture_connect(*state, "worker");
        step_consume(worker, "q", 2);
        step_kill(worker);
    }
    step_consume(client, "q", 2);
    for (int attempt = 0; attempt < 3; attempt++)
        step_roll_back(client, step_expect(client, "bystander"), "no");
    assert_int_equal(depth_of(*state, "DLQ.q"), 1);
}

/* A client with a consumer on each queue. It keeps `slow`, acks the rest after a moment, and dies
 * on `poison`. Returns whether it died. */
static bool run_worker(struct fsm_fixture *fixture, const char *selector)
{
    struct fixture_client *worker = fixture_connect(fixture, "worker");
    step_consume_with(worker, (struct consume){.queue = slice_of("b"), .prefetch = 1});
    step_consume_with(
        worker,
        (struct consume){.queue = slice_of("a"), .prefetch = 1, .selector = slice_of(selector)});
    for (int turn = 0; turn < 100; turn++) {
        const struct fixture_delivery *delivery = fixture_take(worker);
        fixture_advance(fixture, 100);
        if (delivery != NULL && slice_is(delivery->message.body, "poison")) {
            step_kill(worker);
            return true;
        }
        if (delivery != NULL && !slice_is(delivery->message.body, "slow"))
            step_ack(worker, delivery);
    }
    return false;
}

static void a_suspect_is_not_blamed_for_poison_on_another_consumer(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_send(client, "a", "slow");
    for (int i = 0; i < 3; i++)
        step_send(client, "b", "poison");
    for (int crashes = 0; run_worker(*state, NULL); crashes++)
        assert_true(crashes < 20);
    assert_int_equal(depth_of(*state, "DLQ.a"), 0);
    assert_int_equal(depth_of(*state, "a"), 1);
}

static void kill_poison_beside_a_busy_consumer(struct fsm_fixture *fixture, const char *selector)
{
    struct fixture_client *client = connect_with_limit(fixture, "1");
    step_send(client, "a", "poison");
    for (int i = 0; i < 50; i++)
        step_submit(client, FRAME_SEND, "b", message_with("good"));
    for (int crashes = 0; run_worker(fixture, selector); crashes++)
        assert_true(crashes < 4);
    assert_int_equal(depth_of(fixture, "DLQ.a"), 1);
    assert_int_equal(depth_of(fixture, "DLQ.b") + depth_of(fixture, "b"), 0);
}

static void poison_still_dies_in_a_client_that_is_always_busy_elsewhere(void **state)
{
    kill_poison_beside_a_busy_consumer(*state, NULL);
}

static void poison_still_dies_when_the_leader_chooses_the_deliveries(void **state)
{
    kill_poison_beside_a_busy_consumer(*state, "JMSPriority = 4");
}

static void a_lease_does_not_run_while_the_leader_holds_its_delivery_up(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = connect_with_limit(fixture, "1");
    step_policy(client, "q", "lease", "1s");
    step_send(client, "q", "m");
    step_consume(client, "q", 1);
    uint64_t tag = step_expect(client, "m")->tag;
    planner_deliveries_late(fixture->planner, client->caller.connection, tag, false);
    fixture_advance(fixture, 10 * SECOND + 300);
    planner_deliveries_late(fixture->planner, client->caller.connection, tag, true);
    fixture_advance(fixture, SECOND - 1);
    assert_int_equal(held_in(fixture, "q"), 1);
    fixture_advance(fixture, 1);
    assert_int_equal(depth_of(fixture, "DLQ.q"), 1);
}

static void a_leader_that_was_paused_restarts_the_leases(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = connect_with_limit(fixture, "1");
    step_send(client, "q", "m");
    step_consume(client, "q", 1);
    fixture->now_ms += HOUR;
    fixture_advance(fixture, 5 * MINUTE - 1);
    assert_int_equal(held_in(fixture, "q"), 1);
    fixture_advance(fixture, 1);
    assert_int_equal(depth_of(fixture, "DLQ.q"), 1);
}

static void a_lease_that_ends_while_its_client_is_cut_off_costs_no_attempt(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_send(client, "q", "m");
    step_consume(client, "q", 1);
    fixture_disconnect(client, false);
    fixture_advance(*state, 5 * MINUTE);
    struct fixture_client *next = fixture_connect(*state, "next");
    step_consume(next, "q", 1);
    step_expect_uncounted(next, "m");
}

static void a_client_that_finds_its_way_back_has_its_whole_lease(void **state)
{
    struct fixture_client *client = connect_with_limit(*state, "1");
    step_send(client, "q", "m");
    step_consume(client, "q", 1);
    fixture_fail_over(*state);
    fixture_advance(*state, 4 * MINUTE);
    assert_true(fixture_resume(client));
    fixture_advance(*state, 5 * MINUTE - 1);
    assert_int_equal(held_in(*state, "q"), 1);
    fixture_advance(*state, 1);
    assert_int_equal(depth_of(*state, "DLQ.q"), 1);
}

static void a_tick_that_is_sealed_late_ends_no_lease_that_was_settled_in_time(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = connect_with_limit(fixture, "1");
    step_send(client, "q", "m");
    step_consume(client, "q", 1);
    struct buffer ack = {0};
    settle_put(&ack, &(struct settle){.how = SETTLE_ACK, .tag = step_expect(client, "m")->tag});
    struct message delayed = message_with("its timer causes the tick");
    delayed.delay_ms = SECOND;
    step_send_message(client, "other", delayed);
    fixture->now_ms += SECOND;
    planner_step(fixture->planner);
    fixture_submit(client, FRAME_SETTLE, &ack);
    fixture->now_ms += HOUR;
    fixture_run(fixture);
    assert_int_equal(client->refusal, REFUSAL_NONE);
    assert_int_equal(depth_of(fixture, "q") + depth_of(fixture, "DLQ.q"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_full_disk_costs_no_attempt_and_backs_off),
        FIXTURE_TEST(a_full_queue_costs_no_attempt_and_backs_off),
        FIXTURE_TEST(a_commit_that_can_never_succeed_still_counts),
        FIXTURE_TEST(a_kept_lease_outlasts_any_job_but_not_its_consumer),
        FIXTURE_TEST(a_kept_lease_that_is_lost_with_the_leader_costs_no_attempt),
        FIXTURE_TEST(a_gateway_keeps_its_leases_and_its_own_death_costs_no_attempt),
        FIXTURE_TEST(max_hold_ends_a_hung_consumer_and_charges_only_its_oldest),
        FIXTURE_TEST(max_hold_blames_neither_of_two_consumers_of_a_hung_client),
        FIXTURE_TEST(a_bystander_of_two_crashes_keeps_all_its_own_attempts),
        FIXTURE_TEST(a_suspect_is_not_blamed_for_poison_on_another_consumer),
        FIXTURE_TEST(poison_still_dies_in_a_client_that_is_always_busy_elsewhere),
        FIXTURE_TEST(poison_still_dies_when_the_leader_chooses_the_deliveries),
        FIXTURE_TEST(a_lease_does_not_run_while_the_leader_holds_its_delivery_up),
        FIXTURE_TEST(a_leader_that_was_paused_restarts_the_leases),
        FIXTURE_TEST(a_lease_that_ends_while_its_client_is_cut_off_costs_no_attempt),
        FIXTURE_TEST(a_client_that_finds_its_way_back_has_its_whole_lease),
        FIXTURE_TEST(a_tick_that_is_sealed_late_ends_no_lease_that_was_settled_in_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
