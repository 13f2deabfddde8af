/* Commits with terms: prepared transactions, and sends that their producer numbers. */
#include "tests/unit/support/admin_fixture.h"
#include "wire/base/alloc.h"

#include <stdio.h>

static enum refusal send_numbered(struct fixture_client *client, const char *producer,
                                  uint64_t number)
{
    struct buffer parts = {0};
    part_sequence(&parts, producer, number);
    part_send(&parts, FRAME_SEND, "q", message_with("m"));
    return fixture_request(client, FRAME_COMMIT, &parts);
}

static bool is_repeat(struct fixture_client *client, const char *producer, uint64_t number)
{
    assert_int_equal(send_numbered(client, producer, number), REFUSAL_NONE);
    struct reader in = reader_of(buffer_slice(&client->answer));
    return sent_get(&in).duplicate;
}

static void a_numbered_send_is_stored_once_across_sessions(void **state)
{
    struct admin_fixture *admin = *state;
    assert_false(is_repeat(admin->client, "p", 1) || is_repeat(admin->client, "p", 2));
    fixture_fail_over(admin->fixture);
    struct fixture_client *again = fixture_connect(admin->fixture, "app");
    assert_true(is_repeat(again, "p", 1) && is_repeat(again, "p", 2));
    assert_false(is_repeat(again, "p", 3) || is_repeat(again, "other", 1));
    assert_int_equal(depth_of(admin->fixture, "q"), 4);
    assert_int_equal(send_numbered(again, "p", 0), REFUSAL_INVALID);
}

static void a_refused_number_stays_refused(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *client = admin->client;
    for (uint64_t number = 1; number <= 9; number++) {
        admin->fixture->short_of_disk = number % 2 ? 0 : 2;
        assert_int_equal(send_numbered(client, "p", number),
                         number % 2 ? REFUSAL_NONE : REFUSAL_DISK_FULL);
    }
    step_policy(client, "q", "max-length", "5");
    assert_int_equal(send_numbered(client, "p", 10), REFUSAL_QUEUE_FULL);
    step_policy(client, "q", "max-length", "50");
    assert_int_equal(send_numbered(client, "p", 1), REFUSAL_CONFLICT);
    for (uint64_t number = 2; number <= 10; number++)
        assert_int_equal(send_numbered(client, "p", number),
                         number % 2 ? REFUSAL_NONE : REFUSAL_CONFLICT);
    assert_int_equal(depth_of(admin->fixture, "q"), 5);
}

static void numbers_may_come_out_of_order(void **state)
{
    struct admin_fixture *admin = *state;
    const uint64_t numbers[] = {5, 1, 3, 4, 2};
    for (size_t i = 0; i < 2 * COUNT_OF(numbers); i++)
        assert_int_equal(is_repeat(admin->client, "p", numbers[i % COUNT_OF(numbers)]),
                         i >= COUNT_OF(numbers));
}

static enum refusal prepare_to_send(struct fixture_client *client, const char *xid,
                                    const char *body)
{
    struct buffer parts = {0};
    part_send(&parts, FRAME_SEND, "q", message_with(body));
    part_prepare(&parts, xid);
    return fixture_request(client, FRAME_COMMIT, &parts);
}

static void a_full_disk_does_not_refuse_the_repeat_of_what_was_stored(void **state)
{
    struct admin_fixture *admin = *state;
    assert_false(is_repeat(admin->client, "p", 1));
    assert_int_equal(prepare_to_send(admin->client, "x", "m"), REFUSAL_NONE);
    struct fixture_client *again = fixture_connect(admin->fixture, "app");
    admin->fixture->short_of_disk = 2;
    assert_true(is_repeat(again, "p", 1));
    assert_int_equal(send_numbered(again, "p", 2), REFUSAL_DISK_FULL);
    assert_int_equal(prepare_to_send(again, "x", "m"), REFUSAL_NONE);
    assert_int_equal(prepare_to_send(again, "x", "other"), REFUSAL_CONFLICT);
    assert_int_equal(prepare_to_send(again, "y", "m"), REFUSAL_DISK_FULL);
    assert_int_equal(depth_of(admin->fixture, "q"), 1);
}

