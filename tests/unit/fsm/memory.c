/* What the state machine says that it may come to need, and how the planner keeps within it. */
#include "fsm/view.h"
#include "tests/unit/support/admin_fixture.h"

static uint64_t need_of(const struct admin_fixture *admin)
{
    return fsm_memory_need(admin->fixture->fsm);
}

static void expiry_needs_no_more_than_was_counted_even_if_it_fans_out(void **state)
{
    struct admin_fixture *admin = *state;
    step_policy(admin->client, "q", "ttl", "1m");
    step_policy(admin->client, "q", "expiry", "topic:late");
    step_subscribe(admin->client, "late", "a", "");
    step_subscribe(admin->client, "late", "b", "");
    step_subscribe(admin->client, ">", "c", "");
    admin_run(admin, "queue.create", ARGS("queue", "q"));
    uint64_t empty = need_of(admin);
    admin_fill(admin, "q", 100);
    uint64_t full = need_of(admin);
    assert_int_equal(fsm_memory_need(admin->fixture->mirror), full);
    fixture_advance(admin->fixture, HOUR);
    assert_int_equal(admin->fixture->fsm->derived.stored_count, 300);
    assert_int_equal(need_of(admin), full);

    admin_fill(admin, "q", 100);
    for (char name[] = "a"; name[0] <= 'c'; name[0]++)
        admin_run(admin, "queue.purge", ARGS("queue", name));
    admin_run(admin, "queue.delete", ARGS("queue", "q"));
    assert_true(need_of(admin) < empty);
}

static void dedupe_ids_count_until_their_window_has_passed(void **state)
{
    struct admin_fixture *admin = *state;
    step_policy(admin->client, "q", "dedupe-size", "0");
    step_policy(admin->client, "q", "dedupe-window", "1m");
    admin_run(admin, "queue.create", ARGS("queue", "q"));
    uint64_t empty = need_of(admin);
    step_send_message(admin->client, "q", message_with_header("m", HEADER_DEDUPE_ID, "id"));
    admin_run(admin, "queue.purge", ARGS("queue", "q"));
    assert_true(need_of(admin) > empty);
    fixture_advance(admin->fixture, HOUR);
    assert_int_equal(need_of(admin), empty);
}

static void deliveries_wait_while_those_that_are_held_take_too_much(void **state)
{
    struct admin_fixture *admin = *state;
    planner_limit_deliveries(admin->fixture->planner, FSM_DELIVERY_MEMORY);
    step_consume(admin->client, "q", 10);
    step_send(admin->client, "q", "first");
    step_send(admin->client, "q", "second");
    const struct fixture_delivery *first = step_expect(admin->client, "first");
    assert_null(fixture_take(admin->client));
    step_ack(admin->client, first);
    step_expect(admin->client, "second");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ADMIN_TEST(expiry_needs_no_more_than_was_counted_even_if_it_fans_out),
        ADMIN_TEST(dedupe_ids_count_until_their_window_has_passed),
        ADMIN_TEST(deliveries_wait_while_those_that_are_held_take_too_much),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
