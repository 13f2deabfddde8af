/* The state machine at each of its limits of count. */
#include "tests/unit/support/steps.h"

#include <stdio.h>

struct name {
    char text[32];
};

static struct name numbered(const char *format, int number)
{
    struct name name;
    snprintf(name.text, sizeof name.text, format, number);
    return name;
}

static struct fixture_client *connect_unmirrored(struct fsm_fixture *fixture)
{
    fixture->unmirrored = true;
    return fixture_connect(fixture, "app");
}

static void commit_now_and_then(struct fsm_fixture *fixture, int count)
{
    if (count % 4096 == 0)
        fixture_run(fixture);
}

static void at_the_limit_of_queues_only_dead_letters_get_a_new_one(void **state)
{
    struct fixture_client *client = connect_unmirrored(*state);
    step_consume(client, "A", 1);
    for (int i = 1; i < LIMIT_QUEUES; i++) {
        step_submit(client, FRAME_SEND, numbered("q%06d", i).text, message_with("m"));
        commit_now_and_then(*state, i);
    }
    assert_int_equal(step_try(client, FRAME_SEND, "more", message_with("m")), REFUSAL_LIMIT);
    step_send(client, "A", "m");
    step_reject(client, step_expect(client, "m"));
    assert_int_equal(depth_of(*state, "DLQ.A"), 1);
}

static void submit_consume(struct fixture_client *client, uint64_t number, uint64_t prefetch)
{
    struct buffer operation = {0};
    consume_put(&operation, &(struct consume){number, 0, prefetch, 0, slice_of("q"), {0}});
    fixture_submit(client, FRAME_CONSUME, &operation);
}

static void consumers_and_holds_share_one_limit(void **state)
{
    struct fixture_client *client = connect_unmirrored(*state);
    submit_consume(client, 1, LIMIT_PREFETCH + 1);
    fixture_run(*state);
    assert_int_equal(client->refusal, REFUSAL_INVALID);
    for (int i = 1; i <= LIMIT_CONSUMERS + 1; i++) {
        submit_consume(client, (uint64_t)i, 1);
        commit_now_and_then(*state, i);
    }
    fixture_run(*state);
    assert_int_equal(client->refusal, REFUSAL_LIMIT);
    step_send(client, "q", "m");
    struct settle hold = {.how = SETTLE_HOLD, .tag = step_expect(client, "m")->tag};
    assert_int_equal(step_settle(client, hold), REFUSAL_LIMIT);
    step_consumer(client, FRAME_CANCEL, LIMIT_CONSUMERS, 0);
    assert_int_equal(step_settle(client, hold), REFUSAL_NONE);
}

static void at_the_limit_of_sessions_an_absent_one_makes_way(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *absent = connect_unmirrored(fixture);
    for (int i = 1; i <= LIMIT_SESSIONS; i++) {
        struct caller caller = {.connection = 1000 + (uint64_t)i};
        assert_true(planner_attach(fixture->planner, &caller, &(struct attach){0}));
        commit_now_and_then(fixture, i);
    }
    fixture_disconnect(absent, false);
    assert_int_equal(fixture->fsm->sessions.count, LIMIT_SESSIONS);
    fixture_connect(fixture, "newcomer");
    assert_false(fixture_resume(absent));
}

static void the_copies_of_a_request_are_limited(void **state)
{
    enum { SUBSCRIPTIONS = 5000 };
    struct fixture_client *client = connect_unmirrored(*state);
    for (int i = 0; i < SUBSCRIPTIONS; i++)
        step_subscribe(client, "t.*", numbered("q%06d", i).text, NULL);
    step_subscribe(client, "t.*", "q000000", "TRUE");
    struct buffer parts = {0};
    for (int i = 0; i <= LIMIT_COPIES / SUBSCRIPTIONS; i++)
        part_send(&parts, FRAME_PUBLISH, "t.a", message_with("m"));
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_LIMIT);
    assert_int_equal(client->fixture->fsm->derived.stored_count, 0);
}