static void the_oldest_producers_are_forgotten(void **state)
{
    struct admin_fixture *admin = *state;
    admin->fixture->unmirrored = true;
    send_numbered(admin->client, "idle", 1);
    for (unsigned i = 1; i <= 2 * LIMIT_PRODUCERS; i++) {
        char name[16];
        struct buffer parts = {0};
        snprintf(name, sizeof name, "%u", i);
        part_sequence(&parts, name, 1);
        fixture_submit(admin->client, FRAME_COMMIT, &parts);
        if (i % 1000 == 0)
            fixture_run(admin->fixture);
        if (i == LIMIT_PRODUCERS)
            assert_true(is_repeat(admin->client, "idle", 1));
    }
    assert_false(is_repeat(admin->client, "idle", 1));
}

/* Acks `input`, which may be NULL, and sends `body` to the queue out. */
static enum refusal prepare(struct fixture_client *client, const char *xid,
                            const struct fixture_delivery *input, const char *body)
{
    struct buffer parts = {0};
    if (input != NULL)
        part_ack(&parts, input);
    part_send(&parts, FRAME_SEND, "out", message_with_header(body, HEADER_DEDUPE_ID, body));
    part_prepare(&parts, xid);
    return fixture_request(client, FRAME_COMMIT, &parts);
}

static enum refusal end(struct fixture_client *client, const char *verb, const char *xid)
{
    return fixture_call(client, verb, "xid", xid, NULL);
}

static struct fixture_client *receiver(struct admin_fixture *admin,
                                       const struct fixture_delivery **input)
{
    struct fixture_client *client = fixture_connect(admin->fixture, "app");
    step_send(client, "in", "order");
    step_consume(client, "in", 1);
    *input = step_expect(client, "order");
    return client;
}

static void a_branch_outlasts_its_client_and_commits_without_room(void **state)
{
    struct admin_fixture *admin = *state;
    const struct fixture_delivery *input;
    struct fixture_client *client = receiver(admin, &input);
    step_policy(client, ">", "max-hold", "1m");
    step_policy(client, "out", "max-length", "1");
    assert_int_equal(prepare(client, "x", input, "result"), REFUSAL_NONE);
    assert_int_equal(step_try(client, FRAME_SEND, "out", message_with("m")), REFUSAL_QUEUE_FULL);
    assert_int_equal(
        step_settle(client, (struct settle){SETTLE_ACK, input->tag, .id = input->envelope.id}),
        REFUSAL_NOT_HELD);
    step_kill(client);
    fixture_fail_over(admin->fixture);
    fixture_resume(admin->client);
    fixture_advance(admin->fixture, 3 * HOUR);
    fixture_call(admin->client, "queue.purge", "queue", "in", NULL);
    step_consume(admin->client, "in", 1);
    step_consume(admin->client, "out", 1);
    assert_null(fixture_take(admin->client));
    assert_int_equal(admin_run(admin, "peek", ARGS("queue", "out")), 0);
    assert_int_equal(admin_run(admin, "xa.list", NULL), 1);
    assert_int_equal(row_number(admin_row(admin, 0), "acks"), 1);

    step_policy(admin->client, "out", "max-length", "0");
    admin->fixture->short_of_disk = 2;
    assert_int_equal(end(admin->client, "xa.commit", "x"), REFUSAL_NONE);
    step_expect(admin->client, "result");
    assert_int_equal(depth_of(admin->fixture, "in"), 0);
    assert_int_equal(admin_run(admin, "xa.list", NULL), 0);
}

static void a_rollback_fails_the_input_and_forgets_the_dedupe_id(void **state)
{
    struct admin_fixture *admin = *state;
    const struct fixture_delivery *input;
    struct fixture_client *client = receiver(admin, &input);
    prepare(client, "x", input, "result");
    assert_int_equal(fixture_call(client, "xa.rollback", "xid", "x", "keep", "true", NULL),
                     REFUSAL_NONE);
    assert_int_equal(prepare(client, "y", input, "result"), REFUSAL_NONE);
    assert_int_equal(end(client, "xa.rollback", "y"), REFUSAL_NONE);
    assert_int_equal(end(client, "xa.commit", "y"), REFUSAL_NOT_FOUND);
    fixture_advance(admin->fixture, SECOND);
    input = step_expect(client, "order");
    assert_int_equal(input->envelope.deliveries, 3);
    prepare(client, "z", input, "result");
    end(client, "xa.commit", "z");
    admin_expect(admin, "out", "result");
    assert_true(
        step_send_message(client, "out", message_with_header("m", HEADER_DEDUPE_ID, "result"))
            .duplicate);
}

