/* The verbs backup and restore, from one rig to another. */
#include "tests/unit/support/admin_fixture.h"
#include "tests/unit/support/random.h"

#include <stdlib.h>

struct pair {
    struct desk *old, *new;
    struct report backup;
};

static int make_pair(void **state)
{
    struct pair *pair = *state = must_alloc(sizeof *pair);
    void *desks[2];
    desk_setup(&desks[0]);
    desk_setup(&desks[1]);
    pair->old = desks[0];
    pair->new = desks[1];
    return 0;
}

static int free_pair(void **state)
{
    struct pair *pair = *state;
    desk_teardown(&(void *){pair->old});
    desk_teardown(&(void *){pair->new});
    report_release(&pair->backup);
    free(pair);
    return 0;
}

static struct slice chunk_at(const struct pair *pair, size_t index)
{
    return row_field(report_row(&pair->backup, index), "data").bytes;
}

static enum refusal restore_chunk(struct rig_client *client, struct slice chunk)
{
    struct buffer fields = {0};
    field_put_bytes(&fields, "data", FIELD_BYTES, chunk);
    rig_call_encoded(client, &(struct call){slice_of("restore"), buffer_slice(&fields)});
    buffer_release(&fields);
    return client->refusal;
}

static void restore_all(struct pair *pair)
{
    for (size_t i = 0; i < pair->backup.count; i++)
        assert_int_equal(restore_chunk(pair->new->client, chunk_at(pair, i)), REFUSAL_NONE);
    desk_run(pair->new, "restore", ARGS("finish", "true"));
}

static void back_up(struct pair *pair)
{
    rig_chill(pair->old->rig);
    report_run(&pair->backup, pair->old->client, "backup", NULL);
    assert_int_equal(pair->old->rig->holds, 0);
}

static void assert_same(struct pair *pair, const char *verb, const char *queue)
{
    assert_true(desk_run(pair->old, verb, ARGS("queue", queue)) > 0);
    desk_run(pair->new, verb, ARGS("queue", queue));
    assert_true(
        slice_equal(buffer_slice(&pair->old->report.rows), buffer_slice(&pair->new->report.rows)));
}

static void assert_empty(struct desk *desk)
{
    assert_int_equal(desk_run(desk, "queue.list", NULL), 0);
    assert_int_equal(desk_run(desk, "policy.list", NULL), 0);
    assert_int_equal(desk->rig->fsm->topics.count + desk->rig->fsm->stored_count, 0);
}

/* Returns the id of the message with the dedupe id "k". */
static uint64_t use_every_feature(struct desk *desk)
{
    struct rig_client *client = desk->client;
    desk_run(
        desk, "policy.set",
        ARGS("pattern", "q.>", "retry-jitter", "0.5", "pattern", "loop", "dead-letter", "loop"));
    desk_fill(desk, "q", 2);
    desk_reject_all(desk, "q", "bad card");
    desk_fill(desk, "loop", 1);
    desk_reject_all(desk, "loop", NULL);
    step_send(client, "q", "failed");
    uint64_t consumer = step_consume(client, "q", 1);
    step_roll_back(client, rig_take(client), "once");
    step_consumer(client, FRAME_CANCEL, consumer, 0);

    struct message message = message_with_header("first", HEADER_GROUP, "g");
    message.priority = 1;
    step_send_message(client, "q", message);
    message = message_with_header("second", HEADER_GROUP, "g");
    step_send_message(client, "q", message);
    message = message_with_header("timed", HEADER_DEDUPE_ID, "k");
    message.has_ttl = message.non_persistent = true;
    message.ttl_ms = message.delay_ms = MINUTE;
    uint64_t id = step_send_message(client, "q", message).id;

    desk_run(desk, "queue.create", ARGS("queue", "Consumer.a.VirtualTopic.t"));
    desk_run(desk, "unsubscribe",
             ARGS("topic", "VirtualTopic.t", "queue", "Consumer.a.VirtualTopic.t"));
    desk_run(desk, "subscribe",
             ARGS("topic", "t.>", "queue", "s", "selector", "JMSType > 9", "text_numbers", "true"));
    message = message_with_header("event", HEADER_DEDUPE_ID, "e");
    message.headers[HEADER_TYPE] = slice_of("10");
    step_publish(client, "t.a", message);
    desk_run(desk, "queue.pause", ARGS("queue", "s"));
    return id;
}

