/* Client ids, and the temporary queues of gateways. */
#include "tests/unit/support/steps.h"

static enum refusal claim(struct fixture_client *client, const char *client_id,
                          const char *instance)
{
    return fixture_call(client, "client.claim", "client_id", client_id, "instance", instance, NULL);
}

static void a_client_id_is_unique_until_its_session_ends(void **state)
{
    struct fixture_client *first = fixture_connect(*state, "a"),
                          *second = fixture_connect(*state, "b");
    assert_int_equal(claim(first, "billing", "1"), REFUSAL_NONE);
    assert_int_equal(claim(first, "other", "1"), REFUSAL_CONFLICT);
    assert_int_equal(claim(second, "", "2"), REFUSAL_INVALID);
    fixture_fail_over(*state);
    assert_true(fixture_resume(second));
    assert_int_equal(claim(second, "billing", "2"), REFUSAL_CONFLICT);
    assert_says(second, "'billing' is in use");
    assert_true(fixture_resume(first));
    fixture_request(first, FRAME_BYE, &(struct buffer){0});
    assert_int_equal(claim(second, "billing", "2"), REFUSAL_NONE);
}

static void a_client_that_stays_away_loses_its_id(void **state)
{
    struct fixture_client *first = fixture_connect(*state, "a"),
                          *second = fixture_connect(*state, "b");
    claim(first, "billing", "1");
    fixture_disconnect(first, false);
    fixture_advance(*state, 10 * SECOND - 1);
    assert_int_equal(claim(second, "billing", "2"), REFUSAL_CONFLICT);
    fixture_advance(*state, 1);
    assert_int_equal(claim(second, "billing", "2"), REFUSAL_NONE);
    assert_false(fixture_resume(first));
}

static void a_client_that_reconnects_fences_its_old_session(void **state)
{
    static const char reply[] = "temp.openwire.ID:host-1:1:1";
    struct fixture_client *old = fixture_connect(*state, "a"), *new = fixture_connect(*state, "a");
    claim(old, "billing", "1");
    assert_int_equal(fixture_call(old, "queue.create", "queue", reply, "temporary", "true", NULL),
                     REFUSAL_NONE);
    step_send(old, "q", "m");
    step_consume(old, "q", 1);
    assert_int_equal(claim(new, "billing", "1"), REFUSAL_NONE);
    assert_false(old->attached || fixture_resume(old));
    step_consume(new, "q", 1);
    step_expect_uncounted(new, "m");

    fixture_advance(*state, 25 * HOUR);
    assert_int_equal(step_send_message(new, reply, message_with("late")).copies, 0);
    assert_int_equal(fixture_call(new, "queue.create", "queue", reply, "temporary", "true", NULL),
                     REFUSAL_NONE);
    assert_int_equal(step_send_message(new, reply, message_with("reply")).copies, 1);
}

static void note_queue(void *context, struct slice name, bool temporary, bool exists)
{
    put_u8(context, exists ? '+' : '-');
    put_raw(context, name.data, name.size);
    put_raw(context, "?", temporary);
}

static void a_host_hears_of_queues_that_come_and_go(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "a");
    struct fsm_fixture *fixture = *state;
    step_send(client, "a", "m");
    step_send(client, "b.1", "m");
    fixture_call(client, "queue.create", "queue", "b.2", "temporary", "true", NULL);
    step_send(client, "c", "m");
    struct buffer heard = {0};
    fsm_list_queues(fixture->fsm, slice_of("b."), note_queue, &heard);
    assert_slice(buffer_slice(&heard), "+b.1+b.2?");

    heard.size = 0;
    struct buffer chunks = {0}, live = {0};
    struct fsm *follower = fsm_new(&(struct fsm_host){.queue = note_queue}, &heard, 0);
    fixture_dump(fsm_freeze(fixture->fsm), SIZE_MAX, &chunks, &live);
    struct reader in = reader_of(buffer_slice(&chunks));
    assert_true(fsm_load(follower, get_bytes(&in)));
    fsm_free(follower);
    assert_slice(buffer_slice(&heard), "+a+b.1+b.2?+c-c-b.2?-b.1-a");
    buffer_release(&heard);
    buffer_release(&chunks);
    buffer_release(&live);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_client_id_is_unique_until_its_session_ends),
        FIXTURE_TEST(a_client_that_stays_away_loses_its_id),
        FIXTURE_TEST(a_client_that_reconnects_fences_its_old_session),
        FIXTURE_TEST(a_host_hears_of_queues_that_come_and_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