static void two_branches_with_one_dedupe_id_store_it_once(void **state)
{
    struct admin_fixture *admin = *state;
    prepare(admin->client, "x", NULL, "result");
    prepare(admin->client, "y", NULL, "result");
    assert_int_equal(end(admin->client, "xa.commit", "y"), REFUSAL_NONE);
    assert_int_equal(end(admin->client, "xa.commit", "x"), REFUSAL_NONE);
    admin_expect(admin, "out", "result");
}

static void a_replayed_branch_takes_effect_once(void **state)
{
    struct admin_fixture *admin = *state;
    const struct fixture_delivery *input;
    struct fixture_client *client = receiver(admin, &input);
    step_policy(client, "out", "dedupe-size", "0");
    for (int replay = 0; replay < 2; replay++)
        assert_int_equal(prepare(client, "x", input, "a"), REFUSAL_NONE);
    assert_int_equal(prepare(client, "x", NULL, "b"), REFUSAL_CONFLICT);
    for (int replay = 0; replay < 2; replay++) {
        assert_int_equal(end(client, "xa.commit", "x"), REFUSAL_NONE);
        assert_int_equal(prepare(client, "x", input, "a"), REFUSAL_NONE);
    }
    assert_int_equal(end(client, "xa.rollback", "x"), REFUSAL_CONFLICT);
    assert_int_equal(prepare(client, "x", NULL, "b"), REFUSAL_NONE);
    end(client, "xa.commit", "x");
    admin_expect(admin, "out", "a b");
    assert_int_equal(prepare(client, "no spaces", NULL, "c"), REFUSAL_INVALID);
}

static enum refusal on_queue(struct fixture_client *client, const char *verb, const char *queue)
{
    return fixture_call(client, verb, "queue", queue, NULL);
}

static void a_queue_is_not_deleted_under_a_branch(void **state)
{
    struct admin_fixture *admin = *state;
    const struct fixture_delivery *input;
    struct fixture_client *client = receiver(admin, &input);
    step_send(client, "unused", "m");
    prepare(client, "pay-7", input, "result");
    prepare(client, "pay-8", NULL, "other");
    fixture_fail_over(admin->fixture);
    fixture_resume(admin->client);
    assert_int_equal(on_queue(admin->client, "queue.delete", "in"), REFUSAL_CONFLICT);
    assert_says(admin->client, "'in' is in use by the prepared transaction pay-7");
    assert_int_equal(on_queue(admin->client, "queue.delete", "unused"), REFUSAL_NONE);
    end(admin->client, "xa.commit", "pay-7");
    assert_int_equal(on_queue(admin->client, "queue.delete", "in"), REFUSAL_NONE);
    assert_int_equal(on_queue(admin->client, "queue.delete", "out"), REFUSAL_CONFLICT);
    assert_says(admin->client, "pay-8");
    admin_expect(admin, "out", "result");
    end(admin->client, "xa.rollback", "pay-8");
    assert_int_equal(on_queue(admin->client, "queue.delete", "out"), REFUSAL_NONE);
}

static void a_branch_outlasts_a_purge_and_the_end_of_a_subscription(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *client = admin->client;
    struct buffer parts = {0};
    step_subscribe(client, "t", "audit", NULL);
    part_send(&parts, FRAME_PUBLISH, "t", message_with("a"));
    part_prepare(&parts, "x");
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_NONE);
    admin_run(admin, "unsubscribe", ARGS("topic", "t", "queue", "audit"));
    assert_int_equal(on_queue(client, "queue.purge", "audit"), REFUSAL_NONE);
    assert_int_equal(on_queue(client, "queue.delete", "audit"), REFUSAL_CONFLICT);
    end(client, "xa.commit", "x");
    admin_expect(admin, "audit", "a");
}

