#include "cli/bench/workload.h"

#include "cli/core/events.h"
#include "cli/core/support.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { BENCH_WINDOW = 1000, BENCH_WINDOW_BYTES = 32 << 20, WATCH_MS = 100 };

/* Messages must arrive in the order of their numbers, so the counts are all the tally needed. */
struct flow {
    struct load *load;
    qc_consumer *consumer;
    int64_t window;
    int64_t sent, confirmed, received, acked;
    int64_t confirmed_ns; /* When the last confirmation came. */
    int code;
};

static void fail_with(struct flow *flow, const qc_result *result)
{
    if (flow->code == EXIT_DONE)
        flow->code =
            say_failure(exit_code_of(qc_result_status(result)), "%s", qc_result_text(result));
}

static void fail_check(struct flow *flow, const char *fault, int64_t number)
{
    if (flow->code == EXIT_DONE)
        flow->code = say_failure(EXIT_REFUSED, "message %" PRId64 " %s", number, fault);
}

static void on_confirmed(void *context, const qc_result *result)
{
    struct flow *flow = context;
    flow->confirmed++;
    if (qc_result_status(result) != QC_OK)
        fail_with(flow, result);
}

static void on_acked(void *context, const qc_result *result)
{
    struct flow *flow = context;
    flow->acked++;
    if (qc_result_status(result) != QC_OK)
        fail_with(flow, result);
}

static void on_ended(void *context, const qc_result *result)
{
    fail_with(context, result);
}

static const char *on_message(void *context, qc_message *message, qc_tx *tx)
{
    (void)tx;
    struct flow *flow = context;
    qc_client *client = flow->load->call->client;
    size_t size;
    const void *body = qc_message_body(message, &size);
    int64_t number = bodies_check(&flow->load->bodies, body, size), expected = flow->received++;
    if (number < 0 || number >= flow->sent)
        fail_check(flow, "is damaged", expected);
    else if (number < expected)
        fail_check(flow, "came twice", number);
    else if (number > expected)
        fail_check(flow, "is missing", expected);
    if (qc_ack_async(client, message, on_acked, flow) != QC_OK)
        on_acked(flow, qc_last(client));
    return NULL;
}

static void start_consumer(struct flow *flow)
{
    qc_client *client = flow->load->call->client;
    flow->window = smaller(BENCH_WINDOW, BENCH_WINDOW_BYTES / (int64_t)flow->load->bodies.size);
    flow->consumer = need(qc_consumer_new(client, flow->load->queue, QC_MANUAL));
    if (qc_consumer_set_prefetch(flow->consumer, (uint32_t)flow->window) != QC_OK ||
        qc_listen(flow->consumer, on_message, on_ended, flow) != QC_OK || qc_flush(client) != QC_OK)
        fail_with(flow, qc_last(client));
}

/* No callback may outlive the flow. */
static int end_flow(struct flow *flow)
{
    qc_client *client = flow->load->call->client;
    if (flow->consumer && qc_consumer_close(flow->consumer) != QC_OK)
        fail_with(flow, qc_last(client));
    while (flow->acked < flow->received)
        events_step(client, -1, -1);
    while (flow->confirmed < flow->sent)
        events_step(flow->load->producer, -1, -1);
    return events_exit_code(flow->code);
}

static bool flowing(const struct flow *flow)
{
    return flow->code == EXIT_DONE && !events_stop_signal();
}

static void fill_window(struct flow *flow)
{
    struct load *load = flow->load;
    while (flow->sent < load->count && flow->sent - flow->confirmed < flow->window) {
        qc_status status =
            qc_send_async(load->producer, load->queue, bodies_make(&load->bodies, flow->sent),
                          on_confirmed, flow);
        if (status != QC_OK) {
            if (status != QC_BUSY)
                fail_with(flow, qc_last(load->producer));
            return;
        }
        flow->sent++;
    }
}

static void step_both(struct flow *flow)
{
    qc_client *clients[] = {flow->load->producer, flow->load->call->client};
    int64_t timeout_ms = WATCH_MS, confirmed = flow->confirmed;
    struct pollfd watched[LENGTH(clients)];
    for (size_t i = 0; i < LENGTH(clients); i++)
        watched[i] = events_of(clients[i], &timeout_ms);
    events_poll(watched, LENGTH(watched), timeout_ms);
    for (size_t i = 0; i < LENGTH(clients); i++)
        if (watched[i].revents || qc_wait_ms(clients[i]) == 0)
            qc_step(clients[i]);
    if (flow->confirmed > confirmed)
        flow->confirmed_ns = steady_ns();
}

/* Sends until `until_ms`, and returns once all that was sent is confirmed, received and acked. */
static void pump(struct flow *flow, int64_t until_ms)
{
    int64_t moved_ms = steady_ms(), patience_ms = 2 * flow->load->call->timeout_ms;
    while (flowing(flow)) {
        int64_t now_ms = steady_ms(), received = flow->received;
        if (now_ms < until_ms || flow->sent == 0)
            fill_window(flow);
        if (flow->confirmed == flow->sent && flow->acked == flow->sent)
            return;
        if (now_ms - moved_ms > patience_ms)
            fail_check(flow, "is missing", flow->received);
        say_progress("%" PRId64 " messages", flow->acked);
        step_both(flow);
        if (flow->received > received)
            moved_ms = now_ms;
    }
}

static void add_figure(json_t *report, const char *name, double figure)
{
    json_object_set_new(report, name, json_integer(llround(figure)));
}

int workload_stream(struct load *load, json_t *report)
{
    struct flow flow = {.load = load};
    start_consumer(&flow);
    int64_t began_ns = steady_ns();
    pump(&flow, steady_ms() + load->duration_ms);
    if (flowing(&flow)) {
        double count = (double)flow.sent;
        add_figure(report, "messages", count);
        add_figure(report, "msgs_per_s", count * 1e9 / (double)(steady_ns() - began_ns));
        add_figure(report, "confirms_per_s", count * 1e9 / (double)(flow.confirmed_ns - began_ns));
        add_figure(report, "duplicates", (double)(flow.received - flow.sent));
    }
    return end_flow(&flow);
}

static int compare_times(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

int workload_latency(struct load *load, json_t *report)
{
    struct flow flow = {.load = load};
    int64_t *took_ns = NULL, until_ms = steady_ms() + load->duration_ms;
    size_t count = 0;
    do {
        const qc_message *message = bodies_make(&load->bodies, flow.sent);
        took_ns = grow_array(took_ns, count, sizeof *took_ns);
        int64_t began_ns = steady_ns();
        if (qc_send(load->producer, load->queue, message) != QC_OK)
            fail_with(&flow, qc_last(load->producer));
        took_ns[count++] = steady_ns() - began_ns;
        say_progress("%zu messages", count);
    } while (++flow.sent < load->count && steady_ms() < until_ms && flowing(&flow));
    qsort(took_ns, count, sizeof *took_ns, compare_times);
    int64_t median_ns = took_ns[count / 2], slow_ns = took_ns[count * 99 / 100];
    free(took_ns);
    add_figure(report, "messages", (double)count);
    add_figure(report, "p50_us", (double)median_ns / 1e3);
    add_figure(report, "p99_us", (double)slow_ns / 1e3);
    /* Read back outside the timing, to check them. */
    flow.confirmed = flow.sent;
    if (flowing(&flow))
        start_consumer(&flow);
    pump(&flow, 0);
    return end_flow(&flow);
}
