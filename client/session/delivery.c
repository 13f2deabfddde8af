/* Messages on their way from the cluster, through a consumer's buffer, to the application. */
#include "client/session/consumer.h"
#include "client/session/operation.h"
#include "client/session/transaction.h"
#include "wire/base/alloc.h"

/* After this long in listeners, what they have settled is written before the next one runs. */
enum { LISTENING_MS = 2 };

static void append(qc_consumer *consumer, qc_message *message)
{
    message->next = NULL;
    *(consumer->first ? &consumer->last->next : &consumer->first) = message;
    consumer->last = message;
    consumer->buffered++;
}

static qc_message *remove_first(qc_consumer *consumer)
{
    qc_message *message = consumer->first;
    consumer->first = message->next;
    consumer->buffered--;
    return message;
}

void consumer_drop_buffered(qc_consumer *consumer)
{
    while (consumer->first)
        qc_message_free(remove_first(consumer));
}

size_t qc_consumer_buffered(const qc_consumer *consumer)
{
    return consumer ? consumer->buffered : 0;
}

static void offer_to_listener(qc_consumer *consumer)
{
    if (consumer->listener && consumer->first && list_empty(&consumer->listening_link))
        list_append(&consumer->client->listening, &consumer->listening_link);
}

enum decoded consumer_delivery(qc_client *client, struct slice payload)
{
    struct reader in = reader_of(payload);
    qc_consumer *consumer = consumer_find(client, get_varint(&in));
    uint64_t tag = get_varint(&in);
    if (tag == 0)
        return DECODED_MALFORMED;
    if (tag <= client->session.last_tag)
        return DECODED;
    if (consumer_is_known(consumer)) {
        qc_message *message;
        /* A node has a budget for its gateways' memory, and its allocator keeps freed pages. */
        struct message_pool *pool = client->wait != NULL ? &client->delivered : NULL;
        enum decoded outcome =
            message_from_delivery(pool, slice_of(consumer->queue), get_rest(&in), &message);
        if (outcome != DECODED)
            return outcome;
        message->tag = tag;
        message->token = client->session.token;
        append(consumer, message);
        offer_to_listener(consumer);
    }
    client->session.last_tag = tag;
    return DECODED;
}

/* Drops the buffered messages that `tags` does not list, and returns how many. Both are in rising
 * order. */
static uint64_t keep_only(qc_consumer *consumer, struct reader tags)
{
    uint64_t held = 0, dropped = 0;
    for (size_t left = consumer->buffered; left > 0; left--) {
        qc_message *message = remove_first(consumer);
        while (held < message->tag && tags.left > 0)
            held = get_varint(&tags);
        if (held == message->tag) {
            append(consumer, message);
        } else {
            qc_message_free(message);
            dropped++;
        }
    }
    return dropped;
}

enum decoded consumer_notice(qc_client *client, struct slice payload)
{
    struct reader in = reader_of(payload);
    qc_consumer *consumer = consumer_find(client, get_varint(&in));
    uint8_t state = get_u8(&in);
    qc_refusal refusal = (qc_refusal)get_u8(&in);
    struct slice text = get_bytes(&in);
    struct reader tags = in;
    while (in.left > 0)
        get_varint(&in);
    if (in.failed || !consumer_is_known(consumer))
        return in.failed ? DECODED_MALFORMED : DECODED;
    if (state == CONSUMER_ENDED) {
        struct failure failure;
        failure_refuse(&failure, refusal, text);
        consumer_end(consumer, &failure);
        return DECODED;
    }
    if (consumer->on_notice)
        consumer->on_notice(consumer->context, tags);
    uint64_t dropped = keep_only(consumer, tags);
    if (consumer->flags & CONSUME_LIMITED)
        consumer->credit_to_return += dropped;
    if (state == CONSUMER_STALLED || consumer->credit_to_return > 0) {
        consumer->needs_credit = true;
        consumer->poll_epoch++;
    }
    if ((consumer->listener && !(consumer->flags & CONSUME_PROXY)) || consumer->is_awaited)
        consumer_wake(consumer);
    return DECODED;
}

static void set_unsettled(qc_consumer *consumer, uint64_t tag)
{
    consumer->unsettled_tag = tag;
    if (tag)
        list_append(&consumer->client->unsettled, &consumer->unsettled_link);
    else
        list_remove(&consumer->unsettled_link);
}

qc_message *consumer_take(qc_consumer *consumer)
{
    qc_message *message = remove_first(consumer);
    consumer->seen_tag = message->tag;
    consumer->limit -= consumer->limit > 0;
    if (consumer->mode == QC_AUTO || consumer->listener)
        set_unsettled(consumer, message->tag);
    return message;
}

