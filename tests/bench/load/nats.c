/* broker.h over JetStream: asynchronous publishes, continuous pulls, one ack per message. */
#include "cli/core/support.h"
#include "tests/bench/load/broker.h"

#include <nats/nats.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define INBOX "_INBOX.bench"

enum { PULL_BATCH = WINDOW / 2, SETTLE_POLLS = 300 };

struct link {
    natsConnection *connection;
    jsCtx *js;
};

struct producer {
    struct link link;
    pthread_mutex_t mutex; /* Guards what follows: confirms come on a library thread. */
    pthread_cond_t changed;
    int64_t confirmed;
    bool failed;
};

struct consumer {
    struct link link;
    natsSubscription *subscription;
    int asked; /* Pulled and not yet received. */
};

static bool link_open(struct link *link, const char *servers, int timeout_ms, jsOptions *js_options)
{
    natsOptions *options = NULL;
    bool opened = natsOptions_Create(&options) == NATS_OK &&
                  natsOptions_SetURL(options, servers) == NATS_OK &&
                  natsOptions_SetTimeout(options, timeout_ms) == NATS_OK &&
                  natsOptions_SetAllowReconnect(options, false) == NATS_OK &&
                  natsConnection_Connect(&link->connection, options) == NATS_OK &&
                  natsConnection_JetStream(&link->js, link->connection, js_options) == NATS_OK;
    natsOptions_Destroy(options);
    return opened;
}

static void link_close(struct link *link)
{
    jsCtx_Destroy(link->js);
    natsConnection_Destroy(link->connection);
}

static void on_confirm(jsCtx *js, natsMsg *message, jsPubAck *ack, jsPubAckErr *error,
                       void *context)
{
    struct producer *producer = context;
    (void)js;
    if (error)
        fprintf(stderr, "nats: %s\n", error->ErrText);
    natsMsg_Destroy(message);
    pthread_mutex_lock(&producer->mutex);
    producer->confirmed++;
    producer->failed |= ack == NULL;
    pthread_cond_signal(&producer->changed);
    pthread_mutex_unlock(&producer->mutex);
}

static void producer_close(struct producer *producer)
{
    link_close(&producer->link);
    free(producer);
}

static struct producer *producer_open(const char *servers, int timeout_ms)
{
    struct producer *producer = need(malloc(sizeof *producer));
    *producer = (struct producer){
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    jsOptions options;
    jsOptions_Init(&options);
    options.PublishAsync.AckHandler = on_confirm;
    options.PublishAsync.AckHandlerClosure = producer;
    if (link_open(&producer->link, servers, timeout_ms, &options))
        return producer;
    producer_close(producer);
    return NULL;
}

static bool producer_send(struct producer *producer, const void *body, size_t size)
{
    return js_PublishAsync(producer->link.js, "bench", body, (int)size, NULL) == NATS_OK;
}

static int64_t producer_wait(struct producer *producer, int timeout_ms)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += (timeout_ms + 999) / 1000;
    pthread_mutex_lock(&producer->mutex);
    for (int expired = 0; producer->confirmed == 0 && !expired;)
        expired = pthread_cond_timedwait(&producer->changed, &producer->mutex, &deadline);
    int64_t confirmed = producer->failed ? -1 : producer->confirmed;
    producer->confirmed = 0;
    pthread_mutex_unlock(&producer->mutex);
    return confirmed;
}

static bool producer_send_confirmed(struct producer *producer, const void *body, size_t size,
                                    int timeout_ms)
{
    jsPubOptions options;
    jsPubOptions_Init(&options);
    options.MaxWait = timeout_ms;
    return js_Publish(NULL, producer->link.js, "bench", body, (int)size, &options, NULL) == NATS_OK;
}

static struct consumer *consumer_open(const char *servers, int timeout_ms)
{
    struct consumer *consumer = need(calloc(1, sizeof *consumer));
    if (link_open(&consumer->link, servers, timeout_ms, NULL) &&
        natsConnection_SubscribeSync(&consumer->subscription, consumer->link.connection, INBOX) ==
            NATS_OK)
        return consumer;
    link_close(&consumer->link);
    free(consumer);
    return NULL;
}

/* Keeps pulls open for a whole window. Not natsSubscription_Fetch: in libnats 3.4 that can
 * overrun its own array. */
static natsStatus pull(struct consumer *consumer)
{
    char request[32];
    natsStatus status = NATS_OK;
    snprintf(request, sizeof request, "{\"batch\":%d}", PULL_BATCH);
    for (; status == NATS_OK && consumer->asked + PULL_BATCH <= WINDOW;
         consumer->asked += PULL_BATCH)
        status = natsConnection_PublishRequestString(
            consumer->link.connection, "$JS.API.CONSUMER.MSG.NEXT.bench.bench", INBOX, request);
    return status;
}

static bool consumer_poll(struct consumer *consumer, on_message_fn *on_message, void *context)
{
    natsMsg *message = NULL;
    natsStatus status = pull(consumer);
    if (status == NATS_OK)
        status = natsSubscription_NextMsg(&message, consumer->subscription, POLL_MS);
    if (status != NATS_OK)
        return status == NATS_TIMEOUT;
    const char *ack_to = natsMsg_GetReply(message); /* A status report has none. */
    if (ack_to) {
        consumer->asked--;
        on_message(context, natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message));
        status = natsConnection_PublishString(consumer->link.connection, ack_to, "+ACK");
    }
    natsMsg_Destroy(message);
    return ack_to && status == NATS_OK;
}

static bool all_acks_applied(struct consumer *consumer)
{
    jsConsumerInfo *info = NULL;
    js_GetConsumerInfo(&info, consumer->link.js, "bench", "bench", NULL, NULL);
    bool applied = !info || info->NumAckPending == 0;
    jsConsumerInfo_Destroy(info);
    return applied;
}

static void consumer_close(struct consumer *consumer)
{
    for (int i = 0; i < SETTLE_POLLS && !all_acks_applied(consumer); i++)
        nats_Sleep(POLL_MS);
    natsSubscription_Destroy(consumer->subscription);
    link_close(&consumer->link);
    free(consumer);
}

const struct broker nats_broker = {
    .name = "nats",
    .producer_open = producer_open,
    .producer_send = producer_send,
    .producer_wait = producer_wait,
    .producer_send_confirmed = producer_send_confirmed,
    .producer_close = producer_close,
    .consumer_open = consumer_open,
    .consumer_poll = consumer_poll,
    .consumer_close = consumer_close,
};
