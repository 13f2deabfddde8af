/* Request and reply, on a temporary queue that a client makes at its first request. */
#include "client/session/blocking.h"
#include "client/session/consumer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* How a reply-to names a topic, as STOMP and JMS clients may ask. */
static const char TOPIC_PREFIX[] = "/topic/";

static void drop_reply_queue(qc_client *client)
{
    if (client->replies != NULL)
        qc_consumer_close_async(client->replies, client_ignore, NULL);
    client->replies = NULL;
}

/* The queue ends with its session, which an idle client may have lost without knowing. */
static qc_status check_reply_queue(qc_client *client)
{
    qc_status status;
    for (qc_message *late; (status = qc_receive(client->replies, 0, &late)) == QC_OK;) {
        qc_ack_async(client, late, client_ignore, NULL);
        qc_message_free(late);
    }
    if (status == QC_REFUSED || client->session.token != client->replies_token)
        drop_reply_queue(client);
    return status == QC_EMPTY || status == QC_REFUSED ? QC_OK : status;
}

static qc_status open_reply_queue(qc_client *client)
{
    qc_status status = client->replies != NULL ? check_reply_queue(client) : QC_OK;
    if (status != QC_OK || client->replies != NULL)
        return status;
    char name[32];
    snprintf(name, sizeof name, "temp.reply.%016" PRIx64,
             client->transport.random(client->context));
    status = qc_admin(client, "queue.create", QC_ARGS("queue", name, "temporary", "true"));
    if (status != QC_OK)
        return status;
    client->replies = qc_consumer_new(client, name, QC_MANUAL);
    client->replies_token = client->session.token;
    return client->replies != NULL ? QC_OK : client_lack_memory(client);
}

static qc_status await_reply(qc_client *client, const char *id, int64_t wait_ms, qc_message **reply)
{
    uint64_t until_ms = time_after(client_now(client), wait_ms > 0 ? (uint64_t)wait_ms : 0);
    qc_status status;
    for (;;) {
        uint64_t left_ms = until_ms - lesser(until_ms, client_now(client));
        status = qc_receive(client->replies, (int64_t)lesser(left_ms, QC_FOREVER), reply);
        if (status != QC_OK)
            break;
        qc_ack_async(client, *reply, client_ignore, NULL);
        const char *answers = qc_message_header(*reply, QC_CORRELATION_ID);
        if (answers != NULL && strcmp(answers, id) == 0)
            return client_succeed(client);
        qc_message_free(*reply);
    }
    if (status == QC_EMPTY)
        return client_fail(client, QC_EMPTY,
                           "no reply came in time; the request is stored and may still be served");
    struct problem cause = client->last.failure.problem;
    if (status == QC_REFUSED)
        drop_reply_queue(client);
    return client_fail(client, QC_UNKNOWN, "the request is stored, but its reply was missed: %s",
                       cause.text);
}

qc_status qc_request(qc_client *client, const char *queue, qc_message *request, int64_t wait_ms,
                     qc_message **reply)
{
    if (reply != NULL)
        *reply = NULL;
    if (client == NULL)
        return QC_NO_MEMORY;
    if (request == NULL)
        return client_lack_memory(client);
    if (reply == NULL || qc_message_header(request, QC_REPLY_TO) != NULL ||
        qc_message_header(request, QC_CORRELATION_ID) != NULL)
        return client_fail(client, QC_INVALID,
                           "qc_request needs a place for the reply, and sets the reply-to and the "
                           "correlation id itself; to choose them, use qc_send and qc_receive");
    qc_status status = open_reply_queue(client);
    if (status == QC_UNKNOWN)
        return client_fail(client, QC_NOT_DONE,
                           "the cluster did not make a queue for the reply in time, so the request "
                           "was not sent; check the servers and try again");
    if (status != QC_OK)
        return status;
    char id[17];
    snprintf(id, sizeof id, "%016" PRIx64, client->transport.random(client->context));
    qc_message_set_header(request, QC_REPLY_TO, client->replies->queue);
    qc_message_set_header(request, QC_CORRELATION_ID, id);
    status = qc_send(client, queue, request);
    qc_message_set_header(request, QC_REPLY_TO, NULL);
    qc_message_set_header(request, QC_CORRELATION_ID, NULL);
    return status == QC_OK ? await_reply(client, id, wait_ms, reply) : status;
}

qc_status qc_reply(qc_client *client, const qc_message *request, qc_message *reply)
{
    if (client == NULL)
        return QC_NO_MEMORY;
    if (request == NULL || reply == NULL)
        return client_lack_memory(client);
    const char *to = qc_message_header(request, QC_REPLY_TO);
    if (to == NULL)
        return client_fail(client, QC_INVALID, "the request has no reply-to, so expects no reply");
    const char *id = qc_message_header(request, QC_CORRELATION_ID);
    qc_message_set_header(reply, QC_CORRELATION_ID, id != NULL ? id : qc_message_id(request));
    return strncmp(to, TOPIC_PREFIX, strlen(TOPIC_PREFIX)) == 0
               ? qc_publish(client, to + strlen(TOPIC_PREFIX), reply)
               : qc_send(client, to, reply);
}
