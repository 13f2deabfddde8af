/* Drives the state machine and a plain model with the same random commands, and compares all that
 * users can see after each. Consumers get one credit at a time, which leaves no choice of who is
 * fed. Run more seeds with an argument: fsm_model 10000. */
#include "tests/unit/support/model.h"
#include "tests/unit/support/random.h"
#include "tests/unit/support/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { SEEDS = 40, STEPS = 300, CROWD = 40, PARTS_MAX = 3 };

static const char *const names[] = {"q0", "q1", "q2", "dead", "topic", "discard"};
static const char *const selectors[] = {NULL, "colour = 1", "colour = 2"};
static const char *const labels[] = {NULL, "a", "b", "c", "d", "e"};

static const struct {
    const char *name, *unit;
    uint64_t choices[4];
} keys[MODEL_KEYS] = {
    [KEY_MAX_DELIVERIES] = {"max-deliveries", "", {3, 1, 2, 20}},
    [KEY_RETRY_DELAY] = {"retry-delay", "ms", {0, 0, 100, 500}},
    [KEY_RETRY_MULTIPLIER] = {"retry-multiplier", "", {1, 1, 2, 3}},
    [KEY_DEAD_LETTER] = {"dead-letter", NULL, {3, 3, 1, MODEL_DISCARD}},
    [KEY_EXPIRY] = {"expiry", NULL, {MODEL_NONE, 3, 2, MODEL_DISCARD}},
    [KEY_TTL] = {"ttl", "ms", {MODEL_NONE, MODEL_NONE, 2000, 9000}},
    [KEY_LEASE] = {"lease", "ms", {3000, 700, 1500, 60000}},
    [KEY_DEDUPE_SIZE] = {"dedupe-size", "", {3, 0, 1, 5}},
    [KEY_MAX_LENGTH] = {"max-length", "", {MODEL_NONE, MODEL_NONE, 3, 8}},
};

struct trial {
    struct prng prng;
    size_t step;
    const char *command;
    struct model model;
    struct fsm_fixture *fixture;
    struct fixture_client *producer, *workers[MODEL_CONSUMERS];
    struct report report;
};

#define AGREE(trial, real, modelled) agree(trial, (uint64_t)(real), (uint64_t)(modelled), #real)

static void agree(const struct trial *trial, uint64_t real, uint64_t modelled, const char *what)
{
    if (real != modelled)
        fail_msg("seed %" PRIu64 ", step %zu, %s: %s is %" PRIu64 ", and in the model %" PRIu64,
                 trial->prng.seed, trial->step, trial->command, what, real, modelled);
}

static int any(struct trial *trial, size_t count)
{
    return (int)prng_below(&trial->prng, count);
}

/* Zero, except once in `odds`. */
static unsigned seldom(struct trial *trial, size_t odds, size_t most)
{
    return prng_one_in(&trial->prng, odds) ? 1 + prng_below(&trial->prng, most) : 0;
}

static void compare_envelope(struct trial *trial, const struct envelope *envelope,
                             const struct model_copy *copy)
{
    struct attempt attempts[LIMIT_HISTORY];
    AGREE(trial, envelope->id, copy->id);
    AGREE(trial, envelope->deliveries, copy->deliveries);
    AGREE(trial, envelope->expires_ms, copy->expires_ms);
    AGREE(trial, envelope->dead_cause, copy->cause);
    AGREE(trial, slice_is(envelope->dead_origin, copy->cause ? names[copy->origin] : ""), true);
    AGREE(trial, history_of(&(struct fixture_delivery){.envelope = *envelope}, attempts),
          lesser(copy->attempts, LIMIT_HISTORY));
}

static const struct model_copy *following(struct model *model, int queue,
                                          const struct model_copy *last)
{
    const struct model_copy *next = NULL;
    MODEL_EACH(copy, model)
    if (copy->queue == queue && (!last || model_precedes(last, copy)) &&
        (!next || model_precedes(copy, next)))
        next = copy;
    return next;
}

static const char *state_of(const struct model *model, const struct model_copy *copy)
{
    if (copy->holder != MODEL_NOBODY || copy->parked)
        return copy->parked ? "parked" : "held";
    return copy->until_ms > model->now_ms ? "delayed" : "ready";
}