void consumers_settled(qc_client *client, uint64_t tag)
{
    LIST_EACH(link, &client->unsettled)
    {
        qc_consumer *consumer = CONTAINER_OF(link, qc_consumer, unsettled_link);
        if (consumer->unsettled_tag == tag)
            set_unsettled(consumer, 0);
    }
}

void qc_on_settle_failed(qc_client *client, qc_done *refused, void *context)
{
    if (client == NULL)
        return;
    client->settle_failed = refused;
    client->settle_failed_context = context;
}

void settle_report(void *context, const qc_result *result)
{
    qc_client *client = context;
    if (result->failure.status == QC_OK)
        return;
    client_complete(client, NULL, NULL, result);
    if (client->settle_failed)
        client_complete(client, client->settle_failed, client->settle_failed_context, result);
}

static bool settle_unsettled(qc_consumer *consumer, const char *failure)
{
    struct settle settle = {
        .how = failure ? SETTLE_ROLLBACK : SETTLE_ACK,
        .tag = consumer->unsettled_tag,
        .reason = slice_of(failure),
    };
    return settle.tag == 0 || settle_enqueue(consumer->client, &settle,
                                             &(struct order){.done = settle_report,
                                                             .context = consumer->client,
                                                             .no_deadline = true});
}

bool consumer_ack_unsettled(qc_consumer *consumer)
{
    return settle_unsettled(consumer, NULL);
}

qc_status qc_listen(qc_consumer *consumer, qc_listener *listener, qc_done *ended, void *context)
{
    if (consumer == NULL)
        return QC_NO_MEMORY;
    if (listener == NULL || consumer->listener)
        return client_fail(consumer->client, QC_INVALID, "a consumer takes exactly one listener");
    qc_status status = consumer_start(consumer);
    if (status != QC_OK)
        return status;
    if (!consumer_ack_unsettled(consumer))
        return client_lack_memory(consumer->client);
    consumer->listener = listener;
    consumer->ended = ended;
    consumer->context = context;
    consumer_wake(consumer);
    offer_to_listener(consumer);
    client_request_turn(consumer->client);
    return QC_OK;
}

qc_status qc_consumer_poll_async(qc_consumer *consumer, qc_done *done, void *context)
{
    qc_status status = client_admit(consumer ? consumer->client : NULL, done);
    if (status == QC_OK)
        status = consumer_start(consumer);
    if (consumer == NULL || status != QC_OK)
        return status;
    consumer_wake(consumer);
    return queries_add(consumer->client, QUERY_POLL, consumer->id, NULL, done, context);
}

/* Where memory is lacking to settle it, its lease brings the message back. */
static void call_listener(qc_consumer *consumer)
{
    qc_client *client = consumer->client;
    qc_message *message = consumer_take(consumer);
    qc_tx *tx = consumer->mode == QC_TRANSACTED ? tx_begin_for_listener(client) : NULL;
    const char *failure = "the client was out of memory";
    client->in_listener = consumer->in_listener = true;
    if (tx || consumer->mode != QC_TRANSACTED)
        failure = consumer->listener(consumer->context, message, tx);
    client->in_listener = consumer->in_listener = false;

    bool settled = true;
    if (tx)
        tx_conclude(tx, consumer->unsettled_tag ? message : NULL, failure);
    else if (failure || consumer->mode == QC_AUTO)
        settled = settle_unsettled(consumer, failure);
    set_unsettled(consumer, 0);
    qc_message_free(message);
    if (consumer->close_later)
        settled = consumer_close(consumer) && settled;
    else
        offer_to_listener(consumer);
    if (!settled)
        client_note_lack_of_memory(client);
}

static void report_end(qc_consumer *consumer)
{
    qc_client *client = consumer->client;
    qc_result result;
    result_init(&result);
    result.failure = consumer->end;
    if (client->run_ended && client->run_ended->status == QC_OK)
        *client->run_ended = consumer->end;
    if (consumer->ended)
        client_complete(client, consumer->ended, consumer->context, &result);
}

static bool may_go_on(qc_client *client)
{
    return client->lifetime == CLIENT_OPEN && !(client->run_ended && atomic_load(&client->stop));
}

uint64_t listeners_run(qc_client *client, uint64_t now_ms)
{
    uint64_t end_ms = now_ms + LISTENING_MS;
    while (!list_empty(&client->listening) && now_ms < end_ms && may_go_on(client)) {
        qc_consumer *consumer = CONTAINER_OF(client->listening.next, qc_consumer, listening_link);
        list_remove(&consumer->listening_link);
        if (consumer->phase == CONSUMER_OVER)
            report_end(consumer);
        else if (consumer->first)
            call_listener(consumer);
        now_ms = client_now(client);
    }
    return now_ms;
}
