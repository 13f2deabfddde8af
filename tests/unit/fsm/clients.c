/* Listing clients and consumers, and kicking. */
#include "tests/unit/support/admin_fixture.h"
#include "tests/unit/support/steps.h"

#include <inttypes.h>
#include <stdio.h>

struct client_id {
    char text[24];
};

static struct client_id id_of(const struct fixture_client *client)
{
    struct client_id id;
    snprintf(id.text, sizeof id.text, "%" PRIu64, client->caller.session);
    return id;
}

static enum refusal kick(struct admin_fixture *admin, struct client_id id)
{
    return fixture_call(admin->client, "kick", "client", id.text, NULL);
}

static void a_kick_frees_all_that_the_client_had(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *stuck = fixture_connect(admin->fixture, "stuck"),
                          *next = fixture_connect(admin->fixture, "next");
    struct client_id id = id_of(stuck);
    fixture_call(stuck, "client.claim", "client_id", "billing", "instance", "1", NULL);
    fixture_call(stuck, "queue.create", "queue", "temp.a", "temporary", "true", NULL);
    assert_non_null(queue_find(admin->fixture->fsm, slice_of("temp.a")));
    step_send(next, "q", "m");
    step_consume(stuck, "q", 1);
    step_consume(next, "q", 1);
    assert_int_equal(kick(admin, id), REFUSAL_NONE);
    assert_false(stuck->attached);
    assert_says(stuck, "kicked");
    step_expect_uncounted(next, "m");
    assert_null(queue_find(admin->fixture->fsm, slice_of("temp.a")));
    assert_int_equal(
        fixture_call(next, "client.claim", "client_id", "billing", "instance", "2", NULL),
        REFUSAL_NONE);
    assert_int_equal(kick(admin, id), REFUSAL_NOT_FOUND);
    assert_int_equal(admin_run(admin, "clients", ARGS(NULL)), 2);
}

static void a_request_behind_the_kick_has_no_effect(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *sender = fixture_connect(admin->fixture, "sender");
    struct buffer call = {0};
    put_bytes(&call, slice_of("kick"));
    struct client_id id = id_of(sender);
    field_put_string(&call, "client", slice_of(id.text));
    fixture_submit(admin->client, FRAME_ADMIN, &call);
    step_submit(sender, FRAME_SEND, "q", message_with("late"));
    fixture_run(admin->fixture);
    assert_int_equal(depth_of(admin->fixture, "q"), 0);
}

static void lists_are_paged(void **state)
{
    enum { COUNT = 1200 };
    struct admin_fixture *admin = *state;
    admin->fixture->unmirrored = true;
    for (size_t i = 0; i < COUNT; i++)
        step_consume(fixture_connect(admin->fixture, "worker"), i % 2 ? "odd" : "even", 1);
    assert_int_equal(admin_run(admin, "clients", ARGS(NULL)), COUNT + 1);
    assert_true(admin->report.steps > 1);
    assert_int_equal(admin_run(admin, "consumers", ARGS(NULL)), COUNT);
    assert_true(admin->report.steps > 1);
    assert_int_equal(admin_run(admin, "consumers", ARGS("queue", "odd")), COUNT / 2);
}

static void version_1_refuses_them_by_name(void **state)
{
    (void)state;
    struct fsm_fixture *fixture = fixture_new_at(VERSION_1_0);
    struct fixture_client *client = fixture_connect(fixture, "a");
    assert_int_not_equal(fixture_call(client, "kick", "client", "1", NULL), REFUSAL_NONE);
    assert_says(client, "kick needs");
    assert_int_not_equal(fixture_call(client, "clients", NULL), REFUSAL_NONE);
    assert_says(client, "clients needs");
    assert_int_not_equal(fixture_call(client, "user.grant", "user", "u", "rights", "send, Monitor",
                                      "pattern", ">", NULL),
                         REFUSAL_NONE);
    assert_says(client, "the right monitor needs");
    fixture_free(fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ADMIN_TEST(a_kick_frees_all_that_the_client_had),
        ADMIN_TEST(a_request_behind_the_kick_has_no_effect),
        ADMIN_TEST(lists_are_paged),
        cmocka_unit_test(version_1_refuses_them_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