static void a_restored_cluster_looks_and_behaves_like_the_old_one(void **state)
{
    struct pair *pair = *state;
    uint64_t id = use_every_feature(pair->old);
    back_up(pair);
    restore_all(pair);
    static const char *const lists[] = {"queue.list", "policy.list", "subscriptions"};
    static const char *const queues[] = {"q", "DLQ.q", "loop", "s"};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        assert_same(pair, lists[i], NULL);
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        assert_same(pair, "peek", queues[i]);

    struct rig_client *client = pair->new->client;
    char text[ID_TEXT_SIZE];
    id_format(id, text);
    assert_int_equal(desk_run(pair->new, "why", ARGS("id", text)), 1);
    assert_int_equal(
        step_send_message(client, "q", message_with_header("", HEADER_DEDUPE_ID, "k")).id, id);
    assert_true(
        step_publish(client, "t.a", message_with_header("", HEADER_DEDUPE_ID, "e")).duplicate);
    assert_int_equal(step_publish(client, "t.a", message_with_header("", HEADER_TYPE, "11")).copies,
                     1);
    step_consume(client, "q", 1);
    step_expect(client, "first");
    rig_advance(pair->new->rig, 2 * MINUTE);
    desk_expect(pair->new, "DLQ.q", "0 1 timed");
}

static void no_id_of_the_old_cluster_is_issued_again(void **state)
{
    struct pair *pair = *state;
    desk_fill(pair->old, "q", 1000);
    back_up(pair);
    uint64_t after_backup = step_send(pair->old->client, "q", "not in it");
    restore_all(pair);
    assert_true(step_send(pair->new->client, "q", "new") > after_backup);
}

static void held_messages_come_back_ready_and_temporary_queues_do_not(void **state)
{
    struct pair *pair = *state;
    desk_run(pair->old, "queue.create", ARGS("queue", "replies", "temporary", "true"));
    step_send(pair->old->client, "replies", "r");
    step_send(pair->old->client, "q", "a");
    step_consume(pair->old->client, "q", 1);
    back_up(pair);
    restore_all(pair);
    assert_int_equal(desk_run(pair->new, "queue.list", NULL), 1);
    step_consume(pair->new->client, "q", 1);
    assert_int_equal(step_expect(pair->new->client, "a")->envelope.deliveries, 2);
}

static void a_backup_shows_its_first_moment_whatever_follows(void **state)
{
    struct pair *pair = *state;
    pair->old->rig->unmirrored = pair->new->rig->unmirrored = true;
    desk_fill(pair->old, "a", 10000);
    desk_fill(pair->old, "b", 3);
    assert_true(report_step(&pair->backup, pair->old->client, "backup", NULL));
    assert_int_equal(pair->old->rig->holds, 1);
    desk_run(pair->old, "queue.delete", ARGS("queue", "a"));
    desk_reject_all(pair->old, "b", NULL);
    while (report_step(&pair->backup, pair->old->client, "backup", NULL))
        step_send(pair->old->client, "b", "late");
    restore_all(pair);
    assert_int_equal(desk_run(pair->new, "queue.list", NULL), 2);
    assert_int_equal(report_sum(&pair->new->report, "ready"), 10003);
    desk_expect(pair->new, "b", "0 1 2");
}

static void backups_are_few_and_end_with_their_client_or_its_interest(void **state)
{
    struct desk *desk = ((struct pair *)*state)->old;
    struct rig_client *clients[5];
    desk_fill(desk, "q", 1);
    rig_chill(desk->rig);
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = rig_connect(desk->rig, "backup");
        rig_chill(desk->rig);
        assert_int_equal(rig_call(clients[i], "backup", NULL),
                         i < 4 ? REFUSAL_NONE : REFUSAL_LIMIT);
    }
    assert_int_equal(rig_call(clients[4], "backup", "cursor", "1.1.0.0.", NULL), REFUSAL_NOT_FOUND);
    rig_call(clients[0], "backup", "cancel", "true", NULL);
    rig_disconnect(clients[1], true);
    assert_int_equal(desk->rig->holds, 2);
    rig_advance(desk->rig, 10 * MINUTE);
    assert_int_equal(desk->rig->holds, 0);
}

static void a_restore_over_existing_data_is_refused(void **state)
{
    struct pair *pair = *state;
    use_every_feature(pair->old);
    back_up(pair);
    step_send(pair->new->client, "mine", "kept");
    assert_int_equal(restore_chunk(pair->new->client, chunk_at(pair, 0)), REFUSAL_CONFLICT);
    assert_says(pair->new->client, "the queue 'mine'");
    assert_int_equal(restore_chunk(pair->new->client, chunk_at(pair, 1)), REFUSAL_CONFLICT);
    assert_int_equal(rig_call(pair->new->client, "restore", "cancel", "true", NULL),
                     REFUSAL_CONFLICT);
    desk_expect(pair->new, "mine", "kept");
    assert_int_equal(desk_run(pair->new, "queue.list", NULL), 1);
}

