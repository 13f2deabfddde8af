/* Attempts that have moved to the log. The fixture moves them at once, so other tests do too. */
#include "fsm/view.h"
#include "tests/unit/support/admin_fixture.h"

#include <stdio.h>

static struct copy first_copy(const struct admin_fixture *admin, const char *queue)
{
    struct copy copy;
    assert_true(message_index_next(&queue_named(admin->fixture, queue)->messages, 0, &copy));
    return copy;
}

/* Fails the messages "a" and "b" three times each, with reasons such as "a2". */
static void kill_two(struct admin_fixture *admin)
{
    step_policy(admin->client, "q", "max-deliveries", "3");
    step_policy(admin->client, "q", "retry-delay", "0");
    step_consume(admin->client, "q", 1);
    for (char body[] = "a", reason[3] = ""; body[0] <= 'b'; body[0]++) {
        step_send(admin->client, "q", body);
        for (reason[0] = body[0], reason[1] = '1'; reason[1] <= '3'; reason[1]++) {
            fixture_empty_cache(admin->fixture);
            step_roll_back(admin->client, step_expect(admin->client, body), reason);
        }
    }
}

static void forget_what_was_read(struct admin_fixture *admin)
{
    fixture_fail_over(admin->fixture);
    assert_true(fixture_resume(admin->client));
    fixture_empty_cache(admin->fixture);
}

static void assert_shows_all_of_a(const struct admin_fixture *admin)
{
    struct reader in = reader_of(row_field(admin_row(admin, 0), "message").bytes);
    struct fixture_delivery shown;
    struct attempt attempts[LIMIT_HISTORY];
    get_bytes(&in);
    envelope_get(&in, &shown.envelope);
    assert_int_equal(history_of(&shown, attempts), 3);
    assert_slice(attempts[0].reason, "a1");
    assert_slice(attempts[2].reason, "a3");
    assert_slice(shown.envelope.dead_origin, "q");
}

static void dead_letters_share_what_stays_in_memory_and_verbs_read_the_rest(void **state)
{
    struct admin_fixture *admin = *state;
    char id[ID_TEXT_SIZE];
    kill_two(admin);
    assert_int_equal(admin->fixture->fsm->derived.attempts_memory, 0);
    forget_what_was_read(admin);
    assert_int_equal(first_copy(admin, "DLQ.q").history->references, 3);
    admin_run(admin, "peek", ARGS("queue", "DLQ.q"));
    assert_shows_all_of_a(admin);

    forget_what_was_read(admin);
    id_format(first_copy(admin, "DLQ.q").id, id);
    admin_run(admin, "why", ARGS("id", id));
    assert_shows_all_of_a(admin);

    forget_what_was_read(admin);
    assert_int_equal(admin_run(admin, "reasons", ARGS("queue", "DLQ.q")), 2);
    assert_slice(row_field(admin_row(admin, 0), "reason").bytes, "a3");
    assert_slice(row_field(admin_row(admin, 1), "reason").bytes, "b3");

    forget_what_was_read(admin);
    admin_run(admin, "redrive", ARGS("queue", "DLQ.q", "reason", "b3"));
    struct attempt attempts[LIMIT_HISTORY];
    assert_int_equal(history_of(step_expect(admin->client, "b"), attempts), 3);
    assert_slice(attempts[0].reason, "b1");
}

static void attempts_stay_in_memory_until_the_cluster_is_upgraded(void **state)
{
    (void)state;
    struct admin_fixture admin = {.fixture = fixture_new_at(VERSION_1_0)};
    admin.client = fixture_connect(admin.fixture, "worker");
    kill_two(&admin);
    assert_int_equal(first_copy(&admin, "DLQ.q").attempts_ref, 0);
    admin.fixture->common_version = VERSION_1_1;
    fixture_run(admin.fixture);
    assert_int_equal(admin.fixture->fsm->derived.attempts_memory, 0);
    admin_run(&admin, "peek", ARGS("queue", "DLQ.q"));
    assert_shows_all_of_a(&admin);
    report_release(&admin.report);
    fixture_free(admin.fixture);
}

static void submit_roll_back(struct fixture_client *client, const char *reason)
{
    struct buffer operation = {0};
    settle_put(&operation, &(struct settle){.how = SETTLE_ROLLBACK,
                                            .tag = step_expect(client, "m")->tag,
                                            .reason = slice_of(reason)});
    fixture_submit(client, FRAME_SETTLE, &operation);
}

static void a_record_that_a_further_failure_has_overtaken_has_no_effect(void **state)
{
    struct admin_fixture *admin = *state;
    step_policy(admin->client, "q", "retry-delay", "0");
    step_send(admin->client, "q", "m");
    step_consume(admin->client, "q", 1);
    submit_roll_back(admin->client, "same");
    fixture_commit(admin->fixture);
    submit_roll_back(admin->client, "same");
    fixture_turn(admin->fixture);
    assert_int_equal(admin->fixture->fsm->local.attempts_records, 1);
    assert_int_equal(first_copy(admin, "q").attempts_ref, 0);

    fixture_run(admin->fixture);
    step_roll_back(admin->client, step_expect(admin->client, "m"), "last");
    struct attempt attempts[LIMIT_HISTORY];
    assert_int_equal(history_of(step_expect(admin->client, "m"), attempts), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ADMIN_TEST(dead_letters_share_what_stays_in_memory_and_verbs_read_the_rest),
        cmocka_unit_test(attempts_stay_in_memory_until_the_cluster_is_upgraded),
        ADMIN_TEST(a_record_that_a_further_failure_has_overtaken_has_no_effect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