static void compare_queue(struct trial *trial, int queue)
{
    const struct model_destination *counters = &trial->model.destinations[queue];
    report_run(&trial->report, trial->producer, "peek", ARGS("queue", names[queue]));
    struct reader rows = reader_of(buffer_slice(&trial->report.rows));
    for (const struct model_copy *copy = NULL; (copy = following(&trial->model, queue, copy));) {
        AGREE(trial, rows.left > 0, true);
        struct slice row = get_bytes(&rows);
        struct shown shown = row_shown(row);
        compare_envelope(trial, &shown.envelope, copy);
        AGREE(trial, slice_is(field_string(row, "state"), state_of(&trial->model, copy)), true);
    }
    AGREE(trial, rows.left, 0);
    report_run(&trial->report, trial->producer, "queue.show", ARGS("queue", names[queue]));
    AGREE(trial, report_sum(&trial->report, "sent"), counters->sent);
    AGREE(trial, report_sum(&trial->report, "acked"), counters->acked);
    AGREE(trial, report_sum(&trial->report, "expired"), counters->expired);
    AGREE(trial, report_sum(&trial->report, "dead_lettered"), counters->dead_lettered);
    AGREE(trial, report_sum(&trial->report, "discarded"), counters->discarded);
}

static void pass_time(struct trial *trial, uint64_t ms)
{
    struct model *model = &trial->model;
    for (uint64_t next_ms; (next_ms = model_run(model)) <= trial->fixture->now_ms + ms;)
        model->now_ms = next_ms;
    fixture_advance(trial->fixture, ms);
    model->now_ms = trial->fixture->now_ms;
}

static void set_policy(struct trial *trial, int destination, enum model_key key, uint64_t value)
{
    const char *pattern = destination == MODEL_TOPIC ? ">" : names[destination];
    char text[32];
    model_set_policy(&trial->model, destination, key, value);
    if (value == MODEL_NONE) {
        fixture_call(trial->producer, "policy.unset", "pattern", pattern, "key", keys[key].name,
                     NULL);
    } else if (keys[key].unit == NULL) {
        step_policy(trial->producer, pattern, keys[key].name, names[value]);
    } else {
        snprintf(text, sizeof text, "%" PRIu64 "%s", value, keys[key].unit);
        step_policy(trial->producer, pattern, keys[key].name, text);
    }
}

static void open_consumer(struct trial *trial, int worker)
{
    int queue = any(trial, MODEL_QUEUES);
    unsigned filter = seldom(trial, 4, 2);
    model_open(&trial->model, worker, queue, filter);
    step_consume_with(trial->workers[worker],
                      (struct consume){.flags = CONSUME_LIMITED,
                                       .prefetch = MODEL_COPIES,
                                       .queue = slice_of(names[queue]),
                                       .selector = slice_of(selectors[filter])});
}

/* A send or publication, as both sides take it. */
struct sending {
    int destination;
    struct model_message modelled;
    uint64_t duplicate;
    unsigned queues;
};

static struct sending put_sending(struct trial *trial, struct buffer *out, bool with_dedupe_id)
{
    struct sending sending = {.destination = any(trial, MODEL_TOPIC + 1)};
    struct model_message *modelled = &sending.modelled;
    modelled->priority = 4 + seldom(trial, 3, 2);
    modelled->group = seldom(trial, 3, MODEL_GROUPS);
    modelled->colour = seldom(trial, 1, 2);
    modelled->dedupe_id = with_dedupe_id ? seldom(trial, 3, 5) : 0;
    modelled->ttl_ms = 500 * seldom(trial, 5, 8);
    modelled->delay_ms = 300 * seldom(trial, 6, 4);
    sending.duplicate = model_duplicate(&trial->model, sending.destination, *modelled);
    sending.queues = model_route(&trial->model, sending.destination, *modelled);

    struct buffer properties = {0};
    field_put_integer(&properties, "colour", modelled->colour);
    struct message message = {.priority = (uint8_t)modelled->priority,
                              .has_ttl = modelled->ttl_ms > 0,
                              .ttl_ms = modelled->ttl_ms,
                              .delay_ms = modelled->delay_ms,
                              .properties = buffer_slice(&properties)};
    message.headers[HEADER_GROUP] = slice_of(labels[modelled->group]);
    message.headers[HEADER_DEDUPE_ID] = slice_of(labels[modelled->dedupe_id]);
    part_send(out, sending.destination == MODEL_TOPIC ? FRAME_PUBLISH : FRAME_SEND,
              names[sending.destination], message);
    buffer_release(&properties);
    return sending;
}

