/* The long poll, and settling by receipt. A poll is a consumer of one message. That message is
 * detached from its consumer before the response leaves, so that only its lease holds it. */
#include "node/gateway/http/exchange.h"

#include <stdlib.h>

enum { WAIT_MAX_MS = 5 * 60 * 1000, WATCH_MS = 500 };

struct poll {
    struct exchange *exchange; /* NULL once the request has its response. */
    qc_consumer *consumer;
    qc_message *message;
    struct io_timer *timer;
    uint64_t until_ms;
    int64_t lease_ms;
    bool searched;
    size_t callbacks; /* How many are still to come with the poll as their context. */
};

static void close_consumer(struct poll *poll)
{
    if (poll->consumer)
        qc_consumer_close_async(poll->consumer, NULL, NULL);
    poll->consumer = NULL;
    io_timer_set(poll->timer, IO_NEVER);
}

/* Every callback ends with this call, since any of them may be the last to use the poll. */
static void release_if_done(struct poll *poll)
{
    if (poll->exchange && poll->exchange->response) {
        close_consumer(poll);
        poll->exchange->abandon = NULL;
        poll->exchange = NULL;
    }
    if (poll->exchange || poll->callbacks > 0)
        return;
    qc_message_free(poll->message);
    io_timer_free(poll->timer);
    free(poll);
}

static void on_held(void *context, const qc_result *result)
{
    struct poll *poll = context;
    poll->callbacks--;
    if (poll->exchange && !respond_if_failed(poll->exchange, result))
        respond_json(poll->exchange, MHD_HTTP_OK, qc_message_json(poll->message));
    release_if_done(poll);
}

static const char *on_message(void *context, qc_message *message, qc_tx *tx)
{
    struct poll *poll = context;
    struct exchange *exchange = poll->exchange;
    qc_client *client = pool_client(exchange);
    const char *receipt = qc_message_receipt(message);
    size_t size;
    (void)tx;
    poll->message = qc_message_keep(message);
    qc_message_body(message, &size);
    if (exchange_caller_left(exchange))
        respond_interrupted(exchange, "no message taken");
    if (exchange->response || !exchange_reserve(exchange, size)) {
        qc_settle_async(client, receipt, QC_RELEASE, NULL, QC_BY_POLICY, NULL, NULL);
    } else if (!respond_if_not_started(exchange, qc_settle_async(client, receipt, QC_HOLD, NULL,
                                                                 poll->lease_ms, on_held, poll))) {
        poll->callbacks++;
    }
    close_consumer(poll);
    release_if_done(poll);
    return NULL;
}

static void on_ended(void *context, const qc_result *result)
{
    struct poll *poll = context;
    if (!poll->message)
        respond_if_failed(poll->exchange, result);
    release_if_done(poll);
}

static void watch(struct poll *poll)
{
    uint64_t now_ms = io_monotonic_ms(poll->exchange->gateway->io), next_ms = now_ms + WATCH_MS;
    if (poll->searched && now_ms >= poll->until_ms)
        respond_empty(poll->exchange);
    else if (exchange_caller_left(poll->exchange))
        respond_interrupted(poll->exchange, "no message taken");
    else
        io_timer_set(poll->timer,
                     poll->searched && poll->until_ms < next_ms ? poll->until_ms : next_ms);
}

static void on_timer(void *context)
{
    watch(context);
    release_if_done(context);
}

static void on_searched(void *context, const qc_result *result)
{
    struct poll *poll = context;
    poll->callbacks--;
    poll->searched = true;
    if (poll->consumer && !respond_if_failed(poll->exchange, result))
        watch(poll);
    release_if_done(poll);
}

static void abandon(struct exchange *exchange)
{
    struct poll *poll = exchange->work;
    /* A message that is already taken goes out, or its lease would run out and cost an attempt. */
    if (!poll->message)
        respond_stopping(exchange);
    release_if_done(poll);
}

static qc_status start(struct poll *poll, const char *selector)
{
    qc_consumer_set_prefetch(poll->consumer, 1);
    qc_consumer_set_limit(poll->consumer, 1);
    if (selector)
        qc_consumer_set_selector(poll->consumer, selector, false);
    qc_status status = qc_listen(poll->consumer, on_message, on_ended, poll);
    if (status == QC_OK)
        status = qc_consumer_poll_async(poll->consumer, on_searched, poll);
    poll->callbacks += status == QC_OK;
    return status;
}

void serve_receive(struct exchange *exchange)
{
    int64_t wait_ms = 0, lease_ms = QC_BY_POLICY;
    if (!parameter_duration(exchange, "wait", &wait_ms) ||
        !parameter_duration(exchange, "lease", &lease_ms))
        return;
    if (wait_ms > WAIT_MAX_MS) {
        respond_error(exchange, MHD_HTTP_BAD_REQUEST, "limit",
                      "wait is 5m at most; ask again then");
        return;
    }
    qc_client *client = pool_lend(exchange, false);
    if (!client)
        return;
    struct poll *poll = must_alloc(sizeof *poll);
    poll->exchange = exchange;
    poll->consumer = qc_consumer_new(client, parameter(exchange, "queue"), QC_MANUAL);
    poll->timer = io_timer_new(exchange->gateway->io, on_timer, poll);
    poll->until_ms = io_monotonic_ms(exchange->gateway->io) + (uint64_t)wait_ms;
    poll->lease_ms = lease_ms;
    exchange->work = poll;
    exchange->abandon = abandon;
    respond_if_not_started(exchange, start(poll, parameter(exchange, "selector")));
    release_if_done(poll);
}

/* ---- Settling ---- */

static void on_settled(void *context, const qc_result *result)
{
    if (!respond_if_failed(context, result))
        respond_empty(context);
}

void serve_settle(struct exchange *exchange)
{
    static const char *const names[] = {[QC_ACK] = "ack",
                                        [QC_ROLLBACK] = "rollback",
                                        [QC_REJECT] = "reject",
                                        [QC_EXTEND] = "extend"};
    qc_settlement how = QC_ACK;
    while (how < QC_EXTEND && strcmp(names[how], exchange->route->detail) != 0)
        how++;
    int64_t time_ms = QC_BY_POLICY;
    if (parameter_duration(exchange, how == QC_EXTEND ? "lease" : "delay", &time_ms) &&
        pool_lend(exchange, false))
        respond_if_not_started(exchange, qc_settle_async(pool_client(exchange),
                                                         parameter(exchange, "receipt"), how,
                                                         parameter(exchange, "reason"), time_ms,
                                                         on_settled, exchange));
}
