/* A delivery's way through the gateway:
 *
 *     arrives -> unwritten -> written -> settling (in an operation, then perhaps a transaction)
 *                                     -> with auto_ack, acked once the client's host has it
 *
 * Only a written delivery can have been seen by the client, and only that can be looked up. */
#include "node/gateway/internal.h"

#include "client/session/operation.h"
#include "wire/base/text.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Looking up ---- */

struct gateway_copy {
    struct btree_key key; /* The message's id, then the tag. */
    struct gateway_delivery *delivery;
};

static const struct btree_shape copy_shape = {.item_size = sizeof(struct gateway_copy),
                                              .wide = true};

static struct btree_key copy_key(const struct gateway_delivery *delivery)
{
    return (struct btree_key){delivery->name.message_id, delivery->name.tag};
}

static void index_by_message(struct gateway_delivery *delivery)
{
    struct gateway_copy *copy = btree_put(&delivery->consumer->connection->deliveries_by_message,
                                          &copy_shape, copy_key(delivery));
    copy->delivery = delivery;
}

static void add_to_index(struct gateway_delivery *delivery)
{
    struct gateway_connection *connection = delivery->consumer->connection;
    btree_link(&connection->deliveries_by_tag, delivery->name.tag, delivery);
    if (connection->finds_by_message)
        index_by_message(delivery);
    delivery->is_indexed = true;
}

static void remove_from_index(struct gateway_delivery *delivery)
{
    struct gateway_connection *connection = delivery->consumer->connection;
    if (!delivery->is_indexed)
        return;
    delivery->is_indexed = false;
    INVARIANT(btree_take(&connection->deliveries_by_tag, key_of(delivery->name.tag), NULL));
    if (connection->finds_by_message)
        INVARIANT(btree_take(&connection->deliveries_by_message, copy_key(delivery), NULL));
}

void deliveries_hide(struct gateway_consumer *consumer)
{
    LIST_EACH(link, &consumer->written)
    {
        remove_from_index(gateway_delivery_at(link));
    }
}

struct gateway_delivery *gateway_find_delivery(const struct gateway_connection *connection,
                                               uint64_t tag)
{
    return btree_target(btree_find(&connection->deliveries_by_tag, key_of(tag)));
}

struct gateway_delivery *gateway_next_copy(struct gateway_connection *connection,
                                           uint64_t message_id, uint64_t after_tag)
{
    if (!connection->finds_by_message) {
        connection->finds_by_message = true;
        for (const struct btree_link *link = btree_first(&connection->deliveries_by_tag); link;
             link = btree_seek(&connection->deliveries_by_tag, key_of(link->id + 1)))
            index_by_message(link->target);
    }
    const struct gateway_copy *copy = btree_seek(&connection->deliveries_by_message,
                                                 (struct btree_key){message_id, after_tag + 1});
    return copy && copy->key.high == message_id ? copy->delivery : NULL;
}

struct gateway_delivery_name gateway_delivery_name(const struct gateway_delivery *delivery)
{
    return delivery->name;
}

void *gateway_delivery_owner(const struct gateway_delivery *delivery)
{
    return delivery->consumer->owner;
}

/* ---- Arriving and ending ---- */

static void drop_message(struct gateway_delivery *delivery)
{
    if (!delivery->message)
        return;
    delivery->consumer->connection->unwritten_bytes -= gateway_message_size(delivery->message);
    qc_message_free(delivery->message);
    delivery->message = NULL;
}

static void delivery_free(struct gateway_delivery *delivery)
{
    drop_message(delivery);
    remove_from_index(delivery);
    list_remove(&delivery->link);
    list_remove(&delivery->auto_ack_link);
    free(delivery->dedupe_id);
    free(delivery);
}

void deliveries_free(struct list *deliveries)
{
    LIST_EACH(link, deliveries)
    {
        delivery_free(gateway_delivery_at(link));
    }
}

