/* Limits, dedupe, topics and transactions. */
#include "tests/unit/support/steps.h"

#include "fsm/queue/queue.h"
#include "wire/field.h"

static struct message keyed(const char *id)
{
    return message_with_header("m", HEADER_DEDUPE_ID, id);
}

static void a_full_queue_refuses_until_it_is_consumed(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, "q", "max-length", "2");
    step_policy(client, "q", "max-bytes", "10");
    step_send(client, "q", "12345678");
    assert_int_equal(step_try(client, FRAME_SEND, "q", message_with("123")), REFUSAL_QUEUE_FULL);
    assert_says(client, "max-bytes");
    step_send(client, "q", "12");
    step_consume(client, "q", 1);
    assert_int_equal(step_try(client, FRAME_SEND, "q", message_with("")), REFUSAL_QUEUE_FULL);
    assert_says(client, "max-length=2");
    step_ack(client, step_expect(client, "12345678"));
    step_send(client, "q", "123");
}

static void without_auto_create_a_mistyped_name_is_an_error(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, ">", "auto-create", "false");
    fixture_call(client, "queue.create", "queue", "orders", NULL);
    step_send(client, "orders", "m");
    assert_int_equal(step_try(client, FRAME_SEND, "odrers", message_with("m")), REFUSAL_NOT_FOUND);
    assert_says(client, "odrers");
}

static void refusals_of_the_leader_use_up_the_number_and_log_no_body(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "app");
    struct message huge = message_with("");
    huge.body = (struct slice){test_calloc(1, LIMIT_BODY + 1), LIMIT_BODY + 1};
    assert_int_equal(step_try(client, FRAME_SEND, "q", huge), REFUSAL_INVALID);
    assert_true(fixture_record(fixture, record_ref(fixture_entry_count(fixture), 0)).size < 1000);
    huge.body.size--;
    step_send_message(client, "q", huge);
    test_free((void *)huge.body.data);
    assert_int_equal(step_try(client, FRAME_PUBLISH, "a.*", message_with("m")), REFUSAL_INVALID);
    assert_int_equal(queue_named(fixture, "q")->messages.bytes, LIMIT_BODY);
}

static void a_short_disk_refuses_sends_and_lets_consumers_drain(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_send(client, "q", "m");
    client->fixture->short_of_disk = 2;
    assert_int_equal(step_try(client, FRAME_SEND, "q", message_with("m")), REFUSAL_DISK_FULL);
    assert_says(client, "node 2");
    step_consume(client, "q", 1);
    struct buffer parts = {0};
    part_ack(&parts, step_expect(client, "m"));
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_NONE);
}

static void a_malformed_request_or_a_full_log_logs_nothing(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "app");
    for (enum frame_type type = FRAME_SEND; type <= FRAME_BYE + 1; type++) {
        struct request request = {type, 1, 1, slice_of("\xff")};
        assert_int_equal(planner_request(fixture->planner, &client->caller, &request),
                         PLAN_MALFORMED);
    }
    fixture->full = true;
    struct request skip = {FRAME_SKIP, 1, 1, {0}};
    assert_int_equal(planner_request(fixture->planner, &client->caller, &skip), PLAN_WAIT);
    assert_false(planner_check(fixture->planner, 1));
    assert_false(fixture_commit(fixture));
}

static void a_second_send_of_an_id_is_not_routed_even_after_a_failover(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_submit(client, FRAME_SEND, "q", keyed("K"));
    fixture_fail_over(*state);
    fixture_resume(client);
    struct sent first = step_send_message(client, "q", keyed("K"));
    assert_false(first.duplicate);
    fixture_fail_over(*state);
    fixture_resume(client);

    struct buffer properties = {0};
    field_put_string(&properties, "_AMQ_DUPL_ID", slice_of("K"));
    struct message again = message_with("m");
    again.properties = buffer_slice(&properties);
    struct sent second = step_send_message(client, "q", again);
    buffer_release(&properties);
    assert_true(second.duplicate);
    assert_int_equal(second.id, first.id);
    assert_int_equal(depth_of(*state, "q"), 1);
    assert_int_equal(client->fixture->warnings, 1);
    assert_false(step_send_message(client, "other", keyed("K")).duplicate);
    assert_false(step_publish(client, "q", keyed("K")).duplicate);
    assert_true(step_publish(client, "q", keyed("K")).duplicate);
}

