/* Deliveries and acks in runs must end as they do one by one. Twins get the same random steps. One
 * of them gets no run: its messages expire some day, so none is plain, and it acks singly. */
#include "tests/unit/support/random.h"
#include "tests/unit/support/steps.h"

#include <inttypes.h>

enum { SEEDS = 30, STEPS = 60, WORKERS = 2, BURST = 150 };

struct twin {
    struct fsm_fixture *fixture;
    struct fixture_client *producer, *workers[WORKERS];
    struct prng prng;
    bool has_runs;
};

static uint64_t below(struct twin *twin, size_t count)
{
    return prng_below(&twin->prng, count);
}

static void put_ack(struct buffer *frames, uint64_t number, uint64_t oldest, struct settle settle)
{
    size_t start = request_begin(frames, FRAME_SETTLE, number, oldest);
    settle_put(frames, &settle);
    frame_end(frames, start);
}

/* Returns how many of the acks the planner has taken. */
static size_t submit_run(struct fixture_client *client, const uint64_t *tags, size_t count)
{
    struct buffer frames = {0};
    for (size_t i = 0; i < count; i++)
        put_ack(&frames, client->next_number + i, client->next_answer,
                (struct settle){.how = SETTLE_ACK, .tag = tags[i]});
    struct ack_run run = planner_acks(client->fixture->planner, &client->caller,
                                      client->next_number, buffer_slice(&frames));
    assert_true(run.count < count || run.size == frames.size);
    client->next_number += run.count;
    buffer_release(&frames);
    return run.count;
}

static void send_burst(struct twin *twin)
{
    static const char *const bodies[] = {"a", "bb", "ccc"};
    bool mixed = below(twin, 4) == 0;
    for (uint64_t left = below(twin, BURST); left > 0; left--) {
        struct message message = message_with(PRNG_PICK(&twin->prng, bodies));
        if (mixed && below(twin, 10) == 0)
            message.headers[HEADER_GROUP] = slice_of("group");
        if (mixed && below(twin, 10) == 0)
            message.priority = 5;
        message.has_ttl = !twin->has_runs;
        message.ttl_ms = 1000 * HOUR;
        step_submit(twin->producer, FRAME_SEND, "q", message);
    }
}

static const struct consumer *consumer_of(const struct fixture_client *worker)
{
    return session_consumer_after(session_find(worker->fixture->fsm, worker->caller.session), NULL);
}

/* Mostly what the worker holds, in order; now and then with gaps, repeats and others' tags. */
static void ack_burst(struct twin *twin)
{
    struct fixture_client *worker = twin->workers[below(twin, WORKERS)];
    uint64_t tags[BURST], tag = 0;
    size_t count = 0, limit = 1 + below(twin, BURST), odds = below(twin, 2) ? 8 : 1000;
    for (const struct lease *lease;
         count < limit && (lease = lease_after(consumer_of(worker), tag)) != NULL;) {
        tag = lease->tag;
        tags[count++] = below(twin, odds) == 0 ? tag - 1 + below(twin, 3) : tag;
    }
    if (twin->has_runs)
        assert_int_equal(submit_run(worker, tags, count), count);
    for (size_t i = 0; i < count && !twin->has_runs; i++) {
        struct buffer operation = {0};
        settle_put(&operation, &(struct settle){.how = SETTLE_ACK, .tag = tags[i]});
        fixture_submit(worker, FRAME_SETTLE, &operation);
    }
}

static void take_step(struct twin *twin)
{
    uint64_t choice = below(twin, 20);
    struct fixture_client *worker = twin->workers[below(twin, WORKERS)];
    const struct lease *oldest = lease_after(consumer_of(worker), 0);
    if (choice < 6)
        send_burst(twin);
    else if (choice < 15)
        ack_burst(twin);
    else if (choice < 17)
        step_consumer(worker, FRAME_CREDIT, worker->last_consumer, below(twin, BURST));
    else if (choice < 19 && oldest != NULL)
        step_settle(worker, (struct settle){.how = SETTLE_ROLLBACK, .tag = oldest->tag});
    else if (choice == 19)
        step_policy(worker, "q", "retain", below(twin, 3) == 0 ? "1h" : "0s");
    fixture_advance(twin->fixture, below(twin, 30) == 0 ? MINUTE : below(twin, SECOND));
}

