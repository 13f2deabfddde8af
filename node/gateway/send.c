/* Sending a message to a queue or a topic, at once or in a transaction. */
#include "node/gateway/internal.h"

#include "client/message/message.h"

struct gateway_sending {
    struct gateway_operation operation;
    struct gateway_send send;
    struct gateway_destination destination; /* The destination of `send`. */
    uint64_t deadline_ms;                   /* For learning the cluster's time. */
};

static struct gateway_sending *sending_of(struct gateway_operation *operation)
{
    return CONTAINER_OF(operation, struct gateway_sending, operation);
}

static int64_t time_until(uint64_t moment_ms, uint64_t now_ms)
{
    return (int64_t)lesser(moment_ms > now_ms ? moment_ms - now_ms : 0, LIMIT_DURATION_MS);
}

/* The cluster takes only durations, and a time to live starts when the delay ends. So, as on
 * ActiveMQ, a relative delay uses up none of the time until the expiry. */
static void set_durations(const struct gateway_send *send, uint64_t now_ms)
{
    if (send->deliver_at_ms)
        qc_message_set_delay(send->message, time_until(send->deliver_at_ms, now_ms));
    if (send->expires_at_ms)
        qc_message_set_ttl(send->message,
                           time_until(send->expires_at_ms, greater(now_ms, send->deliver_at_ms)));
}

/* A cluster of 1.0.0 would make a durable queue for a reply whose requester has left. */
static bool must_find_queue(const struct gateway_sending *sending)
{
    const struct gateway_destination *destination = &sending->destination;
    return destination->scope == SCOPE_REMOTE_TEMPORARY && !destination->is_topic &&
           server_version(sending->operation.session->connection->core->server) == VERSION_1_0;
}

static enum gateway_step hand_over(struct gateway_operation *operation,
                                   const struct gateway_send *send)
{
    bool is_topic = send->destination->is_topic;
    if (!send->transaction)
        return operation_request(operation, (is_topic ? qc_publish_async : qc_send_async)(
                                                operation->session->connection->client,
                                                send->destination->name, send->message,
                                                operation_done, operation));
    if (transaction_reserve(operation, gateway_message_size(send->message)) &&
        (is_topic ? qc_tx_publish : qc_tx_send)(send->transaction->tx, send->destination->name,
                                                send->message) != QC_OK)
        operation_fail_last(operation);
    return STEP_STARTED;
}

static void release_send(struct gateway_operation *operation)
{
    qc_message_free(sending_of(operation)->send.message);
    sending_of(operation)->send.message = NULL;
}

static enum gateway_step run_send(struct gateway_operation *operation)
{
    struct gateway_connection *connection = operation->session->connection;
    struct gateway_sending *sending = sending_of(operation);
    const struct gateway_send *send = &sending->send;
    if (message_closes_group(&send->message->parts) &&
        server_version(connection->core->server) == VERSION_1_0)
        return operation_refuse_newer(operation, "a negative " PROPERTY_GROUP_SEQUENCE);
    if (operation->stage == 0 && must_find_queue(sending))
        return operation_await(operation, operation_verb(operation, "queue.show",
                                                         QC_ARGS("queue", send->destination->name),
                                                         operation_done_or_missing));
    if (operation->missing)
        return STEP_STARTED;
    if (send->deliver_at_ms || send->expires_at_ms) {
        uint64_t now_ms = gateway_wall_ms(connection);
        if (now_ms == 0 && gateway_now_ms(connection) < sending->deadline_ms)
            return STEP_RETRY;
        if (now_ms == 0)
            return operation_fail(operation, QC_NOT_DONE, QC_REFUSAL_NONE,
                                  "this node has not learnt the cluster's time; nothing changed: "
                                  "try another node");
        set_durations(send, now_ms);
    }
    enum gateway_step step = hand_over(operation, send);
    if (step == STEP_STARTED)
        release_send(operation);
    return step;
}

void gateway_send(struct gateway_session *session, struct slice token,
                  const struct gateway_send *send)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_sending), run_send,
                                                       .release = release_send};
    INVARIANT(!send->transaction || send->transaction->session == session);
    struct gateway_sending *sending =
        operation_new(session, &kind, token, gateway_message_size(send->message));
    sending->send = *send;
    sending->destination = *send->destination;
    sending->send.destination = &sending->destination;
    sending->operation.transaction = send->transaction;
    if (send->deliver_at_ms || send->expires_at_ms)
        sending->deadline_ms = gateway_now_ms(session->connection) + GATEWAY_CLUSTER_TIMEOUT_MS;
    operation_submit(&sending->operation);
}