static void a_1_0_cluster_limits_wildcard_subscriptions_as_its_old_nodes_do(void **state)
{
    (void)state;
    struct fsm_fixture *fixture = fixture_new_at(VERSION_1_0);
    struct fixture_client *client = connect_unmirrored(fixture);
    for (int i = 0; i < LIMIT_WILDCARD_SUBSCRIPTIONS_1_0; i++)
        step_subscribe(client, "t.*", numbered("q%06d", i).text, NULL);
    assert_int_equal(fixture_call(client, "subscribe", "topic", ">", "queue", "q", NULL),
                     REFUSAL_LIMIT);
    fixture_free(fixture);
}

static void only_so_many_topics_remember_ids(void **state)
{
    struct fixture_client *client = connect_unmirrored(*state);
    struct message keyed = message_with_header("m", HEADER_DEDUPE_ID, "k");
    for (int i = 1; i <= LIMIT_TOPICS; i++) {
        step_submit(client, FRAME_PUBLISH, numbered("t%06d", i).text, keyed);
        commit_now_and_then(*state, i);
    }
    assert_int_equal(step_try(client, FRAME_PUBLISH, "more", keyed), REFUSAL_LIMIT);
    assert_true(step_publish(client, "t000001", keyed).duplicate);
    step_publish(client, "more", message_with("m"));
}

static void a_consumer_keeps_only_so_many_empty_groups(void **state)
{
    struct fixture_client *client = connect_unmirrored(*state);
    step_consume(client, "q", LIMIT_PREFETCH);
    for (int i = 1; i <= LIMIT_IDLE_GROUPS + 4096; i++) {
        struct name group = numbered("g%d", i);
        step_submit(client, FRAME_SEND, "q", message_with_header("m", HEADER_GROUP, group.text));
        commit_now_and_then(*state, i);
        for (const struct fixture_delivery *delivery; (delivery = fixture_take(client)) != NULL;) {
            struct buffer operation = {0};
            settle_put(&operation, &(struct settle){.how = SETTLE_ACK, .tag = delivery->tag});
            fixture_submit(client, FRAME_SETTLE, &operation);
        }
    }
    fixture_run(*state);
    assert_int_equal(queue_named(*state, "q")->derived.owners.count, LIMIT_IDLE_GROUPS);
}

static void a_message_is_parked_after_sixteen_deaths(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    for (int i = 0; i <= VISITED_QUEUES_MAX; i++) {
        struct name queue = numbered("q%d", i);
        step_policy(client, queue.text, "dead-letter", numbered("q%d", i + 1).text);
        step_policy(client, queue.text, "ttl", "1s");
    }
    step_send(client, "q0", "m");
    fixture_advance(*state, MINUTE);
    assert_int_equal(queue_named(*state, "q16")->messages.counts[COPY_PARKED], 1);
}

static void a_delay_or_lease_is_a_hundred_years_at_most(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_send(client, "q", "m");
    step_consume(client, "q", 1);
    uint64_t tag = step_expect(client, "m")->tag;
    struct settle extend = {SETTLE_EXTEND, tag, 0, true, LIMIT_DURATION_MS + 1, {0}, 0};
    assert_int_equal(step_settle(client, extend), REFUSAL_INVALID);
    extend.time_ms--;
    assert_int_equal(step_settle(client, extend), REFUSAL_NONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(at_the_limit_of_queues_only_dead_letters_get_a_new_one),
        FIXTURE_TEST(consumers_and_holds_share_one_limit),
        FIXTURE_TEST(at_the_limit_of_sessions_an_absent_one_makes_way),
        FIXTURE_TEST(the_copies_of_a_request_are_limited),
        cmocka_unit_test(a_1_0_cluster_limits_wildcard_subscriptions_as_its_old_nodes_do),
        FIXTURE_TEST(only_so_many_topics_remember_ids),
        FIXTURE_TEST(a_consumer_keeps_only_so_many_empty_groups),
        FIXTURE_TEST(a_message_is_parked_after_sixteen_deaths),
        FIXTURE_TEST(a_delay_or_lease_is_a_hundred_years_at_most),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