#define SAME(field)                                                                                \
    if (a->field != b->field)                                                                      \
    fail_msg("seed %" PRIu64 ": the twins differ in " #field, seed)

static void compare_consumers(const struct consumer *a, const struct consumer *b, uint64_t seed)
{
    SAME(held.count);
    SAME(derived.held_bytes);
    SAME(credit);
    SAME(renewed_ms);
    SAME(check_ms);
    SAME(due_ms);
    SAME(oldest_since_ms);
    SAME(stalled);
    SAME(session->next_number);
    SAME(session->derived.refusal_text_bytes);
    SAME(queue->turn);
    SAME(queue->counters[COUNTER_ACKED]);
    SAME(queue->counters[COUNTER_REDELIVERED]);
    SAME(queue->messages.count);
    SAME(queue->messages.bytes);
    SAME(queue->retained.totals.count);
}

static void compare_workers(struct fixture_client *one, struct fixture_client *other, uint64_t seed)
{
    compare_consumers(consumer_of(one), consumer_of(other), seed);
    assert_int_equal(one->next_answer, other->next_answer);
    assert_int_equal(one->refusal, other->refusal);
    for (const struct fixture_delivery *a; (a = fixture_take(one)) != NULL;) {
        const struct fixture_delivery *b = fixture_take(other);
        assert_non_null(b);
        SAME(tag);
        SAME(envelope.timestamp_ms);
        SAME(envelope.deliveries);
        SAME(message.body.size);
    }
    assert_null(fixture_take(other));
}

static void open_twin(struct twin *twin)
{
    twin->fixture = fixture_new();
    twin->producer = fixture_connect(twin->fixture, "producer");
    for (size_t i = 0; i < WORKERS; i++) {
        twin->workers[i] = fixture_connect(twin->fixture, "worker");
        step_consume_with(twin->workers[i],
                          (struct consume){.flags = (i > 0 ? CONSUME_LIMITED : 0) |
                                                    (below(twin, 4) ? 0 : CONSUME_WHOLE_GROUPS) |
                                                    (below(twin, 8) ? 0 : CONSUME_ONCE),
                                           .prefetch = 1 + below(twin, 2 * (size_t)BURST),
                                           .queue = slice_of("q")});
    }
}

static void runs_end_as_single_deliveries_and_acks_do(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        struct twin a = {.prng.seed = seed, .has_runs = true}, b = {.prng.seed = seed};
        open_twin(&a);
        open_twin(&b);
        b.fixture->unmirrored = true;
        for (size_t step = 0; step < STEPS; step++) {
            take_step(&a);
            take_step(&b);
            for (size_t i = 0; i < WORKERS; i++)
                compare_workers(a.workers[i], b.workers[i], seed);
        }
        fixture_free(a.fixture);
        fixture_free(b.fixture);
    }
}

static void a_run_ends_at_all_but_the_next_plain_ack(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "client");
    const struct {
        uint64_t skipped, cut;
        struct settle settle;
    } ends[] = {
        {.skipped = 1, .settle = {.how = SETTLE_ACK}},
        {.cut = 1, .settle = {.how = SETTLE_ACK}},
        {.settle = {.how = SETTLE_RELEASE}},
        {.settle = {.how = SETTLE_ACK, .id = 1}},
        {.settle = {.how = SETTLE_ACK, .has_time = true}},
        {.settle = {.how = SETTLE_ACK, .reason = slice_of("why")}},
    };
    for (size_t i = 0; i < sizeof ends / sizeof *ends; i++) {
        struct buffer frames = {0};
        uint64_t number = client->next_number++;
        put_ack(&frames, number, number, (struct settle){.how = SETTLE_ACK, .tag = 7});
        size_t size = frames.size;
        put_ack(&frames, number + 1 + ends[i].skipped, number, ends[i].settle);
        frames.size -= ends[i].cut;
        struct ack_run run =
            planner_acks(client->fixture->planner, &client->caller, number, buffer_slice(&frames));
        assert_int_equal(run.count, 1);
        assert_int_equal(run.size, size);
        fixture_run(client->fixture);
        assert_int_equal(client->refusal, REFUSAL_NOT_HELD);
        buffer_release(&frames);
    }
}

static void a_cluster_with_an_old_node_gets_no_runs(void **state)
{
    (void)state;
    struct fsm_fixture *fixture = fixture_new_at(VERSION_1_0);
    assert_int_equal(submit_run(fixture_connect(fixture, "client"), (uint64_t[]){1, 2}, 2), 0);
    fixture_free(fixture);
}

static void the_acks_in_flight_are_bounded_even_if_apply_passes_over_them(void **state)
{
    struct fixture_client *client = fixture_connect(*state, "client");
    static const uint64_t tags[1000];
    size_t runs = 0;
    client->next_number++;
    for (; runs < 100; runs++) {
        client->next_answer = client->next_number;
        if (submit_run(client, tags, 1000) == 0)
            break;
    }
    assert_in_range(runs, 65, 66);
    fixture_run(client->fixture);
    assert_int_equal(submit_run(client, tags, 1000), 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_end_as_single_deliveries_and_acks_do),
        FIXTURE_TEST(a_run_ends_at_all_but_the_next_plain_ack),
        cmocka_unit_test(a_cluster_with_an_old_node_gets_no_runs),
        FIXTURE_TEST(the_acks_in_flight_are_bounded_even_if_apply_passes_over_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
