/* The frames that a node sends, and the session that outlives connections. */
#include "client/session/consumer.h"

void client_set_gateway(qc_client *client, bool gateway)
{
    client->gateway = gateway;
}

void client_stay_attached(qc_client *client, qc_done *kicked, void *context)
{
    client->on_kicked = kicked;
    client->on_kicked_context = context;
}

void session_attach(qc_client *client)
{
    struct client_session *session = &client->session;
    if (client->connection.attachment != DETACHED ||
        (session->id == 0 && outbox_empty(&client->outbox) && !session_is_kept(client)))
        return;
    if (session->token == 0)
        session->token = client->transport.random(client->context) | 1;
    client->connection.attachment = ATTACHING;
    attach_put(&client->connection.out, &(struct attach){
                                            .session = session->id,
                                            .token = session->token,
                                            .attempt = ++session->attempt,
                                            .oldest_unanswered = client->outbox.head_number,
                                            .last_tag = session->last_tag,
                                            .name = slice_of(client->name),
                                            .gateway = client->gateway,
                                        });
}

void session_forget(qc_client *client, const char *why)
{
    qc_result lost;
    result_init(&lost);
    failure_set(&lost.failure, QC_UNKNOWN,
                "%s before the answer came; the request may have taken effect, so check before "
                "you repeat it",
                why);
    client->session = (struct client_session){0};
    client->connection.attachment = DETACHED;
    consumers_restart(client);
    outbox_lose_session(client, &lost);
}

void session_refuse(qc_client *client, const struct failure *failure)
{
    qc_result refused;
    result_init(&refused);
    refused.failure = *failure;
    consumers_end(client, failure);
    queries_fail(client, &refused);
    session_forget(client, "the node turned this client away");
    outbox_fail_unsent(client, &refused);
}

static void lose_claim(qc_client *client)
{
    qc_result lost;
    result_init(&lost);
    failure_refuse(&lost.failure, QC_REFUSAL_CONFLICT, slice_of(CLAIM_LOST_TEXT));
    client->has_lost_claim = true;
    session_refuse(client, &lost.failure);
    if (client->on_claim_lost)
        client_complete(client, client->on_claim_lost, client->on_claim_lost_context, &lost);
}

static enum decoded take_attached(qc_client *client, struct slice payload)
{
    struct client_session *session = &client->session;
    struct attached attached;
    if (client->connection.attachment != ATTACHING || !attached_decode(payload, &attached))
        return DECODED_MALFORMED;
    if (attached.session == 0 && session->id != 0) {
        if (session->has_claim)
            lose_claim(client);
        else
            session_forget(client, "the cluster forgot this client's session");
        return DECODED;
    }
    if (attached.session == 0) {
        connection_lost(client, "the cluster has all the sessions that it can take");
        return DECODED;
    }
    if ((session->id != 0 && attached.session != session->id) ||
        !outbox_resume(&client->outbox, attached.next_number)) {
        session_forget(client, "the cluster lost count of this client's requests");
        return DECODED_MALFORMED;
    }
    session->id = attached.session;
    client->connection.attachment = ATTACHED;
    return DECODED;
}

static enum decoded take_error(qc_client *client, struct slice payload)
{
    struct reader in = reader_of(payload);
    qc_refusal refusal = (qc_refusal)get_u8(&in);
    struct failure failure;
    failure_refuse(&failure, refusal, get_rest(&in));
    bool is_final = connection_refusal_is_final(client, refusal);
    connection_lost(client, failure.problem.text);
    if (!is_final)
        return DECODED;
    /* A client that has been turned away must not come back by itself. */
    qc_done *kicked = client->on_kicked;
    client->on_kicked = NULL;
    if (kicked && refusal == QC_REFUSAL_DENIED)
        client_complete(client, kicked, client->on_kicked_context,
                        &(qc_result){.failure = failure});
    session_refuse(client, &failure);
    return DECODED;
}

/* Only real service ends the back-off, or a node that accepts and then fails would be hammered. */
static enum decoded count_service(qc_client *client, enum decoded outcome)
{
    if (outcome == DECODED)
        client->connection.failures = 0;
    return outcome;
}

static enum decoded take_session_frame(qc_client *client, const struct frame *frame)
{
    if (client->connection.attachment != ATTACHED)
        return DECODED_MALFORMED;
    if (frame->type == FRAME_NOTICE)
        return consumer_notice(client, frame->payload);
    return count_service(client, frame->type == FRAME_ANSWER
                                     ? outbox_answer(client, frame->payload)
                                     : consumer_delivery(client, frame->payload));
}

static enum decoded take_frame(qc_client *client, const struct frame *frame)
{
    if (frame->type == FRAME_WELCOME)
        return connection_welcome(client, frame->payload);
    if (frame->type == FRAME_ERROR)
        return take_error(client, frame->payload);
    if (client->connection.state != CONNECTION_OPEN)
        return client->connection.state == CONNECTION_CHOOSING ? DECODED : DECODED_MALFORMED;
    switch (frame->type) {
    case FRAME_ANSWER:
    case FRAME_DELIVERY:
    case FRAME_NOTICE:
        return take_session_frame(client, frame);
    case FRAME_RESULT:
        return count_service(client, queries_result(client, frame->payload));
    case FRAME_PONG:
        return count_service(client, DECODED);
    case FRAME_ATTACHED:
        return take_attached(client, frame->payload);
    case FRAME_ACCEPTED:
        connection_accepted(client);
        return DECODED;
    default:
        return DECODED;
    }
}

/* A frame that cannot be used costs only the connection: a resume brings it again. */
size_t client_received(qc_client *client, struct slice bytes)
{
    client->connection.heard = true;
    client_request_turn(client);
    struct reader in = reader_of(bytes);
    while (client->connection.state != CONNECTION_DOWN) {
        struct frame frame;
        enum frame_found found = frame_find((struct slice){in.at, in.left}, &frame);
        if (found == FRAME_PARTIAL)
            return bytes.size - in.left;
        enum decoded outcome =
            found == FRAME_WHOLE ? take_frame(client, &frame) : DECODED_MALFORMED;
        if (outcome == DECODED_MALFORMED)
            connection_lost(client, "its reply breaks the protocol; is this a node's client port?");
        else if (outcome == DECODED_NO_MEMORY)
            connection_lost(client, "this client is out of memory");
        get_raw(&in, frame.size);
    }
    return bytes.size;
}

void client_disconnected(qc_client *client)
{
    connection_lost(client, "the connection has closed");
}