static void a_refused_send_leaves_no_id_and_a_duplicate_needs_no_room(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, "q", "max-length", "1");
    step_send_message(client, "q", keyed("A"));
    assert_true(step_send_message(client, "q", keyed("A")).duplicate);
    assert_int_equal(step_try(client, FRAME_SEND, "q", keyed("B")), REFUSAL_QUEUE_FULL);
    step_policy(client, "q", "max-length", "none");
    assert_false(step_send_message(client, "q", keyed("B")).duplicate);
}

static void ids_are_kept_by_size_or_window_and_then_swept(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, "t", "dedupe-window", "1m");
    step_policy(client, "t", "dedupe-size", "1");
    step_publish(client, "t", keyed("A"));
    step_publish(client, "t", keyed("B"));
    assert_true(step_publish(client, "t", keyed("A")).duplicate);
    fixture_advance(*state, HOUR);
    assert_true(step_publish(client, "t", keyed("B")).duplicate);
    assert_false(step_publish(client, "t", keyed("A")).duplicate);
    step_policy(client, "t", "dedupe-size", "0");
    fixture_advance(*state, HOUR);
    assert_int_equal(client->fixture->fsm->topics.count, 0);
}

static void a_publication_makes_one_copy_in_each_matching_queue(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    assert_int_equal(step_publish(client, "orders.new", message_with("m")).copies, 0);
    step_subscribe(client, "orders.new", "twice", NULL);
    step_subscribe(client, "orders.>", "twice", NULL);
    step_subscribe(client, "orders.*", "picky", "JMSType = 'big'");
    step_subscribe(client, "orders.old", "never", NULL);
    assert_int_equal(step_publish(client, "orders.new", message_with("m")).copies, 1);
    step_subscribe(client, "orders.*", "picky", "JMSType IS NULL");
    assert_int_equal(step_publish(client, "orders.new", message_with("m")).copies, 2);
    step_consume(client, "picky", 1);
    assert_slice(step_expect(client, "m")->topic, "orders.new");
    fixture_call(client, "queue.delete", "queue", "twice", NULL);
    assert_int_equal(step_publish(client, "orders.new", message_with("m")).copies, 1);
}

static void one_full_queue_refuses_a_publication_whole(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_subscribe(client, "t", "roomy", NULL);
    step_subscribe(client, "t", "tight", NULL);
    step_policy(client, "tight", "max-length", "1");
    step_publish(client, "t", message_with("m"));
    assert_int_equal(step_try(client, FRAME_PUBLISH, "t", message_with("m")), REFUSAL_QUEUE_FULL);
    assert_says(client, "'tight'");
    assert_int_equal(depth_of(*state, "roomy"), 1);
}

static void a_virtual_topic_feeds_its_queues_from_their_creation(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_consume(client, "Consumer.A.VirtualTopic.orders.eu", 1);
    step_consume(client, "Consumer.B.VirtualTopic", 1);
    assert_int_equal(step_publish(client, "VirtualTopic.orders.eu", message_with("m")).copies, 1);
    assert_int_equal(step_publish(client, "VirtualTopic", message_with("m")).copies, 0);
    step_expect(client, "m");
}

static void a_transaction_commits_acks_and_sends_together(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, "in", "max-length", "1");
    step_subscribe(client, "t", "out", NULL);
    step_send(client, "in", "job");
    step_consume(client, "in", 1);
    struct buffer parts = {0};
    part_send(&parts, FRAME_SEND, "in", message_with("next"));
    part_ack(&parts, step_expect(client, "job"));
    part_send(&parts, FRAME_PUBLISH, "t", keyed("K"));
    part_send(&parts, FRAME_PUBLISH, "t", keyed("K"));
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_NONE);
    struct reader in = reader_of(buffer_slice(&client->answer));
    assert_int_equal(sent_get(&in).id, step_expect(client, "next")->envelope.id);
    struct sent first = sent_get(&in);
    struct sent second = sent_get(&in);
    assert_true(reader_done(&in) && second.duplicate && second.id == first.id);
    assert_int_equal(depth_of(*state, "out"), 1);
}