static void half_a_restore_is_never_served_and_goes_with_its_client(void **state)
{
    struct pair *pair = *state;
    struct desk *desk = pair->new;
    use_every_feature(pair->old);
    back_up(pair);
    struct rig_client *restorer = rig_connect(desk->rig, "restorer");
    for (size_t i = 0; i < pair->backup.count - 1; i++)
        assert_int_equal(restore_chunk(restorer, chunk_at(pair, i)), REFUSAL_NONE);
    assert_int_equal(step_try(desk->client, FRAME_SEND, "q", message_with("a")), REFUSAL_CONFLICT);
    assert_int_equal(rig_call(desk->client, "peek", "queue", "q", NULL), REFUSAL_CONFLICT);
    assert_int_equal(rig_call(desk->client, "queue.delete", "queue", "q", NULL), REFUSAL_CONFLICT);
    assert_int_equal(rig_call(desk->client, "restore", "finish", "true", NULL), REFUSAL_CONFLICT);
    assert_int_equal(desk_run(desk, "queue.list", NULL), 0);
    rig_disconnect(restorer, true);
    rig_advance(desk->rig, MINUTE);
    assert_empty(desk);
}

static void a_restore_outlasts_a_failover_and_a_second_one_displaces_it(void **state)
{
    struct pair *pair = *state;
    use_every_feature(pair->old);
    back_up(pair);
    struct rig_client *first = rig_connect(pair->new->rig, "first");
    assert_int_equal(restore_chunk(first, chunk_at(pair, 0)), REFUSAL_NONE);
    rig_fail_over(pair->new->rig);
    assert_true(rig_resume(first) && rig_resume(pair->new->client));
    assert_int_equal(restore_chunk(first, chunk_at(pair, 1)), REFUSAL_NONE);
    restore_all(pair);
    assert_int_equal(restore_chunk(first, chunk_at(pair, 2)), REFUSAL_CONFLICT);
    assert_same(pair, "queue.list", NULL);
}

static void a_short_disk_refuses_a_restore(void **state)
{
    struct pair *pair = *state;
    back_up(pair);
    pair->new->rig->short_of_disk = 2;
    assert_int_equal(restore_chunk(pair->new->client, chunk_at(pair, 0)), REFUSAL_DISK_FULL);
    assert_empty(pair->new);
}

/* The file's checksum keeps such chunks away, but a cluster must not depend on its clients. */
static void mangled_content_harms_no_replica_and_can_always_be_undone(void **state)
{
    struct pair *pair = *state;
    use_every_feature(pair->old);
    report_run(&pair->backup, pair->old->client, "backup", NULL);
    struct slice whole = chunk_at(pair, 0);
    struct dice dice = {.seed = 1};
    size_t refused = 0;
    for (size_t at = 0; at < whole.size; at++) {
        void *fresh;
        desk_setup(&fresh);
        struct desk *desk = fresh;
        uint8_t *bytes = (uint8_t *)must_copy(whole.data, whole.size);
        bytes[at] ^= (uint8_t)(1 << dice_below(&dice, 8));
        if (restore_chunk(desk->client, (struct slice){bytes, whole.size}) == REFUSAL_NONE) {
            desk_run(desk, "restore", ARGS(at % 2 ? "cancel" : "finish", "true"));
            rig_advance(desk->rig, HOUR);
        } else {
            refused++;
        }
        if (desk->client->refusal != REFUSAL_NONE || at % 2)
            assert_empty(desk);
        free(bytes);
        desk_teardown(&fresh);
    }
    assert_true(refused > whole.size / 8);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_pair, free_pair)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_restored_cluster_looks_and_behaves_like_the_old_one),
        TEST(no_id_of_the_old_cluster_is_issued_again),
        TEST(held_messages_come_back_ready_and_temporary_queues_do_not),
        TEST(a_backup_shows_its_first_moment_whatever_follows),
        TEST(backups_are_few_and_end_with_their_client_or_its_interest),
        TEST(a_restore_over_existing_data_is_refused),
        TEST(half_a_restore_is_never_served_and_goes_with_its_client),
        TEST(a_restore_outlasts_a_failover_and_a_second_one_displaces_it),
        TEST(a_short_disk_refuses_a_restore),
        TEST(mangled_content_harms_no_replica_and_can_always_be_undone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
