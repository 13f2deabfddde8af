/* Kinds of reasons, and the edges of move and edit. tests/e2e/test_repair.py has their use. */
#include "fsm/selector/reason_kind.h"
#include "tests/unit/support/admin_fixture.h"

static void numbers_and_ids_make_one_kind(void **state)
{
    static const char *const table[][2] = {
        {"order 17 not found", "order * not found"},
        {"no ORD-2024-0017, nor ORD17", "no ORD-*, nor *"},
        {"id 550e8400-abcd-41d4-afaf-446655440000.", "id *."},
        {"id abcdefab-abcd-41d4-a716-abcdefabcdef.", "id *."},
        {"at 2026-01-02T03:04:05.678+01:00 from 10.0.0.1:80", "at * from *"},
        {"balance -1,250.50\nis bad", "balance * is bad"},
        {"a dead feed", "a dead feed"},
        {"注文17なし", "注文*なし"},
        {"", ""},
    };
    uint8_t room[LIMIT_REASON], other_room[LIMIT_REASON];
    (void)state;
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        assert_slice(reason_kind(slice_of(table[i][0]), room), table[i][1]);

    char cut[LIMIT_REASON + 1] = "", other[LIMIT_REASON + 1] = "";
    memcpy(memset(cut, 'x', LIMIT_REASON), "1 ", 3);
    memcpy(memset(other, 'x', LIMIT_REASON), "1000 ", 6);
    cut[2] = other[5] = 'x';
    assert_true(
        slice_equal(reason_kind(slice_of(cut), room), reason_kind(slice_of(other), other_room)));
}

static void submit_call(struct fixture_client *client, const char *verb, struct buffer *fields)
{
    struct buffer operation = {0};
    call_put(&operation, &(struct call){slice_of(verb), buffer_slice(fields)});
    buffer_release(fields);
    fixture_submit(client, FRAME_ADMIN, &operation);
}

/* Logs an edit that sets the type, without committing it. */
static void submit_edit(struct fixture_client *client, uint64_t id, const char *type)
{
    struct buffer fields = {0}, changes = {0};
    struct message message = message_with_header("", HEADER_TYPE, type);
    char text[ID_TEXT_SIZE];
    id_format(id, text);
    message_put(&changes, &message);
    field_put_string(&fields, "queue", slice_of("q"));
    field_put_string(&fields, "id", slice_of(text));
    field_put_bytes(&fields, "changes", FIELD_BYTES, buffer_slice(&changes));
    buffer_release(&changes);
    submit_call(client, "edit", &fields);
}

static uint64_t send_typed(struct admin_fixture *admin, const char *type)
{
    return step_send_message(admin->client, "q", message_with_header("m", HEADER_TYPE, type)).id;
}

static void a_purge_does_not_judge_a_message_that_is_being_edited(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *editor = fixture_connect(admin->fixture, "editor");
    submit_edit(editor, send_typed(admin, "bad"), "good");
    admin_run(admin, "queue.purge", ARGS("queue", "q", "selector", "JMSType = 'bad'"));
    assert_int_equal(editor->refusal, REFUSAL_NONE);
    admin_expect(admin, "q", "m");
}

static void selective_consumers_see_only_the_mended_message(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *bad = fixture_connect(admin->fixture, "bad"),
                          *good = fixture_connect(admin->fixture, "good");
    struct consume consume = {
        .prefetch = 1, .queue = slice_of("q"), .selector = slice_of("JMSType = 'good'")};
    uint64_t id = send_typed(admin, "bad");
    step_consume_with(good, consume);
    struct buffer operation = {0};
    consume.consumer = 1;
    consume.selector = slice_of("JMSType = 'bad'");
    consume_put(&operation, &consume);
    fixture_submit(bad, FRAME_CONSUME, &operation);
    fixture_commit(admin->fixture);
    submit_edit(admin->client, id, "good");
    fixture_run(admin->fixture);
    assert_null(fixture_take(bad));
    assert_int_not_equal(step_expect(good, "m")->envelope.id, id);
}

static void an_edit_that_a_delivery_overtakes_is_refused(void **state)
{
    struct admin_fixture *admin = *state;
    struct fixture_client *worker = fixture_connect(admin->fixture, "worker");
    uint64_t id = send_typed(admin, "bad");
    struct buffer operation = {0};
    consume_put(&operation,
                &(struct consume){.consumer = 1, .prefetch = 1, .queue = slice_of("q")});
    fixture_submit(worker, FRAME_CONSUME, &operation);
    planner_seal(admin->fixture->planner);
    submit_edit(admin->client, id, "good");
    fixture_run(admin->fixture);
    assert_int_equal(admin->client->refusal, REFUSAL_CONFLICT);
    assert_int_equal(step_expect(worker, "m")->envelope.id, id);
}

static void selectors_read_a_reason_that_has_moved_to_the_log(void **state)
{
    struct admin_fixture *admin = *state;
    step_send(admin->client, "q", "a");
    admin_reject_all(admin, "q", "order 1");
    step_send(admin->client, "q", "b");
    admin_reject_all(admin, "q", "order 2");
    fixture_fail_over(admin->fixture);
    assert_true(fixture_resume(admin->client));
    assert_int_equal(admin->fixture->fsm->derived.attempts_memory, 0);
    fixture_empty_cache(admin->fixture);
    admin_run(admin, "move",
              ARGS("queue", "DLQ.q", "to", "t", "selector", "dead_reason_kind = 'order *'"));
    admin_expect(admin, "t", "a b");
    struct fixture_client *worker = fixture_connect(admin->fixture, "worker");
    fixture_empty_cache(admin->fixture);
    step_consume_with(worker, (struct consume){.prefetch = 2,
                                               .queue = slice_of("t"),
                                               .selector = slice_of("dead_reason = 'order 2'")});
    step_expect(worker, "b");
    assert_null(fixture_take(worker));
}

static void repairs_wait_for_the_upgrade(void **state)
{
    static const char *const table[][4] = {
        {"move", "to", "t", "move needs every node"},
        {"edit", "id", "1", "edit needs every node"},
        {"queue.purge", "dry_run", "true", "queue.purge with dry_run needs every node"},
        {"queue.purge", "reason", "x", "queue.purge with reason needs every node"},
        {"queue.purge", "count", "1", "queue.purge with count needs every node"},
        {"redrive", "count", "1", "redrive with count needs every node"},
        {"queue.purge", "selector", "dead_reason IS NULL", "dead_reason needs every node"},
    };
    (void)state;
    struct fsm_fixture *fixture = fixture_new_at(VERSION_1_0);
    struct fixture_client *client = fixture_connect(fixture, "app");
    step_send(client, "q", "m");
    for (size_t i = 0; i < sizeof table / sizeof *table; i++) {
        assert_int_equal(
            fixture_call(client, table[i][0], "queue", "q", table[i][1], table[i][2], NULL),
            REFUSAL_CONFLICT);
        assert_says(client, table[i][3]);
    }
    assert_int_equal(depth_of(fixture, "q"), 1);
    fixture_free(fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_and_ids_make_one_kind),
        ADMIN_TEST(a_purge_does_not_judge_a_message_that_is_being_edited),
        ADMIN_TEST(selective_consumers_see_only_the_mended_message),
        ADMIN_TEST(an_edit_that_a_delivery_overtakes_is_refused),
        ADMIN_TEST(selectors_read_a_reason_that_has_moved_to_the_log),
        cmocka_unit_test(repairs_wait_for_the_upgrade),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
