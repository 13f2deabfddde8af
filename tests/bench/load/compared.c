/* The workloads that every broker runs, with a thread for each producer and consumer. */
#include "cli/bench/bodies.h"
#include "cli/core/support.h"
#include "tests/bench/load/broker.h"
#include "tests/bench/load/report.h"
#include "tests/bench/load/workloads.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RETRY_TIMEOUT_MS = 250, RETRY_PAUSE_MS = 10, CALM_MS = 1000 };

/* Of N senders, the one with index I sends the numbers I, I + N, I + 2N and so on. */
struct sender {
    struct run *run;
    struct producer *producer;
    pthread_t thread;
    uint8_t *body;
    int64_t sent;
    struct latencies latencies;
};

struct run {
    const struct plan *plan;
    const struct broker *broker;
    int patience_ms;
    struct bodies bodies;
    struct sender *senders;
    int64_t until_ns;

    struct consumer *consumer;
    int64_t *received_of; /* By sender. */
    int64_t received, last_ack_ns;
    _Atomic int64_t expected; /* INT64_MAX until the senders have ended. */
};

typedef void *send_fn(void *sender);

/* The address of the Nth node, round and round; or all, for a client that fails over. */
static char *servers_for(const struct run *run, int64_t nth)
{
    const char *at = run->plan->servers;
    if (run->broker->fails_over)
        return format_text("%s", at);
    for (; nth > 0; nth--)
        at = strchr(at, ',') ? strchr(at, ',') + 1 : run->plan->servers;
    return format_text("%.*s", (int)strcspn(at, ","), at);
}

static struct producer *open_producer(const struct run *run, int64_t nth, int timeout_ms)
{
    char *servers = servers_for(run, nth);
    struct producer *producer = run->broker->producer_open(servers, timeout_ms);
    free(servers);
    return producer;
}

static const void *next_body(struct sender *sender)
{
    const struct run *run = sender->run;
    int64_t number = sender->sent * run->plan->producers + (sender - run->senders);
    memcpy(sender->body, bodies_noise(&run->bodies, number), run->bodies.size);
    memcpy(sender->body, &number, sizeof number);
    return sender->body;
}

static bool has_more(const struct sender *sender)
{
    return sender->sent < sender->run->plan->count && steady_ns() < sender->run->until_ns;
}

static int64_t await_confirms(struct sender *sender)
{
    int64_t count = sender->run->broker->producer_wait(sender->producer, sender->run->patience_ms);
    if (count <= 0)
        give_up("a send was refused or never confirmed");
    return count;
}

static void *send_pipelined(void *context)
{
    struct sender *sender = context;
    const struct run *run = sender->run;
    int64_t confirmed = sender->sent;
    while (has_more(sender)) {
        for (; sender->sent < smaller(run->plan->count, confirmed + WINDOW); sender->sent++)
            if (!run->broker->producer_send(sender->producer, next_body(sender), run->bodies.size))
                give_up("a send failed");
        confirmed += await_confirms(sender);
    }
    while (confirmed < sender->sent)
        confirmed += await_confirms(sender);
    return NULL;
}

static bool send_confirmed(struct sender *sender, int timeout_ms)
{
    return sender->run->broker->producer_send_confirmed(sender->producer, next_body(sender),
                                                        sender->run->bodies.size, timeout_ms);
}

static void *send_blocking(void *context)
{
    for (struct sender *sender = context; has_more(sender); sender->sent++) {
        int64_t began_ns = steady_ns();
        if (!send_confirmed(sender, sender->run->patience_ms))
            give_up("a send was refused or never confirmed");
        latencies_add(&sender->latencies, steady_ns() - began_ns);
    }
    return NULL;
}

/* For a client that does not fail over: after any failure it tries the next node. It goes on until
 * CALM_MS after the last failure, in case there is another. */
static void *send_with_retries(void *context)
{
    struct sender *sender = context;
    struct run *run = sender->run;
    for (int64_t retries = 0; has_more(sender); sender->sent++) {
        int64_t began_ns = steady_ns(), retries_before = retries;
        while (!sender->producer || !send_confirmed(sender, RETRY_TIMEOUT_MS)) {
            if ((steady_ns() - began_ns) / 1000000 > run->patience_ms)
                give_up("no node confirms");
            if (sender->producer)
                run->broker->producer_close(sender->producer);
            usleep(RETRY_PAUSE_MS * 1000);
            sender->producer = open_producer(run, ++retries, RETRY_TIMEOUT_MS);
        }
        latencies_add(&sender->latencies, steady_ns() - began_ns);
        if (retries > retries_before)
            run->until_ns = larger(run->until_ns, steady_ns() + CALM_MS * INT64_C(1000000));
    }
    return NULL;
}