/* `changes` has, by queue, what is acknowledged along with the sends. */
static enum refusal expected_refusal(struct trial *trial, const struct sending *sendings,
                                     size_t count, int changes[MODEL_QUEUES])
{
    for (int queue = 0; queue < MODEL_QUEUES; queue++) {
        int added = 0;
        for (size_t i = 0; i < count; i++)
            added += (int)(sendings[i].queues >> queue & 1);
        if (added > 0 && !model_fits(&trial->model, queue, added + changes[queue]))
            return REFUSAL_QUEUE_FULL;
    }
    return REFUSAL_NONE;
}

static void confirm(struct trial *trial, const struct fixture_client *client,
                    const struct sending *sendings, size_t count)
{
    struct reader in = reader_of(buffer_slice(&client->answer));
    for (const struct sending *sending = sendings; sending < sendings + count; sending++) {
        struct sent sent = sent_get(&in);
        AGREE(trial, sent.duplicate ? sent.id : 0, sending->duplicate);
        AGREE(trial, sent.copies, __builtin_popcount(sending->queues));
        model_send(&trial->model, sending->destination, sending->modelled, sent.id);
    }
}

static void send_one_message(struct trial *trial)
{
    struct buffer part = {0}, operation = {0};
    struct sending sending = put_sending(trial, &part, true);
    struct reader in = reader_of(buffer_slice(&part));
    enum frame_type type;
    struct slice bytes;
    assert_true(part_next(&in, &type, &bytes));
    put_raw(&operation, bytes.data, bytes.size);
    buffer_release(&part);
    enum refusal refusal = fixture_request(trial->producer, type, &operation);
    AGREE(trial, refusal, expected_refusal(trial, &sending, 1, (int[MODEL_QUEUES]){0}));
    if (refusal == REFUSAL_NONE)
        confirm(trial, trial->producer, &sending, 1);
}

/* The tag of one of the worker's deliveries after `tag`, or 0. */
static uint64_t some_held(struct trial *trial, int worker, uint64_t tag)
{
    const struct model_copy *copy = model_held(&trial->model, worker, tag);
    while (copy && prng_one_in(&trial->prng, 3) && model_held(&trial->model, worker, copy->tag))
        copy = model_held(&trial->model, worker, copy->tag);
    return copy ? copy->tag : 0;
}

static void commit(struct trial *trial)
{
    int worker = any(trial, MODEL_CONSUMERS), changes[MODEL_QUEUES] = {0};
    struct buffer parts = {0};
    struct settle settles[PARTS_MAX];
    struct sending sendings[PARTS_MAX];
    size_t settled = 0, sent = 1 + (size_t)any(trial, PARTS_MAX);
    for (uint64_t tag = 0; settled < PARTS_MAX && (tag = some_held(trial, worker, tag));
         settled++) {
        settles[settled] = (struct settle){.how = SETTLE_ACK + seldom(trial, 2, 2), .tag = tag};
        changes[trial->model.consumers[worker].queue] -= settles[settled].how == SETTLE_ACK;
        size_t start = part_begin(&parts, FRAME_SETTLE);
        settle_put(&parts, &settles[settled]);
        part_end(&parts, start);
    }
    for (size_t i = 0; i < sent; i++)
        sendings[i] = put_sending(trial, &parts, i == 0);
    enum refusal refusal = fixture_request(trial->workers[worker], FRAME_COMMIT, &parts);
    AGREE(trial, refusal, expected_refusal(trial, sendings, sent, changes));
    for (size_t i = 0; i < settled && refusal == REFUSAL_QUEUE_FULL; i++)
        model_held(&trial->model, worker, settles[i].tag - 1)->excused = true;
    if (refusal != REFUSAL_NONE)
        return;
    for (size_t i = 0; i < settled; i++)
        model_settle(&trial->model, worker, &settles[i], false);
    confirm(trial, trial->workers[worker], sendings, sent);
}

