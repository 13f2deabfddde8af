/* The settlements of a client that retries by itself. */
#include "tests/unit/support/steps.h"

static struct fixture_client *start(struct fsm_fixture *fixture, const char *max_deliveries)
{
    struct fixture_client *client = fixture_connect(fixture, "app");
    step_policy(client, ">", "max-deliveries", max_deliveries);
    step_send(client, "q", "m");
    step_consume(client, "q", 10);
    return client;
}

static void settle_as(struct fixture_client *client, const struct fixture_delivery *delivery,
                      unsigned kind, const char *reason)
{
    struct settle settle = {.tag = delivery->tag, .reason = slice_of(reason)};
    assert_true(settle_set_kind(&settle, kind));
    assert_int_equal(step_settle(client, settle), REFUSAL_NONE);
}

/* That the delivery's attempts have these reasons, one letter each. */
static void assert_reasons(const struct fixture_delivery *delivery, const char *letters)
{
    struct attempt attempts[LIMIT_HISTORY];
    assert_int_equal(history_of(delivery, attempts), strlen(letters));
    for (size_t i = 0; letters[i]; i++)
        assert_int_equal(attempts[i].reason.data[0], letters[i]);
}

static void expect_dead(struct fixture_client *client, enum dead_cause cause, const char *reasons)
{
    step_consume(client, "DLQ.q", 1);
    const struct fixture_delivery *letter = step_expect(client, "m");
    assert_int_equal(letter->envelope.dead_cause, cause);
    assert_reasons(letter, reasons);
}

static void a_held_message_outlives_max_deliveries_and_its_lease(void **state)
{
    struct fixture_client *client = start(*state, "2");
    const struct fixture_delivery *delivery = step_expect(client, "m");
    for (const char *reason = "abcd"; *reason; reason++) {
        fixture_advance(*state, 4 * MINUTE);
        settle_as(client, delivery, SETTLE_FAIL, reason);
    }
    assert_null(fixture_take(client));
    assert_int_equal(depth_of(*state, "DLQ.q"), 0);
    settle_as(client, delivery, SETTLE_GIVE_UP | SETTLE_SAME_ATTEMPT, "z");
    expect_dead(client, DEAD_REJECTED, "abcz");
}

static void a_consumer_for_each_try_counts_each_failure_once(void **state)
{
    struct fixture_client *client = start(*state, "3");
    for (uint64_t attempt = 1; attempt <= 3; attempt++) {
        const struct fixture_delivery *delivery = step_expect(client, "m");
        assert_int_equal(delivery->envelope.deliveries, attempt);
        settle_as(client, delivery, SETTLE_FAIL, "x");
        step_consumer(client, FRAME_CANCEL, delivery->consumer, attempt % 2 ? delivery->tag : 0);
        step_consume(client, "q", 1);
        assert_null(fixture_take(client));
        fixture_advance(*state, SECOND);
    }
    expect_dead(client, DEAD_MAX_DELIVERIES, "xxx");
}

static void a_crash_after_a_failure_is_one_more_attempt(void **state)
{
    struct fixture_client *client = start(*state, "2");
    settle_as(client, step_expect(client, "m"), SETTLE_FAIL, "x");
    step_kill(client);
    assert_int_equal(depth_of(*state, "DLQ.q"), 1);
}

static void a_batch_that_is_given_up_comes_again_alone(void **state)
{
    struct fixture_client *client = start(*state, "7");
    step_send(client, "q", "bystander");
    const struct fixture_delivery *batch[] = {step_expect(client, "m"),
                                              step_expect(client, "bystander")};
    for (size_t i = 0; i < 4; i++)
        settle_as(client, batch[i % 2], SETTLE_FAIL | SETTLE_SHARED, "x");
    for (size_t i = 0; i < 2; i++)
        settle_as(client, batch[i], SETTLE_GIVE_UP | SETTLE_SHARED | SETTLE_SAME_ATTEMPT, "y");
    const struct fixture_delivery *alone = step_expect(client, "m");
    assert_int_equal(alone->envelope.deliveries, 1);
    assert_null(fixture_take(client));
    settle_as(client, alone, SETTLE_GIVE_UP | SETTLE_SHARED, "z");
    step_ack(client, step_expect(client, "bystander"));
    expect_dead(client, DEAD_REJECTED, "xyz");
}

static void the_policy_has_the_cluster_retry_what_a_client_gave_up(void **state)
{
    struct fixture_client *client = start(*state, "4");
    step_policy(client, "q", "retry-in-cluster", "true");
    for (uint64_t round = 0; round < 2; round++) {
        const struct fixture_delivery *delivery = step_expect(client, "m");
        assert_int_equal(delivery->envelope.deliveries, 1 + 2 * round);
        settle_as(client, delivery, SETTLE_FAIL, "x");
        settle_as(client, delivery, SETTLE_GIVE_UP, "y");
        assert_null(fixture_take(client));
        fixture_advance(*state, SECOND);
    }
    expect_dead(client, DEAD_MAX_DELIVERIES, "xyxy");
}

static void a_failure_after_a_refused_commit_is_not_counted(void **state)
{
    struct fixture_client *client = start(*state, "1");
    step_policy(client, "out", "max-length", "0");
    const struct fixture_delivery *delivery = step_expect(client, "m");
    for (unsigned end = 0; end < 2; end++) {
        struct buffer parts = {0};
        part_send(&parts, FRAME_SEND, "out", message_with("result"));
        part_ack(&parts, delivery);
        assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_QUEUE_FULL);
        settle_as(client, delivery, SETTLE_FAIL, "x");
        settle_as(client, delivery, end ? SETTLE_RELEASE : SETTLE_GIVE_UP | SETTLE_SAME_ATTEMPT,
                  "y");
        fixture_advance(*state, SECOND);
        delivery = step_expect_uncounted(client, "m");
    }
}

static void a_message_that_expired_at_its_consumer_goes_to_the_expiry_target(void **state)
{
    struct fixture_client *client = start(*state, "7");
    settle_as(client, step_expect(client, "m"), SETTLE_EXPIRE, NULL);
    assert_int_equal(queue_named(*state, "q")->counters[COUNTER_EXPIRED], 1);
    expect_dead(client, DEAD_EXPIRED, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_held_message_outlives_max_deliveries_and_its_lease),
        FIXTURE_TEST(a_consumer_for_each_try_counts_each_failure_once),
        FIXTURE_TEST(a_crash_after_a_failure_is_one_more_attempt),
        FIXTURE_TEST(a_batch_that_is_given_up_comes_again_alone),
        FIXTURE_TEST(the_policy_has_the_cluster_retry_what_a_client_gave_up),
        FIXTURE_TEST(a_failure_after_a_refused_commit_is_not_counted),
        FIXTURE_TEST(a_message_that_expired_at_its_consumer_goes_to_the_expiry_target),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
