/* The verbs backup and restore, from one fixture to another. */
#include "tests/unit/support/admin_fixture.h"
#include "tests/unit/support/random.h"

#include <stdlib.h>

struct pair {
    struct admin_fixture *old, *new;
    struct report backup;
};

static int make_pair(void **state)
{
    struct pair *pair = *state = must_alloc(sizeof *pair);
    void *fixtures[2];
    admin_setup(&fixtures[0]);
    admin_setup(&fixtures[1]);
    pair->old = fixtures[0];
    pair->new = fixtures[1];
    return 0;
}

static int free_pair(void **state)
{
    struct pair *pair = *state;
    admin_teardown(&(void *){pair->old});
    admin_teardown(&(void *){pair->new});
    report_release(&pair->backup);
    free(pair);
    return 0;
}

static struct slice chunk_at(const struct pair *pair, size_t index)
{
    return row_field(report_row(&pair->backup, index), "data").bytes;
}

static enum refusal restore_chunk(struct fixture_client *client, struct slice chunk)
{
    struct buffer fields = {0};
    field_put_bytes(&fields, "data", FIELD_BYTES, chunk);
    fixture_call_encoded(client, &(struct call){slice_of("restore"), buffer_slice(&fields)});
    buffer_release(&fields);
    return client->refusal;
}

static void restore_all(struct pair *pair)
{
    for (size_t i = 0; i < pair->backup.count; i++)
        assert_int_equal(restore_chunk(pair->new->client, chunk_at(pair, i)), REFUSAL_NONE);
    admin_run(pair->new, "restore", ARGS("finish", "true"));
}

static void back_up(struct pair *pair)
{
    fixture_empty_cache(pair->old->fixture);
    report_run(&pair->backup, pair->old->client, "backup", NULL);
    assert_int_equal(pair->old->fixture->holds, 0);
}

static void assert_same(struct pair *pair, const char *verb, const char *queue)
{
    assert_true(admin_run(pair->old, verb, ARGS("queue", queue)) > 0);
    admin_run(pair->new, verb, ARGS("queue", queue));
    assert_true(
        slice_equal(buffer_slice(&pair->old->report.rows), buffer_slice(&pair->new->report.rows)));
}

static void assert_empty(struct admin_fixture *admin)
{
    assert_int_equal(admin_run(admin, "queue.list", NULL), 0);
    assert_int_equal(admin_run(admin, "policy.list", NULL), 0);
    assert_int_equal(admin->fixture->fsm->topics.count + admin->fixture->fsm->derived.stored_count,
                     0);
}

/* Returns the id of the message with the dedupe id "k". */
static uint64_t use_every_feature(struct admin_fixture *admin)
{
    struct fixture_client *client = admin->client;
    admin_run(
        admin, "policy.set",
        ARGS("pattern", "q.>", "retry-jitter", "0.5", "pattern", "loop", "dead-letter", "loop"));
    admin_fill(admin, "q", 2);
    admin_reject_all(admin, "q", "bad card");
    admin_fill(admin, "loop", 1);
    admin_reject_all(admin, "loop", NULL);
    step_send(client, "q", "failed");
    uint64_t consumer = step_consume(client, "q", 1);
    step_roll_back(client, fixture_take(client), "once");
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

    admin_run(admin, "queue.create", ARGS("queue", "Consumer.a.VirtualTopic.t"));
    admin_run(admin, "unsubscribe",
              ARGS("topic", "VirtualTopic.t", "queue", "Consumer.a.VirtualTopic.t"));
    admin_run(
        admin, "subscribe",
        ARGS("topic", "t.>", "queue", "s", "selector", "JMSType > 9", "text_numbers", "true"));
    admin_run(admin, "subscribe", ARGS("topic", "u", "queue", "s", "no_local", "true"));
    message = message_with_header("event", HEADER_DEDUPE_ID, "e");
    message.headers[HEADER_TYPE] = slice_of("10");
    step_publish(client, "t.a", message);
    admin_run(admin, "queue.pause", ARGS("queue", "s"));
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

    struct fixture_client *client = pair->new->client;
    char text[ID_TEXT_SIZE];
    id_format(id, text);
    assert_int_equal(admin_run(pair->new, "why", ARGS("id", text)), 1);
    assert_int_equal(
        step_send_message(client, "q", message_with_header("", HEADER_DEDUPE_ID, "k")).id, id);
    assert_true(
        step_publish(client, "t.a", message_with_header("", HEADER_DEDUPE_ID, "e")).duplicate);
    assert_int_equal(step_publish(client, "t.a", message_with_header("", HEADER_TYPE, "11")).copies,
                     1);
    step_consume(client, "q", 1);
    step_expect(client, "first");
    fixture_advance(pair->new->fixture, 2 * MINUTE);
    admin_expect(pair->new, "DLQ.q", "0 1 timed");
}