static void roll_back_together(struct trial *trial)
{
    int worker = any(trial, MODEL_CONSUMERS);
    struct fixture_delivery deliveries[PARTS_MAX];
    const struct fixture_delivery *listed[PARTS_MAX];
    size_t count = 0;
    for (uint64_t tag = 0; count < PARTS_MAX && (tag = some_held(trial, worker, tag)); count++) {
        deliveries[count].tag = tag;
        listed[count] = &deliveries[count];
    }
    step_abort(trial->workers[worker], listed, count);
    for (size_t i = 0; i < count; i++)
        model_settle(&trial->model, worker,
                     &(struct settle){.how = SETTLE_ROLLBACK, .tag = deliveries[i].tag}, count > 1);
}

static void settle_one(struct trial *trial)
{
    static const enum settlement ways[] = {SETTLE_ACK,    SETTLE_ROLLBACK, SETTLE_ROLLBACK,
                                           SETTLE_REJECT, SETTLE_EXTEND,   SETTLE_RELEASE};
    int worker = any(trial, MODEL_CONSUMERS);
    struct settle settle = {.how = PRNG_PICK(&trial->prng, ways)};
    settle.tag = some_held(trial, worker, 0);
    settle.time_ms = 400 * seldom(trial, 3, 10);
    settle.has_time = settle.time_ms > 0;
    enum refusal refusal = step_settle(trial->workers[worker], settle);
    AGREE(trial, refusal, settle.tag ? REFUSAL_NONE : REFUSAL_NOT_HELD);
    if (settle.tag)
        model_settle(&trial->model, worker, &settle, false);
    trial->model.consumers[worker].stalled = false;
}

/* A consumer that gets nothing is closed, so that its credit does not linger. */
static void receive(struct trial *trial)
{
    int worker = any(trial, MODEL_CONSUMERS);
    struct fixture_client *client = trial->workers[worker];
    struct model_copy *copy = model_next(&trial->model, worker);
    step_consumer(client, FRAME_CREDIT, client->last_consumer, 1);
    const struct fixture_delivery *delivery = fixture_take(client);
    AGREE(trial, delivery ? delivery->envelope.id : 0, copy ? copy->id : 0);
    if (delivery && copy) {
        model_deliver(&trial->model, worker, copy, delivery->tag);
        compare_envelope(trial, &delivery->envelope, copy);
        return;
    }
    uint64_t last_seen = some_held(trial, worker, 0);
    step_consumer(client, FRAME_CANCEL, client->last_consumer, last_seen);
    model_close(&trial->model, worker, last_seen);
    model_run(&trial->model);
    open_consumer(trial, worker);
}

static void wait_a_while(struct trial *trial)
{
    pass_time(trial, 100 * (uint64_t)seldom(trial, 1, 12));
}

static void change_policy(struct trial *trial)
{
    int destination = any(trial, MODEL_TOPIC + 1);
    enum model_key key = (enum model_key)any(trial, MODEL_KEYS);
    uint64_t value = PRNG_PICK(&trial->prng, keys[key].choices);
    set_policy(trial, destination, key,
               destination != MODEL_TOPIC && seldom(trial, 3, 1) ? MODEL_NONE : value);
}

static void change_subscription(struct trial *trial)
{
    int queue = any(trial, MODEL_QUEUES);
    struct model_destination *modelled = &trial->model.destinations[queue];
    modelled->subscribed = !seldom(trial, 3, 1);
    modelled->filter = seldom(trial, 2, 2);
    if (modelled->subscribed)
        step_subscribe(trial->producer, "*", names[queue], selectors[modelled->filter]);
    else
        fixture_call(trial->producer, "unsubscribe", "topic", "*", "queue", names[queue], NULL);
}

static void pause_or_resume(struct trial *trial)
{
    int queue = any(trial, MODEL_QUEUES);
    bool paused = trial->model.destinations[queue].paused = seldom(trial, 4, 1);
    report_run(&trial->report, trial->producer, paused ? "queue.pause" : "queue.resume",
               ARGS("queue", names[queue]));
}

static void purge(struct trial *trial)
{
    int queue = any(trial, MODEL_QUEUES);
    unsigned filter = seldom(trial, 2, 2);
    report_run(&trial->report, trial->producer, "queue.purge",
               ARGS("queue", names[queue], "selector", selectors[filter]));
    AGREE(trial, report_sum(&trial->report, "purged"), model_purge(&trial->model, queue, filter));
}

