/* broker.h over libqclient: asynchronous sends, and a manual ack for each message. */
#include "cli/core/support.h"
#include "qclient.h"
#include "tests/bench/load/broker.h"

#include <poll.h>
#include <stdlib.h>

struct producer {
    qc_client *client;
    qc_message *message;
    int64_t confirmed;
    bool failed;
};

struct consumer {
    qc_client *client;
    qc_consumer *consumer;
};

static qc_client *connect_to(const char *servers, int timeout_ms)
{
    qc_client *client = need(qc_open(servers, NULL));
    qc_set_timeout(client, timeout_ms);
    if (qc_connect(client) == QC_OK)
        return client;
    qc_free(client);
    return NULL;
}

static void producer_close(struct producer *producer)
{
    qc_free(producer->client);
    qc_message_free(producer->message);
    free(producer);
}

static struct producer *producer_open(const char *servers, int timeout_ms)
{
    struct producer *producer = need(calloc(1, sizeof *producer));
    producer->client = connect_to(servers, timeout_ms);
    producer->message = need(qc_message_new("", 0));
    if (producer->client)
        return producer;
    producer_close(producer);
    return NULL;
}

static void on_confirm(void *context, const qc_result *result)
{
    struct producer *producer = context;
    producer->confirmed++;
    producer->failed |= qc_result_status(result) != QC_OK;
}

static bool producer_send(struct producer *producer, const void *body, size_t size)
{
    qc_message_set_body(producer->message, body, size);
    return qc_send_async(producer->client, "bench", producer->message, on_confirm, producer) ==
           QC_OK;
}

/* The client's own timeout ends every send, so this returns within it. */
static int64_t producer_wait(struct producer *producer, int timeout_ms)
{
    (void)timeout_ms;
    qc_client *client = producer->client;
    for (qc_step(client); producer->confirmed == 0; qc_step(client)) {
        int wanted = qc_events(client);
        struct pollfd watch = {
            .fd = qc_fd(client),
            .events =
                (short)((wanted & QC_READABLE ? POLLIN : 0) | (wanted & QC_WRITABLE ? POLLOUT : 0)),
        };
        poll(&watch, 1, (int)qc_wait_ms(client));
    }
    int64_t confirmed = producer->failed ? -1 : producer->confirmed;
    producer->confirmed = 0;
    return confirmed;
}

static bool producer_send_confirmed(struct producer *producer, const void *body, size_t size,
                                    int timeout_ms)
{
    qc_set_timeout(producer->client, timeout_ms);
    qc_message_set_body(producer->message, body, size);
    return qc_send(producer->client, "bench", producer->message) == QC_OK;
}

static struct consumer *consumer_open(const char *servers, int timeout_ms)
{
    struct consumer *consumer = need(calloc(1, sizeof *consumer));
    consumer->client = connect_to(servers, timeout_ms);
    if (consumer->client) {
        consumer->consumer = need(qc_consumer_new(consumer->client, "bench", QC_MANUAL));
        qc_consumer_set_prefetch(consumer->consumer, WINDOW);
        if (qc_consumer_start(consumer->consumer) == QC_OK)
            return consumer;
    }
    qc_free(consumer->client);
    free(consumer);
    return NULL;
}

static bool consumer_poll(struct consumer *consumer, on_message_fn *on_message, void *context)
{
    qc_status status;
    do {
        qc_message *message;
        size_t size;
        status = qc_receive(consumer->consumer, POLL_MS, &message);
        if (status != QC_OK)
            break;
        const void *body = qc_message_body(message, &size);
        on_message(context, body, size);
        status = qc_ack_async(consumer->client, message, NULL, NULL);
        qc_message_free(message);
    } while (status == QC_OK && qc_consumer_buffered(consumer->consumer) > 0);
    return status == QC_OK || status == QC_EMPTY;
}

static void consumer_close(struct consumer *consumer)
{
    qc_close(consumer->client);
    free(consumer);
}

const struct broker raftq_broker = {
    .name = "raftq",
    .fails_over = true,
    .producer_open = producer_open,
    .producer_send = producer_send,
    .producer_wait = producer_wait,
    .producer_send_confirmed = producer_send_confirmed,
    .producer_close = producer_close,
    .consumer_open = consumer_open,
    .consumer_poll = consumer_poll,
    .consumer_close = consumer_close,
};