static void no_id_of_the_old_cluster_is_issued_again(void **state)
{
    struct pair *pair = *state;
    admin_fill(pair->old, "q", 1000);
    back_up(pair);
    uint64_t after_backup = step_send(pair->old->client, "q", "not in it");
    restore_all(pair);
    assert_true(step_send(pair->new->client, "q", "new") > after_backup);
}

static void held_messages_come_back_ready_and_temporary_queues_do_not(void **state)
{
    struct pair *pair = *state;
    admin_run(pair->old, "queue.create", ARGS("queue", "replies", "temporary", "true"));
    step_send(pair->old->client, "replies", "r");
    step_send(pair->old->client, "q", "a");
    step_consume(pair->old->client, "q", 1);
    back_up(pair);
    restore_all(pair);
    assert_int_equal(admin_run(pair->new, "queue.list", NULL), 1);
    step_consume(pair->new->client, "q", 1);
    assert_int_equal(step_expect(pair->new->client, "a")->envelope.deliveries, 2);
}

static void a_backup_shows_its_first_moment_whatever_follows(void **state)
{
    struct pair *pair = *state;
    pair->old->fixture->unmirrored = pair->new->fixture->unmirrored = true;
    admin_fill(pair->old, "a", 10000);
    admin_fill(pair->old, "b", 3);
    assert_true(report_step(&pair->backup, pair->old->client, "backup", NULL));
    assert_int_equal(pair->old->fixture->holds, 1);
    admin_run(pair->old, "queue.delete", ARGS("queue", "a"));
    admin_reject_all(pair->old, "b", NULL);
    while (report_step(&pair->backup, pair->old->client, "backup", NULL))
        step_send(pair->old->client, "b", "late");
    restore_all(pair);
    assert_int_equal(admin_run(pair->new, "queue.list", NULL), 2);
    assert_int_equal(report_sum(&pair->new->report, "ready"), 10003);
    admin_expect(pair->new, "b", "0 1 2");
}

static void backups_are_few_and_end_with_their_client_or_its_interest(void **state)
{
    struct admin_fixture *admin = ((struct pair *)*state)->old;
    struct fixture_client *clients[5];
    admin_fill(admin, "q", 1);
    fixture_empty_cache(admin->fixture);
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = fixture_connect(admin->fixture, "backup");
        fixture_empty_cache(admin->fixture);
        assert_int_equal(fixture_call(clients[i], "backup", NULL),
                         i < 4 ? REFUSAL_NONE : REFUSAL_LIMIT);
    }
    assert_int_equal(fixture_call(clients[4], "backup", "cursor", "1.1.0.0.", NULL),
                     REFUSAL_NOT_FOUND);
    fixture_call(clients[0], "backup", "cancel", "true", NULL);
    fixture_disconnect(clients[1], true);
    assert_int_equal(admin->fixture->holds, 2);
    fixture_advance(admin->fixture, 10 * MINUTE);
    assert_int_equal(admin->fixture->holds, 0);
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
    assert_int_equal(fixture_call(pair->new->client, "restore", "cancel", "true", NULL),
                     REFUSAL_CONFLICT);
    admin_expect(pair->new, "mine", "kept");
    assert_int_equal(admin_run(pair->new, "queue.list", NULL), 1);
}

