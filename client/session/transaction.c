#include "client/session/transaction.h"

#include "client/session/blocking.h"
#include "client/session/consumer.h"
#include "client/session/operation.h"
#include "wire/base/alloc.h"

#include <stdio.h>
#include <stdlib.h>

struct qc_tx {
    struct list link;
    qc_client *client;
    struct buffer parts;
    struct buffer deliveries; /* As in FRAME_ABORT. */
    size_t operations, sends;
    bool for_listener;
    struct failure failure; /* Of the first operation that failed. */
};

qc_tx *qc_tx_begin(qc_client *client)
{
    qc_tx *tx = client ? malloc(sizeof *tx) : NULL;
    if (tx == NULL) {
        if (client)
            client_lack_memory(client);
        return NULL;
    }
    list_init(&tx->link);
    list_append(&client->transactions, &tx->link);
    tx->client = client;
    tx->parts = tx->deliveries = (struct buffer){.recoverable = true};
    tx->operations = tx->sends = 0;
    tx->for_listener = false;
    tx->failure.status = QC_OK;
    return tx;
}

static void destroy(qc_tx *tx)
{
    list_remove(&tx->link);
    buffer_release(&tx->parts);
    buffer_release(&tx->deliveries);
    free(tx);
}

void qc_tx_discard(qc_tx *tx)
{
    if (tx && !tx->for_listener)
        destroy(tx);
}

/* Takes the failure from qc_last. */
static qc_status note(qc_tx *tx, qc_status status)
{
    if (status != QC_OK && tx->failure.status == QC_OK) {
        tx->failure = tx->client->last.failure;
        buffer_release(&tx->parts);
    }
    return status;
}

static qc_status check_open(qc_tx *tx)
{
    return tx->failure.status != QC_OK ? client_report(tx->client, &tx->failure)
                                       : client_check(tx->client);
}

static qc_status end_part(qc_tx *tx, size_t start)
{
    part_end(&tx->parts, start);
    if (tx->parts.failed)
        return client_lack_memory(tx->client);
    if (++tx->operations <= LIMIT_TRANSACTION_OPERATIONS &&
        tx->parts.size <= LIMIT_TRANSACTION_BYTES)
        return QC_OK;
    struct problem problem;
    problem_set(&problem, "a transaction holds at most %d operations and 32 MiB; commit more often",
                LIMIT_TRANSACTION_OPERATIONS);
    return client_refuse(tx->client, QC_REFUSAL_LIMIT, &problem);
}

static qc_status add_send(qc_tx *tx, enum frame_type type, const char *name,
                          const qc_message *message)
{
    qc_status status = check_open(tx);
    if (status == QC_OK)
        status = send_check(tx->client, type, slice_of(name), message);
    if (status != QC_OK)
        return status;
    size_t start = part_begin(&tx->parts, type);
    send_put(&tx->parts, slice_of(name), &message->parts);
    tx->sends++;
    return end_part(tx, start);
}

qc_status qc_tx_send(qc_tx *tx, const char *queue, const qc_message *message)
{
    return tx ? note(tx, add_send(tx, FRAME_SEND, queue, message)) : QC_NO_MEMORY;
}

qc_status qc_tx_publish(qc_tx *tx, const char *topic, const qc_message *message)
{
    return tx ? note(tx, add_send(tx, FRAME_PUBLISH, topic, message)) : QC_NO_MEMORY;
}

/* Even a transaction that has failed takes the delivery, so that its end rolls that back. */
static qc_status add_settle(qc_tx *tx, const struct settle *settle)
{
    if (!buffer_reserve(&tx->deliveries, 2 * (size_t)VARINT_MAX))
        return client_lack_memory(tx->client);
    put_varint(&tx->deliveries, settle->tag);
    put_varint(&tx->deliveries, settle->id);
    consumers_settled(tx->client, settle->tag);
    qc_status status = check_open(tx);
    if (status != QC_OK)
        return status;
    size_t start = part_begin(&tx->parts, FRAME_SETTLE);
    settle_put(&tx->parts, settle);
    return end_part(tx, start);
}

