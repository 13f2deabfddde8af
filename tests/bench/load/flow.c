/* The workloads that only RaftQ runs: any number of producers and consumers on one thread. */
#include "cli/bench/bodies.h"
#include "cli/core/support.h"
#include "tests/bench/load/crowd.h"
#include "tests/bench/load/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SECOND_NS INT64_C(1000000000)

struct source {
    struct member *member;
    char *destination;
    int64_t sent, confirmed;
};

struct sink {
    struct flow *flow;
    struct member *member;
    struct source *source;
    char *queue;
    int64_t received, acked;
};

struct flow {
    const struct plan *plan;
    struct crowd crowd;
    struct bodies bodies;
    struct source *sources;
    struct sink *sinks;
    bool publishes;
    int64_t began_ns, until_ns;
    int64_t confirmed, acked; /* Over all, as of the last turn. */
    int64_t moved_ns;
    struct latencies latencies;
};

static void write_json_into(struct bodies *bodies)
{
    static const char *const states[] = {"placed", "paid", "packed", "shipped"};
    for (size_t at = 0, end = bodies->noise_size; at < end;) {
        uint32_t random = 0;
        memcpy(&random, bodies->noise + at, (size_t)smaller(sizeof random, (int64_t)(end - at)));
        char *record = format_text("{\"order\":%u,\"state\":\"%s\",\"currency\":\"EUR\",\"lines\":"
                                   "[{\"article\":\"A-%u\",\"quantity\":%u}]},",
                                   random, states[random % 4], random % 997, random % 9);
        size_t size = (size_t)smaller((int64_t)strlen(record), (int64_t)(end - at));
        memcpy(bodies->noise + at, record, size);
        free(record);
        at += size;
    }
}

static int64_t scheduled_ns(const struct flow *flow, int64_t number)
{
    return flow->began_ns + number * SECOND_NS / flow->plan->rate;
}

static bool has_more(const struct flow *flow, const struct source *source)
{
    int64_t next_ns = flow->plan->rate ? scheduled_ns(flow, source->sent) : flow->crowd.now_ns;
    return source->sent < flow->plan->count && next_ns < flow->until_ns;
}

static const qc_message *next_message(struct flow *flow, const struct source *source)
{
    if (flow->plan->dedupe) {
        char id[24];
        snprintf(id, sizeof id, "%" PRId64, source->sent);
        qc_message_set_header(flow->bodies.message, QC_DEDUPE_ID, id);
    }
    return bodies_make(&flow->bodies, source->sent);
}

/* A producer waits for its slowest subscriber, or a backlog would grow a hundred times faster. */
static int64_t room_of(const struct flow *flow, const struct source *source)
{
    const struct plan *plan = flow->plan;
    int64_t done = plan->transact ? 0 : source->confirmed;
    for (int64_t i = 0; flow->publishes && i < plan->consumers; i++)
        done = smaller(done, flow->sinks[i].received);
    int64_t room = plan->window - (source->sent - done);
    if (!plan->rate)
        return room;
    int64_t due = (flow->crowd.now_ns - flow->began_ns) * plan->rate / SECOND_NS + 1;
    return smaller(room, due - source->sent);
}

static void top_up(struct flow *flow, struct source *source)
{
    qc_client *client = source->member->client;
    int64_t before = source->sent;
    for (int64_t room = room_of(flow, source); room > 0 && has_more(flow, source); room--) {
        qc_status status = (flow->publishes ? qc_publish_async : qc_send_async)(
            client, source->destination, next_message(flow, source), count_success,
            &source->confirmed);
        if (status == QC_BUSY)
            break;
        insist(client, status);
        source->sent++;
    }
    if (source->sent > before)
        member_touch(source->member);
}

static void on_committed(void *context, const qc_result *result)
{
    struct sink *sink = context;
    count_success(&sink->acked, result);
    sink->source->confirmed++;
}

static void pass_on(struct sink *sink, const qc_message *message)
{
    qc_tx *tx = qc_tx_begin(sink->member->client);
    qc_tx_ack(tx, message);
    qc_tx_send(tx, sink->queue, next_message(sink->flow, sink->source));
    insist(sink->member->client, qc_tx_commit_async(tx, on_committed, sink));
    sink->source->sent++;
}

static const char *on_message(void *context, qc_message *message, qc_tx *tx)
{
    (void)tx;
    struct sink *sink = context;
    struct flow *flow = sink->flow;
    size_t size;
    const void *body = qc_message_body(message, &size);
    int64_t number = bodies_check(&flow->bodies, body, size);
    check_number(number, sink->received++);
    if (flow->plan->rate)
        latencies_add(&flow->latencies, steady_ns() - scheduled_ns(flow, number));
    if (flow->plan->transact && has_more(flow, sink->source))
        pass_on(sink, message);
    else
        insist(sink->member->client,
               qc_ack_async(sink->member->client, message, count_success, &sink->acked));
    return NULL;
}

