/* MESSAGE, ACK and NACK. A message counts as seen once its frame is written. */
#include "node/gateway/stomp/subscription.h"

#include "node/gateway/stomp/headers.h"
#include "wire/base/alloc.h"

#include <stdlib.h>
#include <strings.h>

struct delivery {
    struct list link;
    qc_message *message; /* Until it is written; then only what names it is kept. */
    uint64_t count;
    char receipt[40], id[24];
};

static struct delivery *delivery_at(struct list *link)
{
    return CONTAINER_OF(link, struct delivery, link);
}

static size_t size_of(const qc_message *message)
{
    size_t size;
    qc_message_body(message, &size);
    return size;
}

static void drop_message(struct connection *connection, struct delivery *delivery)
{
    if (!delivery->message)
        return;
    connection->unwritten_bytes -= size_of(delivery->message);
    qc_message_free(delivery->message);
    delivery->message = NULL;
}

static void forget(struct subscription *subscription, struct delivery *delivery)
{
    drop_message(subscription->connection, delivery);
    subscription->delivery_count--;
    list_append(&subscription->connection->spare_deliveries, &delivery->link);
}

static void forget_all(struct subscription *subscription, struct list *deliveries)
{
    while (!list_empty(deliveries))
        forget(subscription, delivery_at(deliveries->next));
}

void deliveries_forget(struct subscription *subscription)
{
    forget_all(subscription, &subscription->unwritten);
    forget_all(subscription, &subscription->unsettled);
}

void deliveries_free_spares(struct connection *connection)
{
    LIST_EACH(link, &connection->spare_deliveries)
    {
        free(delivery_at(link));
    }
    list_init(&connection->spare_deliveries);
}

static bool forget_earlier_delivery(struct subscription *subscription, struct list *deliveries,
                                    const struct delivery *again)
{
    LIST_EACH(link, deliveries)
    {
        struct delivery *earlier = delivery_at(link);
        if (earlier->count < again->count && strcmp(earlier->id, again->id) == 0) {
            forget(subscription, earlier);
            return true;
        }
    }
    return false;
}

/* The cluster takes deliveries away when their lease lapses. That shows when the message comes
 * again, or when more have come than the prefetch lets a consumer hold. */
static void forget_lapsed(struct subscription *subscription, const struct delivery *newest)
{
    if (newest->count > 1 &&
        !forget_earlier_delivery(subscription, &subscription->unsettled, newest))
        forget_earlier_delivery(subscription, &subscription->unwritten, newest);
    struct list *oldest = list_empty(&subscription->unsettled) ? subscription->unwritten.next
                                                               : subscription->unsettled.next;
    if (subscription->delivery_count > 2 * (size_t)subscription->prefetch)
        forget(subscription, delivery_at(oldest));
}

static void copy_text(char *to, size_t size, const char *text)
{
    size_t length = strnlen(text, size - 1);
    memcpy(to, text, length);
    to[length] = '\0';
}

const char *delivery_arrived(void *context, qc_message *message, qc_tx *tx)
{
    (void)tx;
    struct subscription *subscription = context;
    struct connection *connection = subscription->connection;
    struct delivery *delivery;
    if (list_empty(&connection->spare_deliveries)) {
        delivery = must_alloc(sizeof *delivery);
        list_init(&delivery->link);
    } else {
        delivery = delivery_at(connection->spare_deliveries.previous);
    }
    delivery->message = qc_message_keep(message);
    connection->unwritten_bytes += size_of(message);
    delivery->count = qc_message_deliveries(message);
    copy_text(delivery->receipt, sizeof delivery->receipt, qc_message_receipt(message));
    copy_text(delivery->id, sizeof delivery->id, qc_message_id(message));
    list_append(&subscription->unwritten, &delivery->link);
    subscription->delivery_count++;
    forget_lapsed(subscription, delivery);
    connection_wake(connection);
    return NULL;
}

/* If this fails the message comes again, which is all that can be done about it. */
static void settled_unasked(void *context, const qc_result *result)
{
    (void)result;
    connection_progressed(context);
}

static bool settle_unasked(struct connection *connection, const struct delivery *delivery,
                           qc_settlement how)
{
    return qc_settle_async(connection->client, delivery->receipt, how, NULL, QC_BY_POLICY,
                           settled_unasked, connection) != QC_BUSY;
}

static void put_frame(struct subscription *subscription, const struct delivery *delivery)
{
    struct connection *connection = subscription->connection;
    struct stomp_writer *out = &connection->out;
    const char *topic = subscription->source.is_topic ? qc_message_topic(delivery->message) : NULL;
    stomp_put_command(out, "MESSAGE");
    destination_put(out, "destination", connection->session, subscription->source.is_topic,
                    topic ? topic : subscription->source.name);
    stomp_put_header(out, "subscription", subscription->has_id ? subscription->id : NULL);
    if (subscription->mode != ACK_AUTO)
        stomp_put_header(out, "ack", delivery->receipt);
    headers_put_message(out, connection->session, delivery->message);
}