qc_status qc_tx_ack(qc_tx *tx, const qc_message *message)
{
    if (tx == NULL)
        return QC_NO_MEMORY;
    struct settle settle = {.how = SETTLE_ACK};
    qc_status status = settle_name_message(tx->client, &settle, message);
    if (message)
        settle.reason = message->received_dedupe_id;
    return note(tx, status != QC_OK ? status : add_settle(tx, &settle));
}

qc_status qc_tx_settle(qc_tx *tx, const char *receipt, qc_settlement how, const char *reason,
                       int64_t time_ms)
{
    if (tx == NULL)
        return QC_NO_MEMORY;
    struct settle settle = {0};
    qc_status status = how <= QC_REJECT
                           ? settle_check(tx->client, &settle, how, reason, time_ms)
                           : client_fail(tx->client, QC_INVALID,
                                         "a transaction can only ack, roll back or reject");
    if (status == QC_OK)
        status = settle_name_receipt(tx->client, &settle, receipt);
    return note(tx, status != QC_OK ? status : add_settle(tx, &settle));
}

qc_status qc_tx_receive(qc_tx *tx, qc_consumer *consumer, int64_t wait_ms, qc_message **message)
{
    if (message)
        *message = NULL;
    if (tx == NULL)
        return QC_NO_MEMORY;
    qc_status status = check_open(tx);
    if (status == QC_OK && consumer && consumer->client != tx->client)
        status = client_fail(tx->client, QC_INVALID, "the consumer belongs to another client");
    if (status == QC_OK)
        status = blocking_receive(consumer, wait_ms, message);
    if (status != QC_OK || message == NULL)
        return status;
    status = qc_tx_ack(tx, *message);
    if (status != QC_OK) {
        qc_message_free(*message);
        *message = NULL;
    }
    return status;
}

qc_status tx_set_sequence(qc_tx *tx, const char *producer, uint64_t number)
{
    qc_status status = tx ? check_open(tx) : QC_NO_MEMORY;
    if (tx == NULL || status != QC_OK)
        return status;
    size_t start = part_begin(&tx->parts, FRAME_SEQUENCE);
    sequence_put(&tx->parts, &(struct sequence){number, slice_of(producer)});
    return note(tx, end_part(tx, start));
}

void tx_keep_deliveries(qc_tx *tx)
{
    tx->deliveries.size = 0;
}

static bool roll_back(qc_tx *tx, const char *reason)
{
    bool queued = tx->client->lifetime == CLIENT_CLOSED ||
                  outbox_abort(tx->client, reason, buffer_slice(&tx->deliveries));
    tx->deliveries.size = 0;
    return queued;
}

static qc_status enqueue_commit(qc_tx *tx, struct order order)
{
    qc_client *client = tx->client;
    if (tx->operations == 0)
        return order.done ? queries_add(client, QUERY_NOTHING, 0, NULL, order.done, order.context)
                          : QC_OK;
    size_t start = outbox_begin(&client->outbox);
    put_raw(&client->outbox.records, tx->parts.data, tx->parts.size);
    put_raw(&client->outbox.records, tx->deliveries.data, tx->deliveries.size);
    order.type = FRAME_COMMIT;
    order.trailer_size = tx->deliveries.size;
    return outbox_end(client, start, &order) ? QC_OK : client_lack_memory(client);
}

static qc_status commit(qc_tx *tx, struct order order)
{
    qc_status status = check_open(tx);
    if (status == QC_OK)
        status = client_check_session(tx->client);
    if (status == QC_OK)
        status = enqueue_commit(tx, order);
    if (status != QC_OK)
        roll_back(tx, qc_error(tx->client));
    destroy(tx);
    return status;
}

/* QC_OK also where the client is past use, since the transaction is to end all the same. */
static qc_status check_ending(qc_tx *tx, qc_done *done)
{
    if (tx == NULL)
        return QC_NO_MEMORY;
    if (tx->for_listener)
        return client_fail(tx->client, QC_INVALID,
                           "a listener's transaction ends by what the listener returns");
    return client_admit(tx->client, done) == QC_BUSY ? QC_BUSY : QC_OK;
}

qc_status qc_tx_commit_async(qc_tx *tx, qc_done *done, void *context)
{
    qc_status status = check_ending(tx, done);
    return status != QC_OK ? status : commit(tx, (struct order){.done = done, .context = context});
}

