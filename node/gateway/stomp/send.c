/* SEND. */
#include "node/gateway/stomp/connection.h"

#include "node/gateway/stomp/headers.h"

enum { CREATE_REPLY_QUEUE, FIND_TARGET, SEND_MESSAGE };

/* What a frame adds to a transaction beside its body and its headers' text. */
enum { OPERATION_OVERHEAD = 64 };

static bool must_create(const struct connection *connection, const struct destination *destination)
{
    return destination->scope == DESTINATION_OWN && !destination->is_topic &&
           strcmp(connection->created, destination->name) != 0;
}

static enum outcome create(struct connection *connection, const struct destination *queue)
{
    qc_status status = qc_admin_step_async(connection->client, "queue.create",
                                           QC_ARGS("queue", queue->name, "temporary", "true"), NULL,
                                           reply_done, connection->current);
    if (status == QC_OK)
        memcpy(connection->created, queue->name, sizeof connection->created);
    return reply_step(connection, status);
}

static size_t size_of(const struct stomp_frame *frame)
{
    const char *last = frame->headers[frame->header_count - 1].value;
    return frame->body.size + (size_t)(last - frame->text) + strlen(last) + OPERATION_OVERHEAD;
}

static enum outcome hand_over(struct connection *connection, const struct stomp_frame *frame,
                              const struct destination *target, const qc_message *message)
{
    qc_tx *tx;
    if (!transaction_of(connection, frame, size_of(frame), &tx) || connection->current->missing)
        return SERVED;
    if (tx)
        return transaction_added(connection, target->is_topic
                                                 ? qc_tx_publish(tx, target->name, message)
                                                 : qc_tx_send(tx, target->name, message));
    return reply_await(connection, (target->is_topic ? qc_publish_async : qc_send_async)(
                                       connection->client, target->name, message, reply_done,
                                       connection->current));
}

enum outcome serve_send(struct connection *connection, const struct stomp_frame *frame)
{
    const char *destination = required_header(connection, frame, "destination");
    if (!destination)
        return SERVED;
    const char *reply_text = stomp_header(frame, "reply-to");
    bool has_reply_to = reply_text && *reply_text;
    struct destination target, reply_to;
    struct problem problem;
    if (!destination_parse(destination, connection->session, &target, &problem) ||
        (has_reply_to && !destination_parse(reply_text, connection->session, &reply_to, &problem)))
        return refuse(connection, "%s", problem.text);

    struct reply *reply = connection->current;
    if (reply->stage == CREATE_REPLY_QUEUE) {
        if (has_reply_to && must_create(connection, &reply_to))
            return create(connection, &reply_to);
        reply->stage++;
    }
    if (reply->stage == FIND_TARGET && must_create(connection, &target))
        return create(connection, &target);
    /* An answer to a requester that has left ends as its queue did, and does not make a new one. */
    if (reply->stage == FIND_TARGET && target.scope == DESTINATION_REMOTE && !target.is_topic)
        return reply_step_verb(connection, "queue.show", QC_ARGS("queue", target.name),
                               reply_done_or_missing);

    char stored[DESTINATION_REPLY_TO_SIZE];
    if (has_reply_to)
        destination_as_reply_to(&reply_to, stored);
    qc_message *message = headers_to_message(frame, has_reply_to ? stored : NULL,
                                             io_wall_ms(connection->gateway->io), &problem);
    if (!message)
        return refuse(connection, "%s", problem.text);
    enum outcome outcome = hand_over(connection, frame, &target, message);
    qc_message_free(message);
    return outcome;
}
