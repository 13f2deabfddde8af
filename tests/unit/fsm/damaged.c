/* Copies whose stored body cannot be read. */
#include "tests/unit/support/steps.h"

static void damage(struct fsm_fixture *fixture, uint64_t id, enum record_state state)
{
    fixture->damaged_ref = id - fixture->fsm->id_offset;
    fixture->damage = state;
}

static void withdraw(struct fsm_fixture *fixture, const struct fixture_delivery *delivery,
                     enum record_state state)
{
    assert_true(planner_is_held(fixture->planner, delivery->tag));
    assert_true(planner_set_aside(fixture->planner, delivery->tag, state));
    assert_true(planner_set_aside(fixture->planner, delivery->tag, state));
    fixture_run(fixture);
    assert_false(planner_is_held(fixture->planner, delivery->tag));
}

static void lost_body_is_parked_and_its_group_goes_on(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "worker");
    step_send_message(client, "jobs", message_with_header("a", HEADER_GROUP, "g"));
    step_send_message(client, "jobs", message_with_header("b", HEADER_GROUP, "g"));
    step_consume(client, "jobs", 1);
    withdraw(fixture, step_expect(client, "a"), RECORD_LOST);
    assert_non_null(strstr(fixture->event.text, "it is parked"));
    step_ack(client, step_expect(client, "b"));
    fixture_advance(fixture, HOUR);
    assert_null(fixture_take(client));
    assert_int_equal(depth_of(fixture, "jobs"), 1);

    assert_int_equal(fixture_call(client, "redrive", "queue", "jobs", NULL), REFUSAL_NONE);
    step_expect(client, "a");
}

static void body_that_may_turn_up_is_tried_again_and_never_counted(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "worker");
    step_policy(client, "jobs", "max-deliveries", "1");
    step_send(client, "jobs", "a");
    step_consume(client, "jobs", 1);
    for (int round = 0; round < 5; round++) {
        const struct fixture_delivery *delivery = step_expect(client, "a");
        assert_int_equal(delivery->envelope.deliveries, 1);
        withdraw(fixture, delivery, RECORD_DAMAGED);
        step_send(client, "jobs", "b");
        step_ack(client, step_expect(client, "b"));
        fixture_advance(fixture, 5 * SECOND);
    }
}

static void selector_passes_a_damaged_body_and_finds_it_once_it_is_repaired(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "worker");
    damage(fixture, step_send(client, "jobs", "a"), RECORD_DAMAGED);
    step_send(client, "jobs", "b");
    step_consume_with(client, (struct consume){.queue = slice_of("jobs"),
                                               .selector = slice_of("x IS NULL"),
                                               .prefetch = 10});
    step_ack(client, step_expect(client, "b"));
    fixture_advance(fixture, 12 * SECOND);
    assert_null(fixture_take(client));
    fixture->damaged_ref = 0;
    fixture_advance(fixture, 5 * SECOND);
    step_expect(client, "a");
}

static void purge_by_selector_spares_a_damaged_body(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "admin");
    damage(fixture, step_send(client, "jobs", "a"), RECORD_DAMAGED);
    step_send(client, "jobs", "b");
    assert_int_equal(
        fixture_call(client, "queue.purge", "queue", "jobs", "selector", "x IS NULL", NULL),
        REFUSAL_NONE);
    assert_int_equal(depth_of(fixture, "jobs"), 1);
}

static void cluster_of_the_first_version_sets_nothing_aside(void **state)
{
    (void)state;
    struct fsm_fixture *fixture = fixture_new_at(VERSION_1_0);
    struct fixture_client *client = fixture_connect(fixture, "worker");
    step_send(client, "jobs", "a");
    step_consume(client, "jobs", 1);
    assert_false(planner_set_aside(fixture->planner, step_expect(client, "a")->tag, RECORD_LOST));
    fixture_free(fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(lost_body_is_parked_and_its_group_goes_on),
        FIXTURE_TEST(body_that_may_turn_up_is_tried_again_and_never_counted),
        FIXTURE_TEST(selector_passes_a_damaged_body_and_finds_it_once_it_is_repaired),
        FIXTURE_TEST(purge_by_selector_spares_a_damaged_body),
        cmocka_unit_test(cluster_of_the_first_version_sets_nothing_aside),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