static void a_duplicate_within_a_transaction_needs_no_room(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_policy(client, ">", "max-length", "2");
    struct buffer parts = {0};
    part_send(&parts, FRAME_SEND, "q", keyed("A"));
    part_send(&parts, FRAME_SEND, "other", keyed("A"));
    part_send(&parts, FRAME_SEND, "q", keyed("A"));
    part_send(&parts, FRAME_SEND, "q", keyed("B"));
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_NONE);
    assert_int_equal(depth_of(*state, "q"), 2);
    assert_int_equal(depth_of(*state, "other"), 1);
}

static void a_failed_transaction_leaves_no_trace(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    step_send(client, "in", "job");
    step_consume(client, "in", 1);
    const struct fixture_delivery *job = step_expect(client, "job");
    struct buffer parts = {0};
    part_send(&parts, FRAME_SEND, "Consumer.A.VirtualTopic.t", keyed("K"));
    part_ack(&parts, job);
    part_ack(&parts, job);
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_NOT_HELD);
    assert_int_equal(client->fixture->fsm->queues.count, 1);
    assert_int_equal(step_publish(client, "VirtualTopic.t", message_with("m")).copies, 0);

    step_policy(client, "in", "max-length", "2");
    part_send(&parts, FRAME_SEND, "in", keyed("K"));
    part_send(&parts, FRAME_SEND, "in", keyed("L"));
    assert_int_equal(fixture_request(client, FRAME_COMMIT, &parts), REFUSAL_QUEUE_FULL);
    assert_false(step_send_message(client, "in", keyed("K")).duplicate);
    step_ack(client, job);
}

static enum refusal commit_many(struct fixture_client *client, int count)
{
    struct buffer parts = {0};
    for (int i = 0; i < count; i++)
        part_send(&parts, FRAME_SEND, "q", message_with("m"));
    return fixture_request(client, FRAME_COMMIT, &parts);
}

static void a_transaction_holds_ten_thousand_operations(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    assert_int_equal(commit_many(client, LIMIT_TRANSACTION_OPERATIONS + 1), REFUSAL_LIMIT);
    assert_int_equal(commit_many(client, 0), REFUSAL_NONE);
    assert_int_equal(commit_many(client, LIMIT_TRANSACTION_OPERATIONS), REFUSAL_NONE);
    assert_int_equal(queue_named(*state, "q")->messages.by_state[INDEX_PLAIN].count,
                     LIMIT_TRANSACTION_OPERATIONS);
}

static void answers_that_a_client_never_takes_are_bounded(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "app");
    client->fixture->unmirrored = true;
    client->deaf = true;
    for (int i = 0; i < 50; i++)
        commit_many(client, LIMIT_TRANSACTION_OPERATIONS);
    fixture_resume(client);
    assert_int_equal(client->refusal, REFUSAL_LIMIT);
    assert_int_equal(commit_many(client, 1), REFUSAL_NONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_full_queue_refuses_until_it_is_consumed),
        FIXTURE_TEST(without_auto_create_a_mistyped_name_is_an_error),
        FIXTURE_TEST(refusals_of_the_leader_use_up_the_number_and_log_no_body),
        FIXTURE_TEST(a_short_disk_refuses_sends_and_lets_consumers_drain),
        FIXTURE_TEST(a_malformed_request_or_a_full_log_logs_nothing),
        FIXTURE_TEST(a_second_send_of_an_id_is_not_routed_even_after_a_failover),
        FIXTURE_TEST(a_refused_send_leaves_no_id_and_a_duplicate_needs_no_room),
        FIXTURE_TEST(ids_are_kept_by_size_or_window_and_then_swept),
        FIXTURE_TEST(a_publication_makes_one_copy_in_each_matching_queue),
        FIXTURE_TEST(one_full_queue_refuses_a_publication_whole),
        FIXTURE_TEST(a_virtual_topic_feeds_its_queues_from_their_creation),
        FIXTURE_TEST(a_transaction_commits_acks_and_sends_together),
        FIXTURE_TEST(a_duplicate_within_a_transaction_needs_no_room),
        FIXTURE_TEST(a_failed_transaction_leaves_no_trace),
        FIXTURE_TEST(a_transaction_holds_ten_thousand_operations),
        FIXTURE_TEST(answers_that_a_client_never_takes_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