static qc_status add_xid(qc_tx *tx, struct slice xid)
{
    struct problem problem;
    qc_status status = check_open(tx);
    if (status != QC_OK)
        return status;
    if (!xid_check(xid, &problem))
        return client_refuse(tx->client, QC_REFUSAL_INVALID, &problem);
    size_t start = part_begin(&tx->parts, FRAME_PREPARE);
    put_raw(&tx->parts, xid.data, xid.size);
    /* The xid is no operation, but a transaction that has nothing else is sent all the same. */
    tx->operations -= tx->operations > 0;
    return end_part(tx, start);
}

qc_status qc_tx_prepare_async(qc_tx *tx, const char *xid, qc_done *done, void *context)
{
    qc_status status = check_ending(tx, done);
    if (status != QC_OK)
        return status;
    note(tx, add_xid(tx, slice_of(xid)));
    return commit(tx, (struct order){.done = done, .context = context});
}

qc_status qc_tx_rollback_async(qc_tx *tx, const char *reason, qc_done *done, void *context)
{
    qc_status status = check_ending(tx, done);
    if (status != QC_OK)
        return status;
    qc_client *client = tx->client;
    enum query_kind kind = tx->deliveries.size > 0 ? QUERY_ANSWERED : QUERY_NOTHING;
    status = roll_back(tx, reason) ? client_check(client) : client_lack_memory(client);
    destroy(tx);
    return status != QC_OK || !done ? status : queries_add(client, kind, 0, NULL, done, context);
}

/* The transaction ends even if the call cannot block. */
static qc_status begin_ending(struct blocked *call, qc_tx *tx, size_t sends)
{
    qc_status status = check_ending(tx, blocked_done);
    if (status != QC_OK)
        return status;
    status = blocked_begin(call, tx->client, sends);
    if (status != QC_OK) {
        roll_back(tx, qc_error(tx->client));
        destroy(tx);
    }
    return status;
}

qc_status qc_tx_commit(qc_tx *tx)
{
    struct blocked call;
    qc_status status = begin_ending(&call, tx, tx ? tx->sends : 0);
    return status != QC_OK ? status
                           : blocked_end(&call, qc_tx_commit_async(tx, blocked_done, &call));
}

qc_status qc_tx_prepare(qc_tx *tx, const char *xid)
{
    struct blocked call;
    qc_status status = begin_ending(&call, tx, tx ? tx->sends : 0);
    return status != QC_OK ? status
                           : blocked_end(&call, qc_tx_prepare_async(tx, xid, blocked_done, &call));
}

qc_status qc_tx_rollback(qc_tx *tx, const char *reason)
{
    struct blocked call;
    qc_status status = begin_ending(&call, tx, 0);
    if (status != QC_OK)
        return status;
    return blocked_end(&call, qc_tx_rollback_async(tx, reason, blocked_done, &call));
}

qc_tx *tx_begin_for_listener(qc_client *client)
{
    qc_tx *tx = qc_tx_begin(client);
    if (tx)
        tx->for_listener = true;
    return tx;
}

void tx_conclude(qc_tx *tx, const qc_message *message, const char *failure)
{
    qc_client *client = tx->client;
    /* The failure is copied, since it may be the text of qc_last, which the ack can replace. */
    struct problem reason;
    if (failure)
        snprintf(reason.text, sizeof reason.text, "%s", failure);
    if (message)
        qc_tx_ack(tx, message);
    if (failure) {
        if (!roll_back(tx, reason.text))
            client_note_lack_of_memory(client);
        destroy(tx);
    } else if (commit(tx, (struct order){.done = settle_report,
                                         .context = client,
                                         .no_deadline = true}) != QC_OK) {
        settle_report(client, &client->last);
    }
}

void tx_abandon_all(qc_client *client)
{
    LIST_EACH(link, &client->transactions)
    {
        if (!roll_back(CONTAINER_OF(link, qc_tx, link), "the client closed"))
            client_note_lack_of_memory(client);
    }
}

void tx_free_all(qc_client *client)
{
    LIST_EACH(link, &client->transactions)
    {
        destroy(CONTAINER_OF(link, qc_tx, link));
    }
}