void deliveries_schedule(struct gateway_consumer *consumer)
{
    if (consumer->is_starting || consumer->is_stopped || consumer->credit == 0 ||
        list_empty(&consumer->unwritten))
        list_remove(&consumer->writable_link);
    else if (list_empty(&consumer->writable_link))
        list_append(&consumer->connection->writable_consumers, &consumer->writable_link);
}

const char *delivery_arrived(void *context, qc_message *message, qc_tx *tx)
{
    (void)tx;
    struct gateway_consumer *consumer = context;
    if (consumer->is_stopped)
        return NULL;
    struct gateway_delivery *delivery = must_alloc(sizeof *delivery);
    list_init(&delivery->link);
    list_init(&delivery->auto_ack_link);
    delivery->consumer = consumer;
    delivery->name = (struct gateway_delivery_name){message->tag, message->envelope.id};
    delivery->token = message->token;
    delivery->message = qc_message_keep(message);
    struct slice dedupe_id = message_dedupe_id(&message->parts);
    if (dedupe_id.size > 0 && !consumer->auto_ack)
        delivery->dedupe_id = must_copy(dedupe_id.data, dedupe_id.size);
    consumer->connection->unwritten_bytes += gateway_message_size(message);
    list_append(&consumer->unwritten, &delivery->link);
    deliveries_schedule(consumer);
    gateway_wake(consumer->connection);
    return NULL;
}

static void keep_only(struct list *deliveries, struct reader tags)
{
    uint64_t held = 0;
    LIST_EACH(link, deliveries)
    {
        struct gateway_delivery *delivery = gateway_delivery_at(link);
        while (held < delivery->name.tag && tags.left > 0)
            held = get_varint(&tags);
        if (held != delivery->name.tag)
            delivery_free(delivery);
    }
}

void deliveries_keep_only(struct gateway_consumer *consumer, struct reader tags)
{
    keep_only(&consumer->written, tags);
    keep_only(&consumer->unwritten, tags);
    deliveries_schedule(consumer);
}

/* ---- Writing ---- */

static void write_next(struct gateway_consumer *consumer)
{
    struct gateway_connection *connection = consumer->connection;
    struct gateway_delivery *delivery = gateway_delivery_at(consumer->unwritten.next);
    connection->protocol->write_delivery(connection->self, consumer->owner,
                                         consumer->auto_ack ? NULL : delivery, delivery->message);
    delivery->end_offset = connection->sent_offset + connection->output->size;
    drop_message(delivery);
    list_append(&consumer->written, &delivery->link);
    if (consumer->auto_ack)
        list_append(&connection->auto_acks, &delivery->auto_ack_link);
    else
        add_to_index(delivery);
    consumer->credit -= consumer->credit != GATEWAY_UNLIMITED_CREDIT;
}

/* One message from each consumer in turn, so that a busy consumer starves no other. */
void deliveries_write(struct gateway_connection *connection)
{
    if (io_unsent(connection->stream) > 0)
        return;
    while (!list_empty(&connection->writable_consumers) &&
           connection->output->size < GATEWAY_OUTPUT_BATCH) {
        struct gateway_consumer *consumer = CONTAINER_OF(connection->writable_consumers.next,
                                                         struct gateway_consumer, writable_link);
        write_next(consumer);
        list_remove(&consumer->writable_link);
        deliveries_schedule(consumer);
    }
}

/* ---- Settlements of the gateway's own ---- */

/* The leader logs acks as a run only if they give no id. A delivery that was seen in a settlement
 * may have been with a prepared transaction. */
static struct settle settle_of(const struct gateway_delivery *delivery)
{
    bool needs_id = delivery->was_seen ||
                    settle_needs_id(delivery->consumer->connection->client, delivery->token);
    return (struct settle){.tag = delivery->name.tag,
                           .id = needs_id ? delivery->name.message_id : 0};
}