static void open_sink(struct flow *flow, int64_t index)
{
    const struct plan *plan = flow->plan;
    struct sink *sink = &flow->sinks[index];
    *sink = (struct sink){.flow = flow,
                          .member = &flow->crowd.members[plan->producers + index],
                          .source = &flow->sources[flow->publishes ? 0 : index],
                          .queue = format_text("%s.%" PRId64, plan->queue, index)};
    /* Only one client's sends keep their order, and this sink sends too. */
    if (plan->transact)
        sink->source->member = sink->member;
    qc_client *client = sink->member->client;
    if (flow->publishes)
        insist(client, qc_subscribe(client, plan->queue, sink->queue, NULL));
    qc_consumer *consumer = qc_consumer_new(client, sink->queue, QC_MANUAL);
    insist(client, qc_consumer_set_prefetch(consumer, (uint32_t)plan->window));
    insist(client, qc_listen(consumer, on_message, NULL, sink));
    insist(client, qc_flush(client));
    member_touch(sink->member);
}

static void open_flow(struct flow *flow)
{
    const struct plan *plan = flow->plan;
    flow->publishes = plan->producers == 1 && plan->consumers > 1;
    bodies_open(&flow->bodies, (size_t)plan->size);
    if (plan->json)
        write_json_into(&flow->bodies);
    qc_message_set_delay(flow->bodies.message, plan->delay_ms);
    crowd_open(&flow->crowd, plan, (size_t)(plan->producers + plan->consumers));
    flow->sources = need(calloc((size_t)plan->producers, sizeof *flow->sources));
    flow->sinks = need(calloc((size_t)plan->consumers + 1, sizeof *flow->sinks));
    for (int64_t i = 0; i < flow->plan->producers; i++) {
        char *destination = flow->publishes ? format_text("%s", plan->queue)
                                            : format_text("%s.%" PRId64, plan->queue, i);
        flow->sources[i] = (struct source){&flow->crowd.members[i], destination, 0, 0};
    }
    for (int64_t i = 0; i < plan->consumers; i++)
        open_sink(flow, i);
}

static void close_flow(struct flow *flow)
{
    crowd_close(&flow->crowd);
    for (int64_t i = 0; i < flow->plan->producers; i++)
        free(flow->sources[i].destination);
    for (int64_t i = 0; i < flow->plan->consumers; i++)
        free(flow->sinks[i].queue);
    free(flow->sources);
    free(flow->sinks);
    free(flow->latencies.each_ns);
    bodies_close(&flow->bodies);
}

/* Notes the progress of a turn. Returns whether there is more to do. */
static bool take_stock(struct flow *flow)
{
    int64_t confirmed = 0, acked = 0, now_ns = flow->crowd.now_ns;
    bool busy = false;
    for (struct source *at = flow->sources; at < flow->sources + flow->plan->producers; at++) {
        confirmed += at->confirmed;
        busy = busy || at->confirmed < at->sent || has_more(flow, at);
    }
    for (struct sink *at = flow->sinks; at < flow->sinks + flow->plan->consumers; at++) {
        acked += at->acked;
        busy = busy || at->acked < at->source->sent;
    }
    if (confirmed + acked > flow->confirmed + flow->acked)
        flow->moved_ns = now_ns;
    if (now_ns - flow->moved_ns > flow->plan->patience_ms * 1000000)
        give_up("messages are missing: %" PRId64 " confirmed, %" PRId64 " acked", confirmed, acked);
    flow->confirmed = confirmed;
    flow->acked = acked;
    return busy;
}

/* When the schedule next has a send that there is room for; else just often enough to see a stall.
 */
static int64_t wake_ns(const struct flow *flow)
{
    const struct source *source = flow->sources;
    if (flow->plan->rate && has_more(flow, source) && room_of(flow, source) <= 0 &&
        source->sent - source->confirmed < flow->plan->window)
        return scheduled_ns(flow, source->sent);
    return flow->crowd.now_ns + SECOND_NS;
}

void run_flow(const struct plan *plan)
{
    struct flow flow = {.plan = plan};
    if (plan->producers > 1 && plan->consumers > 0 && plan->consumers != plan->producers)
        give_up("these producers and consumers do not fit together");
    open_flow(&flow);
    report_start();
    flow.crowd.now_ns = flow.began_ns = flow.moved_ns = steady_ns();
    flow.until_ns = flow.began_ns + plan->duration_ms * 1000000;
    do {
        for (int64_t i = 0; i < plan->producers; i++)
            top_up(&flow, &flow.sources[i]);
        crowd_turn(&flow.crowd, wake_ns(&flow));
    } while (take_stock(&flow));
    report(&(struct figures){.sent = flow.confirmed,
                             .messages = plan->consumers ? flow.acked : flow.confirmed,
                             .elapsed_ns = steady_ns() - flow.began_ns,
                             .latencies = flow.latencies});
    close_flow(&flow);
}

void run_idle(const struct plan *plan)
{
    struct crowd crowd;
    crowd_open(&crowd, plan, (size_t)plan->count);
    report_start();
    for (;;)
        crowd_turn(&crowd, INT64_MAX);
}
