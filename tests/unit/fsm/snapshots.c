/* Random work, under which the rig compares a loaded replica with a replayed one at every entry. */
#include "tests/unit/support/steps.h"

#include "tests/unit/support/consistency.h"
#include "wire/base/alloc.h"

#include <stdlib.h>

enum { CLIENTS = 3, QUEUES = 3 };

static const char *const queues[] = {"a", "b", "c", "DLQ.a", "DLQ.b"};

struct snapshot_fixture {
    struct fsm_fixture *fixture;
    struct fixture_client *clients[CLIENTS];
    unsigned seed;
};

static size_t pick(struct snapshot_fixture *world, size_t count)
{
    return (size_t)rand_r(&world->seed) / 16 % count;
}

#define PICK(world, ...)                                                                           \
    ((const char *[]){                                                                             \
        __VA_ARGS__})[pick(world, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *))]

static void send_one(struct snapshot_fixture *world, struct fixture_client *client)
{
    struct message message = message_with("m");
    message.priority = (uint8_t)(3 + pick(world, 2));
    message.has_ttl = pick(world, 5) == 0;
    message.ttl_ms = pick(world, 3000);
    message.delay_ms = pick(world, 5) == 0 ? pick(world, 2000) : 0;
    message.headers[HEADER_GROUP] = slice_of(PICK(world, "", "", "g", "h"));
    message.headers[HEADER_TYPE] = slice_of(PICK(world, "", "t"));
    message.headers[HEADER_DEDUPE_ID] = slice_of(PICK(world, "", "", "", "x", "y", "z"));
    enum frame_type type = pick(world, 4) == 0 ? FRAME_PUBLISH : FRAME_SEND;
    step_submit(client, type, queues[pick(world, QUEUES)], message);
}

static void consume(struct snapshot_fixture *world, struct fixture_client *client)
{
    struct buffer operation = {0};
    struct consume consume = {.consumer = pick(world, 3)};
    consume.flags = (uint8_t)(pick(world, 4) | pick(world, 2) * CONSUME_WHOLE_GROUPS |
                              (pick(world, 4) == 0 ? CONSUME_EXCLUSIVE : 0));
    consume.prefetch = 1 + pick(world, 4);
    consume.credit = pick(world, 20);
    consume.queue = slice_of(queues[pick(world, COUNT_OF(queues))]);
    consume.selector = slice_of(PICK(world, "", "", "JMSType = 't'"));
    consume_put(&operation, &consume);
    fixture_submit(client, FRAME_CONSUME, &operation);
}

static void credit_or_cancel(struct snapshot_fixture *world, struct fixture_client *client)
{
    struct buffer operation = {0};
    put_varint(&operation, pick(world, 3));
    put_varint(&operation, pick(world, client->last_tag + 2));
    fixture_submit(client, pick(world, 3) ? FRAME_CREDIT : FRAME_CANCEL, &operation);
}

static void settle(struct snapshot_fixture *world, struct fixture_client *client)
{
    const struct fixture_delivery *pair[2] = {fixture_take(client), NULL};
    struct buffer operation = {0};
    if (pair[0] == NULL)
        return;
    enum settlement how = (enum settlement)(SETTLE_ACK + pick(world, 13));
    if (how <= SETTLE_GIVE_UP) {
        bool takes_flags = how == SETTLE_FAIL || how == SETTLE_GIVE_UP;
        uint8_t flags = takes_flags ? (uint8_t)(pick(world, 4) * SETTLE_SHARED) : 0;
        client->taken -= how == SETTLE_FAIL;
        bool has_time = pick(world, 2);
        settle_put(&operation,
                   &(struct settle){how, pair[0]->tag, 0, has_time, 700, slice_of("why"), flags});
        fixture_submit(client, FRAME_SETTLE, &operation);
    } else if (pick(world, 2) && (pair[1] = fixture_take(client)) != NULL) {
        step_abort(client, pair, 2);
    } else {
        part_ack(&operation, pair[0]);
        part_send(&operation, FRAME_SEND, queues[pick(world, QUEUES)],
                  message_with_header("m", HEADER_DEDUPE_ID, PICK(world, "", "x")));
        if (pick(world, 2))
            part_prepare(&operation, PICK(world, "1", "2"));
        fixture_submit(client, FRAME_COMMIT, &operation);
    }
}