static void redrive(struct trial *trial)
{
    int queue = MODEL_QUEUES - 1 - (int)seldom(trial, 2, 2);
    unsigned filter = seldom(trial, 3, 2);
    report_run(&trial->report, trial->producer, "redrive",
               ARGS("queue", names[queue], "selector", selectors[filter], "limit", "3"));
    AGREE(trial, report_sum(&trial->report, "redriven"),
          model_redrive(&trial->model, queue, filter));
}

/* It is lost a second later, and its leases outlast that. */
static void kill_worker(struct trial *trial)
{
    int worker = any(trial, MODEL_CONSUMERS);
    for (uint64_t tag = 0; model_held(&trial->model, worker, tag);) {
        tag = model_held(&trial->model, worker, tag)->tag;
        struct settle extension = {
            .how = SETTLE_EXTEND, .tag = tag, .has_time = true, .time_ms = MINUTE};
        AGREE(trial, step_settle(trial->workers[worker], extension), REFUSAL_NONE);
        model_settle(&trial->model, worker, &extension, false);
    }
    fixture_disconnect(trial->workers[worker], true);
    trial->model.consumers[worker].lost_ms = trial->model.now_ms + SECOND;
    pass_time(trial, SECOND);
    trial->workers[worker] = fixture_connect(trial->fixture, "worker");
    open_consumer(trial, worker);
}

static void fail_over(struct trial *trial)
{
    fixture_fail_over(trial->fixture);
    fixture_empty_cache(trial->fixture);
    model_restart_leases(&trial->model);
    assert_true(fixture_resume(trial->producer));
    for (size_t worker = 0; worker < MODEL_CONSUMERS; worker++)
        assert_true(fixture_resume(trial->workers[worker]));
}

/* clang-format off */
#define COMMAND(run, weight) {#run, run, weight}
/* clang-format on */

static const struct move {
    const char *name;
    void (*run)(struct trial *trial);
    int weight; /* Out of 100. */
} commands[] = {
    COMMAND(purge, 1),
    COMMAND(send_one_message, 16),
    COMMAND(receive, 36),
    COMMAND(settle_one, 14),
    COMMAND(commit, 5),
    COMMAND(roll_back_together, 5),
    COMMAND(wait_a_while, 9),
    COMMAND(change_policy, 5),
    COMMAND(change_subscription, 2),
    COMMAND(pause_or_resume, 1),
    COMMAND(redrive, 3),
    COMMAND(kill_worker, 2),
    COMMAND(fail_over, 1),
};

static void take_step(struct trial *trial)
{
    const struct move *command = commands;
    for (int array = trial->model.count > CROWD ? 0 : any(trial, 100); array >= command->weight;
         command++)
        array -= command->weight;
    trial->command = command->name;
    command->run(trial);
    model_run(&trial->model);
    for (int queue = 0; queue < MODEL_QUEUES; queue++)
        compare_queue(trial, queue);
}

static void run_trial(struct trial *trial)
{
    trial->fixture = fixture_new();
    trial->fixture->unmirrored = trial->prng.seed % 8 != 0;
    trial->producer = fixture_connect(trial->fixture, "producer");
    model_init(&trial->model, trial->fixture->now_ms);
    for (enum model_key key = 0; key < MODEL_KEYS; key++)
        set_policy(trial, MODEL_TOPIC, key, keys[key].choices[0]);
    for (int queue = 0; queue < MODEL_QUEUES; queue++)
        report_run(&trial->report, trial->producer, "queue.create", ARGS("queue", names[queue]));
    for (int worker = 0; worker < MODEL_CONSUMERS; worker++) {
        trial->workers[worker] = fixture_connect(trial->fixture, "worker");
        open_consumer(trial, worker);
    }
    for (; trial->step < STEPS; trial->step++)
        take_step(trial);
    report_release(&trial->report);
    fixture_free(trial->fixture);
}

static void the_state_machine_agrees_with_a_plain_model(void **state)
{
    for (uint64_t seed = 1; seed <= *(uint64_t *)*state; seed++) {
        struct trial trial = {.prng = {.seed = seed}};
        run_trial(&trial);
    }
}

int main(int argc, char **argv)
{
    uint64_t seeds = argc > 1 ? strtoull(argv[1], NULL, 10) : SEEDS;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(the_state_machine_agrees_with_a_plain_model, &seeds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