static void half_a_restore_is_never_served_and_goes_with_its_client(void **state)
{
    struct pair *pair = *state;
    struct admin_fixture *admin = pair->new;
    use_every_feature(pair->old);
    back_up(pair);
    struct fixture_client *restorer = fixture_connect(admin->fixture, "restorer");
    for (size_t i = 0; i < pair->backup.count - 1; i++)
        assert_int_equal(restore_chunk(restorer, chunk_at(pair, i)), REFUSAL_NONE);
    assert_int_equal(step_try(admin->client, FRAME_SEND, "q", message_with("a")), REFUSAL_CONFLICT);
    assert_int_equal(fixture_call(admin->client, "peek", "queue", "q", NULL), REFUSAL_CONFLICT);
    assert_int_equal(fixture_call(admin->client, "queue.delete", "queue", "q", NULL),
                     REFUSAL_CONFLICT);
    assert_int_equal(fixture_call(admin->client, "restore", "finish", "true", NULL),
                     REFUSAL_CONFLICT);
    assert_int_equal(admin_run(admin, "queue.list", NULL), 0);
    fixture_disconnect(restorer, true);
    fixture_advance(admin->fixture, MINUTE);
    assert_empty(admin);
}

static void a_restore_outlasts_a_failover_and_a_second_one_displaces_it(void **state)
{
    struct pair *pair = *state;
    use_every_feature(pair->old);
    back_up(pair);
    struct fixture_client *first = fixture_connect(pair->new->fixture, "first");
    assert_int_equal(restore_chunk(first, chunk_at(pair, 0)), REFUSAL_NONE);
    fixture_fail_over(pair->new->fixture);
    assert_true(fixture_resume(first) && fixture_resume(pair->new->client));
    assert_int_equal(restore_chunk(first, chunk_at(pair, 1)), REFUSAL_NONE);
    restore_all(pair);
    assert_int_equal(restore_chunk(first, chunk_at(pair, 2)), REFUSAL_CONFLICT);
    assert_same(pair, "queue.list", NULL);
}

static void a_short_disk_refuses_a_restore(void **state)
{
    struct pair *pair = *state;
    back_up(pair);
    pair->new->fixture->short_of_disk = 2;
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
    struct prng prng = {.seed = 1};
    size_t refused = 0;
    for (size_t at = 0; at < whole.size; at++) {
        void *fresh;
        admin_setup(&fresh);
        struct admin_fixture *admin = fresh;
        uint8_t *bytes = (uint8_t *)must_copy(whole.data, whole.size);
        bytes[at] ^= (uint8_t)(1 << prng_below(&prng, 8));
        if (restore_chunk(admin->client, (struct slice){bytes, whole.size}) == REFUSAL_NONE) {
            admin_run(admin, "restore", ARGS(at % 2 ? "cancel" : "finish", "true"));
            fixture_advance(admin->fixture, HOUR);
        } else {
            refused++;
        }
        if (admin->client->refusal != REFUSAL_NONE || at % 2)
            assert_empty(admin);
        free(bytes);
        admin_teardown(&fresh);
    }
    assert_true(refused > whole.size / 8);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_pair, free_pair)

static void a_body_that_many_queues_share_is_written_and_restored_once(void **state)
{
    static char body[100000];
    struct pair *pair = *state;
    memset(body, 'x', sizeof body - 1);
    const char *queues[] = {"a", "b", "c"};
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        step_subscribe(pair->old->client, "t", queues[i], "");
    for (int i = 0; i < 12; i++)
        step_publish(pair->old->client, "t",
                     message_with_header(body, HEADER_GROUP, i % 2 ? "g" : ""));
    admin_reject_all(pair->old, "b", "no");
    back_up(pair);
    assert_in_range(pair->backup.rows.size, 12 * sizeof body, 13 * sizeof body);
    restore_all(pair);
    assert_same(pair, "peek", "a");
    assert_same(pair, "peek", "DLQ.b");
    assert_same(pair, "peek", "c");
    struct copy first, repeat;
    assert_true(message_index_next(&queue_named(pair->new->fixture, "a")->messages, 0, &first));
    assert_true(message_index_next(&queue_named(pair->new->fixture, "c")->messages, 0, &repeat));
    assert_int_equal(first.ref, repeat.ref);
}

static void a_paused_backup_gives_way_when_the_disk_fills(void **state)
{
    struct pair *pair = *state;
    struct fsm_fixture *fixture = pair->old->fixture;
    admin_fill(pair->old, "q", 5000);
    assert_true(report_step(&pair->backup, pair->old->client, "backup", NULL));
    fixture_advance(fixture, MINUTE);
    assert_int_equal(fixture->holds, 1);
    fixture->spare_bytes /= 3;
    fixture_run(fixture);
    assert_int_equal(fixture->holds, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_body_that_many_queues_share_is_written_and_restored_once),
        TEST(a_paused_backup_gives_way_when_the_disk_fills),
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