static void end_branch(struct snapshot_fixture *world, struct fixture_client *client)
{
    const char *xid = PICK(world, "1", "2");
    if (pick(world, 2))
        fixture_call(client, "xa.commit", "xid", xid, NULL);
    else
        fixture_call(client, "xa.rollback", "xid", xid, "keep", PICK(world, "true", "false"), NULL);
}

static void administer(struct snapshot_fixture *world, struct fixture_client *client)
{
    static const char *const settings[][2] = {
        {"max-deliveries", "1"}, {"max-deliveries", "3"}, {"lease", "2s"},
        {"lease", "9s"},         {"dedupe-size", "0"},    {"dedupe-size", "2"},
        {"dedupe-window", "3s"}, {"retry-delay", "0"},    {"dead-letter", "topic:a"},
        {"dead-letter", "b"},    {"max-length", "30"},    {"retry-in-cluster", "true"}};
    const char *queue = queues[pick(world, COUNT_OF(queues))];
    const char *const *setting = settings[pick(world, COUNT_OF(settings))];
    size_t choice = pick(world, 5);
    if (choice < 2)
        step_policy(client, PICK(world, ">", queue), setting[0], setting[1]);
    else if (choice == 2)
        fixture_call(client, "subscribe", "topic", PICK(world, "a", "b", "*"), "queue", queue,
                     NULL);
    else if (pick(world, 8) == 0)
        fixture_call(client, "queue.create", "queue", queue, "temporary", "true", NULL);
    else
        fixture_call(client,
                     PICK(world, "queue.pause", "queue.resume", "queue.resume", "queue.resume",
                          "queue.purge", "queue.delete", "redrive", "redrive"),
                     "queue", queue, NULL);
}

static void disturb(struct snapshot_fixture *world, struct fixture_client *client)
{
    size_t choice = pick(world, 8);
    fixture_run(world->fixture);
    if (choice == 0)
        fixture_fail_over(world->fixture);
    else if (choice < 3)
        fixture_disconnect(client, choice == 1);
    else if (choice == 3)
        fixture_empty_cache(world->fixture);
    fixture_advance(world->fixture, pick(world, 2500));
}

static void let_a_turn_pass(struct snapshot_fixture *world, struct fixture_client *client)
{
    (void)client;
    world->fixture->now_ms += pick(world, 50);
    fixture_turn(world->fixture);
}

static void act(struct snapshot_fixture *world)
{
    static void (*const actions[])(struct snapshot_fixture *, struct fixture_client *) = {
        send_one,   send_one, send_one,        settle,          settle,
        settle,     settle,   settle,          consume,         credit_or_cancel,
        administer, disturb,  let_a_turn_pass, let_a_turn_pass, end_branch};
    struct fixture_client *client = world->clients[pick(world, CLIENTS)];
    if (client->attached)
        actions[pick(world, COUNT_OF(actions))](world, client);
    else
        assert_true(fixture_resume(client));
}

static struct snapshot_fixture world_on(struct fsm_fixture *fixture, unsigned seed, size_t steps)
{
    struct snapshot_fixture world = {.fixture = fixture, .seed = seed};
    for (size_t i = 0; i < CLIENTS; i++)
        world.clients[i] = fixture_connect(fixture, "app");
    step_policy(world.clients[0], ">", "lease", "4s");
    for (size_t i = 0; i < steps; i++)
        act(&world);
    return world;
}

/* Nothing may be stuck: once all have left, one consumer drains every queue. */
static void drain(struct snapshot_fixture *world)
{
    struct fsm_fixture *fixture = world->fixture;
    fixture_run(fixture);
    fixture_fail_over(fixture);
    fixture_advance(fixture, 2 * HOUR);
    assert_int_equal(fixture->fsm->sessions.count, 0);
    struct fixture_client *client = fixture_connect(fixture, "drain");
    fixture_call(client, "xa.commit", "xid", "1", NULL);
    fixture_call(client, "xa.commit", "xid", "2", NULL);
    assert_int_equal(fixture->fsm->consumers.count, 0);
    uint64_t parked = 0;
    for (size_t i = 0; i < fixture->fsm->queues.count; i++) {
        const struct queue *queue = fixture->fsm->queues.items[i];
        fixture_call(client, "queue.resume", "queue", (const char *)queue->base.name.data, NULL);
        step_consume_with(client, (struct consume){.queue = queue->base.name,
                                                   .prefetch = 3,
                                                   .selector = slice_of(PICK(world, "", "TRUE"))});
        for (const struct fixture_delivery *delivery; (delivery = fixture_take(client)) != NULL;)
            step_ack(client, delivery);
        parked += queue->messages.counts[COPY_PARKED];
    }
    assert_int_equal(fixture->fsm->derived.stored_count, parked);
}