static void on_message(void *context, const void *body, size_t size)
{
    struct run *run = context;
    int64_t number = bodies_check(&run->bodies, body, size);
    int64_t sender = larger(number, 0) % run->plan->producers;
    check_number(number, run->received_of[sender]++ * run->plan->producers + sender);
    run->received++;
}

static void *consume(void *context)
{
    struct run *run = context;
    run->last_ack_ns = steady_ns();
    while (run->received < run->expected) {
        int64_t before = run->received;
        if (!run->broker->consumer_poll(run->consumer, on_message, run))
            give_up("receiving failed");
        if (run->received > before)
            run->last_ack_ns = steady_ns();
        else if ((steady_ns() - run->last_ack_ns) / 1000000 > run->patience_ms)
            give_up("a message is missing");
    }
    return NULL;
}

static void open_consumer(struct run *run)
{
    char *servers = servers_for(run, 0);
    run->consumer = run->broker->consumer_open(servers, run->patience_ms);
    if (!run->consumer)
        give_up("the consumer cannot connect to %s", servers);
    free(servers);
}

static void start_thread(pthread_t *thread, void *(*work)(void *), void *context)
{
    if (pthread_create(thread, NULL, work, context) != 0)
        give_up("cannot start a thread");
}

/* Timed from the first send to the last ack or, with no consumer, to the last confirm. */
static struct figures run_pass(struct run *run, send_fn *send, int64_t duration_ms)
{
    struct sender *end = run->senders + run->plan->producers;
    struct figures figures = {0};
    bool consumes = run->consumer != NULL;
    pthread_t consumer;
    run->expected = INT64_MAX;
    if (consumes)
        start_thread(&consumer, consume, run);
    int64_t began_ns = steady_ns();
    run->until_ns = began_ns + duration_ms * 1000000;
    for (struct sender *sender = run->senders; sender < end; sender++) {
        figures.messages -= sender->sent;
        sender->latencies.count = 0;
        start_thread(&sender->thread, send, sender);
    }
    for (struct sender *sender = run->senders; sender < end; sender++) {
        pthread_join(sender->thread, NULL);
        figures.sent += sender->sent;
    }
    run->expected = figures.sent;
    if (consumes)
        pthread_join(consumer, NULL);
    figures.messages += figures.sent;
    figures.elapsed_ns = (consumes ? run->last_ack_ns : steady_ns()) - began_ns;
    figures.latencies = run->senders->latencies;
    return figures;
}

static void open_run(struct run *run, const struct plan *plan)
{
    *run = (struct run){
        .plan = plan,
        .broker = plan->broker,
        .patience_ms = (int)plan->patience_ms,
        .senders = need(calloc((size_t)plan->producers, sizeof *run->senders)),
        .received_of = need(calloc((size_t)plan->producers, sizeof *run->received_of)),
    };
    bodies_open(&run->bodies, (size_t)plan->size);
}

static void close_run(struct run *run)
{
    if (run->consumer)
        run->broker->consumer_close(run->consumer);
    bodies_close(&run->bodies);
    free(run->senders);
    free(run->received_of);
}

static void run_sending(const struct plan *plan, send_fn *send, bool consumes)
{
    struct run run;
    open_run(&run, plan);
    struct sender *end = run.senders + plan->producers;
    for (struct sender *sender = run.senders; sender < end; sender++) {
        *sender = (struct sender){.run = &run,
                                  .producer = open_producer(&run, 0, run.patience_ms),
                                  .body = need(malloc(run.bodies.size))};
        if (!sender->producer)
            give_up("a producer cannot connect to %s", plan->servers);
    }
    if (consumes)
        open_consumer(&run);
    if (plan->warm_up_ms > 0)
        run_pass(&run, send, plan->warm_up_ms);
    report_start();
    struct figures figures = run_pass(&run, send, plan->duration_ms);
    report(&figures);
    for (struct sender *sender = run.senders; sender < end; sender++) {
        run.broker->producer_close(sender->producer);
        free(sender->body);
        free(sender->latencies.each_ns);
    }
    close_run(&run);
}

void run_stream(const struct plan *plan)
{
    run_sending(plan, send_pipelined, true);
}

void run_senders(const struct plan *plan)
{
    run_sending(plan, send_blocking, true);
}

void run_fill(const struct plan *plan)
{
    run_sending(plan, send_pipelined, false);
}

void run_latency(const struct plan *plan)
{
    run_sending(plan, send_blocking, false);
}

void run_failover(const struct plan *plan)
{
    run_sending(plan, plan->broker->fails_over ? send_blocking : send_with_retries, false);
}

void run_drain(const struct plan *plan)
{
    struct run run;
    open_run(&run, plan);
    run.expected = plan->count;
    report_start();
    int64_t began_ns = steady_ns();
    open_consumer(&run);
    consume(&run);
    report(&(struct figures){.messages = run.received, .elapsed_ns = run.last_ack_ns - began_ns});
    close_run(&run);
}