static void settled_unasked(void *context, const qc_result *result)
{
    (void)result;
    gateway_wake(context);
}

/* The request waits out any outage: if it were given up, the delivery would stay held for as long
 * as the connection is open. It is refused only if the delivery has ended anyway, perhaps with its
 * session. */
static bool settle_unasked(struct gateway_delivery *delivery, qc_settlement how)
{
    struct gateway_connection *connection = delivery->consumer->connection;
    qc_set_timeout(connection->client, QC_FOREVER);
    struct settle settle = settle_of(delivery);
    qc_status status = settle_async(connection->client, &settle, how, NULL, QC_BY_POLICY,
                                    settled_unasked, connection);
    qc_set_timeout(connection->client, GATEWAY_CLUSTER_TIMEOUT_MS);
    if (status != QC_OK && status != QC_REFUSED)
        return false;
    delivery_free(delivery);
    return true;
}

void deliveries_auto_ack(struct gateway_connection *connection)
{
    if (list_empty(&connection->auto_acks))
        return;
    uint64_t acknowledged = gateway_acknowledged(connection);
    LIST_EACH(link, &connection->auto_acks)
    {
        struct gateway_delivery *delivery =
            CONTAINER_OF(link, struct gateway_delivery, auto_ack_link);
        if (delivery->end_offset > acknowledged || !settle_unasked(delivery, QC_ACK)) {
            connection->must_poll = true;
            return;
        }
        connection->has_auto_acked = true;
    }
}

bool deliveries_release(struct gateway_consumer *consumer, uint64_t kept_tag)
{
    LIST_EACH(link, &consumer->written)
    {
        struct gateway_delivery *delivery = gateway_delivery_at(link);
        bool is_unseen = consumer->retries_itself && consumer->is_cancelled && !delivery->was_seen;
        if (delivery->name.tag != kept_tag && !is_unseen && !settle_unasked(delivery, QC_RELEASE))
            return false;
    }
    return true;
}

/* ---- Settlements of the client's ---- */

void deliveries_restore(struct list *settling)
{
    while (!list_empty(settling)) {
        struct gateway_delivery *delivery = gateway_delivery_at(settling->previous);
        struct gateway_consumer *consumer = delivery->consumer;
        struct list *later = consumer->written.next;
        while (later != &consumer->written &&
               gateway_delivery_at(later)->name.tag < delivery->name.tag)
            later = later->next;
        list_append(later, &delivery->link);
        consumer->settling--;
        delivery->was_seen = true;
        if (!consumer->is_stopped)
            add_to_index(delivery);
    }
}

static void end_settled(struct gateway_delivery *delivery)
{
    delivery->consumer->settling--;
    delivery->consumer->is_excused = true;
    delivery_free(delivery);
}

void deliveries_settled(struct list *settling)
{
    LIST_EACH(link, settling)
    {
        end_settled(gateway_delivery_at(link));
    }
}

struct gateway_settlement {
    struct gateway_operation operation;
    struct list deliveries;
    qc_settlement how;
    int64_t delay_ms;
    char *reason;
};

static struct gateway_settlement *settlement_of(struct gateway_operation *operation)
{
    return CONTAINER_OF(operation, struct gateway_settlement, operation);
}

/* An ack's reason is the message's dedupe id, which lets the same commit send that message again.
 */
static enum gateway_step settle_in_transaction(struct gateway_settlement *settlement)
{
    struct gateway_transaction *transaction = settlement->operation.transaction;
    LIST_EACH(link, &settlement->deliveries)
    {
        struct gateway_delivery *delivery = gateway_delivery_at(link);
        const char *reason = settlement->how == QC_ACK ? delivery->dedupe_id : settlement->reason;
        list_append(&transaction->deliveries, link);
        char receipt[RECEIPT_TEXT_SIZE];
        receipt_format(delivery->name.tag, delivery->name.message_id, receipt);
        if (qc_tx_settle(transaction->tx, receipt, settlement->how, reason, QC_BY_POLICY) != QC_OK)
            operation_fail_last(&settlement->operation);
    }
    return STEP_STARTED;
}