static void a_loaded_replica_follows_a_replayed_one_through_random_work(void **state)
{
    (void)state;
    const char *wanted = getenv("SEEDS");
    unsigned seeds = wanted != NULL ? (unsigned)strtoul(wanted, NULL, 10) : 4;
    for (unsigned seed = 1; seed <= seeds; seed++) {
        print_message("seed %u\n", seed);
        struct snapshot_fixture world = world_on(fixture_new(), seed, 800);
        drain(&world);
        fixture_free(world.fixture);
    }
}

static void frozen_states_outlast_later_work_and_their_state_machine(void **state)
{
    (void)state;
    struct fsm_fixture *fixture = fixture_new();
    fixture->unmirrored = true;
    struct snapshot_fixture world = world_on(fixture, 99, 0);
    struct fsm_frozen *frozen[5];
    struct buffer dumps[COUNT_OF(frozen) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(frozen); i++) {
        frozen[i] = fsm_freeze(fixture->fsm);
        fixture_dump(fsm_freeze(fixture->fsm), 100, &dumps[i], &dumps[i]);
        for (size_t step = 0; step < 500; step++)
            act(&world);
    }
    fsm_thaw(fsm_freeze(fixture->fsm));
    fixture_free(fixture);
    struct buffer *late = &dumps[COUNT_OF(frozen)];
    for (size_t i = 0; i < COUNT_OF(frozen); i++) {
        fixture_dump(frozen[i], 100, late, late);
        assert_true(slice_equal(buffer_slice(late), buffer_slice(&dumps[i])));
        buffer_release(late);
        buffer_release(&dumps[i]);
    }
}

static bool loads(const struct fsm_fixture *fixture, struct slice chunk)
{
    struct fsm *fsm = fsm_new(&fixture->fsm->local.host, NULL, 0);
    bool loaded = fsm_load(fsm, chunk);
    fsm_free(fsm);
    return loaded;
}

static void a_damaged_snapshot_does_no_harm(void **state)
{
    struct fsm_fixture *fixture = *state;
    fixture->unmirrored = true;
    world_on(fixture, 5, 400);
    struct buffer chunk = {0};
    struct buffer live = {0};
    struct fsm_frozen *frozen = fsm_freeze(fixture->fsm);
    assert_false(fsm_dump(frozen, SIZE_MAX, &chunk, &live));
    fsm_thaw(frozen);
    assert_true(loads(fixture, buffer_slice(&chunk)));
    assert_false(loads(fixture, (struct slice){chunk.data, chunk.size - 1}));
    size_t refused = 0;
    for (size_t at = 0; at < chunk.size; at++) {
        chunk.data[at] ^= (uint8_t)(1 << at % 8);
        refused += !loads(fixture, buffer_slice(&chunk));
        chunk.data[at] ^= (uint8_t)(1 << at % 8);
    }
    assert_true(refused > 0);
    buffer_release(&chunk);
    buffer_release(&live);
}

static void the_consistency_check_notices_a_broken_index(void **state)
{
    struct fsm_fixture *fixture = *state;
    struct fixture_client *client = fixture_connect(fixture, "app");
    step_send(client, "q", "m");
    step_consume(client, "q", 1);
    uint64_t *counts[] = {&fixture->fsm->derived.stored_bytes,
                          &queue_named(fixture, "q")->derived.consumer_count,
                          &queue_named(fixture, "q")->messages.counts[COPY_HELD],
                          &session_find(fixture->fsm, client->caller.session)->derived.held_count};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        ++*counts[i];
        assert_non_null(consistency_fault(fixture->fsm));
        --*counts[i];
    }
    assert_null(consistency_fault(fixture->fsm));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(the_consistency_check_notices_a_broken_index),
        FIXTURE_TEST(a_loaded_replica_follows_a_replayed_one_through_random_work),
        FIXTURE_TEST(frozen_states_outlast_later_work_and_their_state_machine),
        FIXTURE_TEST(a_damaged_snapshot_does_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