static bool write_next(struct subscription *subscription)
{
    struct delivery *delivery = delivery_at(subscription->unwritten.next);
    bool automatic = subscription->mode == ACK_AUTO;
    if (!connection_can_write(subscription->connection) ||
        (automatic && !settle_unasked(subscription->connection, delivery, QC_ACK)))
        return false;
    put_frame(subscription, delivery);
    if (automatic) {
        forget(subscription, delivery);
    } else {
        drop_message(subscription->connection, delivery);
        list_append(&subscription->unsettled, &delivery->link);
    }
    return true;
}

/* One message from each subscription in turn, so that a busy one starves no other. */
void deliveries_write(struct connection *connection)
{
    struct subscription *busy[STOMP_LIMIT_SUBSCRIPTIONS];
    size_t count = 0;
    LIST_EACH(link, &connection->subscriptions)
    {
        struct subscription *subscription = CONTAINER_OF(link, struct subscription, link);
        if (!list_empty(&subscription->unwritten))
            busy[count++] = subscription;
    }
    while (count > 0) {
        size_t next = connection->write_turns++ % count;
        if (!write_next(busy[next]))
            return;
        if (list_empty(&busy[next]->unwritten))
            busy[next] = busy[--count];
    }
}

bool deliveries_unsettled(const struct connection *connection)
{
    LIST_EACH(link, &connection->subscriptions)
    {
        if (!list_empty(&CONTAINER_OF(link, struct subscription, link)->unsettled))
            return true;
    }
    return false;
}

bool deliveries_release(struct subscription *subscription)
{
    while (!list_empty(&subscription->unwritten)) {
        struct delivery *delivery = delivery_at(subscription->unwritten.next);
        if (!settle_unasked(subscription->connection, delivery, QC_RELEASE))
            return false;
        forget(subscription, delivery);
    }
    return true;
}

/* An ACK or a NACK. */
struct verdict {
    struct subscription *subscription;
    struct delivery *named;
    qc_settlement how;
    const char *reason;
    qc_tx *tx;
};

/* Either name of a delivery is accepted in every version: clients mix them up. */
static bool find_named(struct connection *connection, const char *name, const char *subscription_id,
                       struct verdict *verdict)
{
    LIST_EACH(link, &connection->subscriptions)
    {
        verdict->subscription = CONTAINER_OF(link, struct subscription, link);
        if (subscription_id && strcmp(verdict->subscription->id, subscription_id) != 0)
            continue;
        LIST_EACH(held, &verdict->subscription->unsettled)
        {
            verdict->named = delivery_at(held);
            if (strcmp(verdict->named->receipt, name) == 0 || strcmp(verdict->named->id, name) == 0)
                return true;
        }
    }
    return false;
}

static enum outcome settle_one(struct connection *connection, const struct verdict *verdict,
                               const struct delivery *delivery)
{
    if (verdict->tx)
        return transaction_added(connection,
                                 qc_tx_settle(verdict->tx, delivery->receipt, verdict->how,
                                              verdict->reason, QC_BY_POLICY));
    /* An earlier delivery that has lapsed is no fault of the one named. */
    qc_done *done = delivery == verdict->named ? reply_done : reply_done_or_missing;
    return reply_await(connection,
                       qc_settle_async(connection->client, delivery->receipt, verdict->how,
                                       verdict->reason, QC_BY_POLICY, done, connection->current));
}

static enum outcome settle(struct connection *connection, const struct stomp_frame *frame,
                           qc_settlement how, const char *reason)
{
    bool by_id = stomp_header(frame, "id") ||
                 (connection->out.version == STOMP_1_2 && !stomp_header(frame, "message-id"));
    const char *name = required_header(connection, frame, by_id ? "id" : "message-id");
    struct verdict verdict = {.how = how, .reason = reason};
    if (!name || !transaction_of(connection, frame, 0, &verdict.tx))
        return SERVED;
    if (!find_named(connection, name, stomp_header(frame, "subscription"), &verdict))
        return refuse(connection,
                      "no message '%.64s' awaits %s here: it is settled, its lease has lapsed, or "
                      "its subscription has ack:auto",
                      name, frame->command);
    struct subscription *subscription = verdict.subscription;
    struct delivery *delivery;
    do {
        delivery = subscription->mode == ACK_CUMULATIVE ? delivery_at(subscription->unsettled.next)
                                                        : verdict.named;
        if (settle_one(connection, &verdict, delivery) == WAITING)
            return WAITING;
        forget(subscription, delivery);
    } while (delivery != verdict.named && connection->phase == PHASE_OPEN);
    return SERVED;
}

enum outcome serve_ack(struct connection *connection, const struct stomp_frame *frame)
{
    return settle(connection, frame, QC_ACK, NULL);
}

enum outcome serve_nack(struct connection *connection, const struct stomp_frame *frame)
{
    const char *requeue = stomp_header(frame, "requeue"), *reason = stomp_header(frame, "reason");
    bool rejects = requeue && strcasecmp(requeue, "false") == 0;
    return settle(connection, frame, rejects ? QC_REJECT : QC_ROLLBACK, reason ? reason : "NACK");
}