static enum gateway_step run_settle(struct gateway_operation *operation)
{
    struct gateway_settlement *settlement = settlement_of(operation);
    if (operation->transaction)
        return settle_in_transaction(settlement);
    LIST_EACH(link, &settlement->deliveries)
    {
        struct gateway_delivery *delivery = gateway_delivery_at(link);
        /* An earlier delivery that has ended is no fault of the one that the client named. */
        bool is_named = link == settlement->deliveries.previous;
        struct settle settle = settle_of(delivery);
        qc_status status = settle_async(
            operation->session->connection->client, &settle, settlement->how, settlement->reason,
            settlement->delay_ms, is_named ? operation_done : operation_done_or_missing, operation);
        enum gateway_step step = operation_request(operation, status);
        if (status != QC_OK)
            return step;
        end_settled(delivery);
    }
    return STEP_STARTED;
}

/* A settlement that timed out may leave its delivery held, and the client cannot name it again. */
static void finish_settle(struct gateway_operation *operation)
{
    if (operation->result.status == QC_NOT_DONE || operation->result.status == QC_UNKNOWN)
        closing_begin(operation->session->connection, GATEWAY_SERVER_CLOSED, GATEWAY_UNAVAILABLE,
                      "the cluster did not answer a settlement: connect again");
}

static void release_settle(struct gateway_operation *operation)
{
    deliveries_restore(&settlement_of(operation)->deliveries);
    free(settlement_of(operation)->reason);
}

void gateway_settle(struct slice token, const struct gateway_settle *settle)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_settlement),
                                                       run_settle, finish_settle, release_settle};
    struct gateway_consumer *consumer = settle->last->consumer;
    INVARIANT(settle->last->is_indexed);
    INVARIANT(!settle->transaction || settle->transaction->session == consumer->session);
    struct gateway_settlement *settlement =
        operation_new(consumer->session, &kind, token, slice_of(settle->reason).size);
    settlement->operation.transaction = settle->transaction;
    settlement->how = settle->how;
    settlement->delay_ms = settle->at_once ? 0 : QC_BY_POLICY;
    settlement->reason = gateway_copy_text(settle->reason);
    list_init(&settlement->deliveries);
    struct list *link = &settle->last->link;
    do {
        struct list *earlier = link->previous;
        remove_from_index(gateway_delivery_at(link));
        list_append(settlement->deliveries.next, link);
        consumer->settling++;
        link = earlier;
    } while (link != &consumer->written &&
             gateway_delivery_at(link)->name.tag >= settle->first_tag);
    operation_submit(&settlement->operation);
}

struct gateway_failure {
    struct gateway_operation operation;
    struct settle settle;
    char reason[LIMIT_REASON + 1];
};

static enum gateway_step run_failure(struct gateway_operation *operation)
{
    struct gateway_failure *failure = CONTAINER_OF(operation, struct gateway_failure, operation);
    return operation_request(operation, settle_async(operation->session->connection->client,
                                                     &failure->settle, QC_FAIL, failure->reason,
                                                     QC_BY_POLICY, operation_done, operation));
}

void gateway_note_failure(const struct gateway_delivery *delivery, struct slice token,
                          const char *reason)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_failure),
                                                       .run = run_failure};
    struct gateway_failure *failure = operation_new(delivery->consumer->session, &kind, token, 0);
    failure->settle = settle_of(delivery);
    snprintf(failure->reason, sizeof failure->reason, "%.*s",
             SLICE_ARGS(text_cut(slice_of(reason), LIMIT_REASON)));
    operation_submit(&failure->operation);
}

void gateway_forget(struct gateway_delivery *delivery)
{
    delivery_free(delivery);
}