static void a_temporary_queue_ends_under_a_branch_and_leaves_no_dedupe_id(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *client = admin->client;
    admin_run(admin, "queue.create", ARGS("queue", "out", "temporary", "true"));
    step_send(client, "out", "order");
    step_consume(client, "out", 1);
    assert_int_equal(prepare(client, "x", step_expect(client, "order"), "result"), REFUSAL_NONE);
    assert_int_equal(on_queue(client, "queue.delete", "out"), REFUSAL_NONE);
    admin_run(admin, "queue.create", ARGS("queue", "out"));
    assert_int_equal(end(client, "xa.commit", "x"), REFUSAL_NONE);
    step_send_message(client, "out", message_with_header("again", HEADER_DEDUPE_ID, "result"));
    admin_expect(admin, "out", "again");
}

static void a_backup_keeps_a_branch(void **state)
{
    struct admin_fixture *old = *state;
    const struct fixture_delivery *input;
    struct fixture_client *client = receiver(old, &input);
    struct buffer parts = {0};
    step_subscribe(client, "t", "out", NULL);
    step_subscribe(client, "t", "audit", NULL);
    part_send(&parts, FRAME_PUBLISH, "t", message_with("a"));
    part_send(&parts, FRAME_SEND, "out", message_with_header("b", HEADER_DEDUPE_ID, "b"));
    part_ack(&parts, input);
    part_prepare(&parts, "x");
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_NONE);

    void *restored;
    admin_setup(&restored);
    struct admin_fixture *new = restored;
    for (size_t i = 0, chunks = admin_run(old, "backup", NULL); i < chunks; i++) {
        struct buffer fields = {0};
        field_put_bytes(&fields, "data", FIELD_BYTES, row_field(admin_row(old, i), "data").bytes);
        assert_int_equal(fixture_call_encoded(new->client, &(struct call){slice_of("restore"),
                                                                          buffer_slice(&fields)}),
                         REFUSAL_NONE);
        buffer_release(&fields);
    }
    admin_run(new, "restore", ARGS("finish", "true"));
    step_consume(new->client, "in", 1);
    fixture_advance(new->fixture, HOUR);
    assert_null(fixture_take(new->client));
    assert_int_equal(depth_of(new->fixture, "out"), 0);
    assert_int_equal(end(new->client, "xa.commit", "x"), REFUSAL_NONE);
    admin_expect(new, "out", "a b");
    admin_expect(new, "audit", "a");
    assert_int_equal(depth_of(new->fixture, "in"), 0);
    assert_true(
        step_send_message(new->client, "out", message_with_header("m", HEADER_DEDUPE_ID, "b"))
            .duplicate);
    admin_teardown(&restored);
}

static void only_its_user_or_an_administrator_ends_a_branch(void **state)
{
    struct admin_fixture *admin = *state;
    prepare(admin->client, "x", NULL, "result");
    struct fixture_client *stranger = fixture_connect(admin->fixture, "app");
    stranger->caller = (struct caller){.user = slice_of("stranger")};
    stranger->next_answer = 1;
    assert_true(fixture_resume(stranger));
    assert_int_equal(end(stranger, "xa.commit", "x"), REFUSAL_DENIED);
    assert_int_equal(end(stranger, "xa.rollback", "x"), REFUSAL_DENIED);
    report_run(&admin->report, stranger, "xa.list", NULL);
    assert_int_equal(admin->report.count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ADMIN_TEST(a_numbered_send_is_stored_once_across_sessions),
        ADMIN_TEST(a_refused_number_stays_refused),
        ADMIN_TEST(numbers_may_come_out_of_order),
        ADMIN_TEST(a_full_disk_does_not_refuse_the_repeat_of_what_was_stored),
        ADMIN_TEST(the_oldest_producers_are_forgotten),
        ADMIN_TEST(a_branch_outlasts_its_client_and_commits_without_room),
        ADMIN_TEST(a_rollback_fails_the_input_and_forgets_the_dedupe_id),
        ADMIN_TEST(two_branches_with_one_dedupe_id_store_it_once),
        ADMIN_TEST(a_replayed_branch_takes_effect_once),
        ADMIN_TEST(a_queue_is_not_deleted_under_a_branch),
        ADMIN_TEST(a_branch_outlasts_a_purge_and_the_end_of_a_subscription),
        ADMIN_TEST(a_temporary_queue_ends_under_a_branch_and_leaves_no_dedupe_id),
        ADMIN_TEST(a_backup_keeps_a_branch),
        ADMIN_TEST(only_its_user_or_an_administrator_ends_a_branch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
