/* A client's end: in good order, or at once. */
#include "client/session/consumer.h"
#include "client/session/transaction.h"

#include <stdlib.h>

/* The cluster forgets an empty session by itself, so its end is not worth a long wait. */
enum { FAREWELL_MS = 1000 };

void client_close_as_lost(qc_client *client)
{
    client->closing.as_lost = true;
}

qc_status qc_close_async(qc_client *client, qc_done *done, void *context)
{
    if (client == NULL)
        return QC_NO_MEMORY;
    if (client->lifetime != CLIENT_OPEN)
        return client_fail(client, QC_INVALID, "the client is closed already; call qc_free");
    client->lifetime = CLIENT_CLOSE_ASKED;
    client->closing = (struct closing){client->closing.as_lost, done, context,
                                       time_after(client_now(client), client->timeout_ms)};
    client_request_turn(client);
    return QC_OK;
}

static void finish(qc_client *client)
{
    bool was_asked = client->lifetime != CLIENT_OPEN;
    if (client->lifetime < CLIENT_LEAVING && qc_in_flight(client) > 0 &&
        client->unreported_failure.status == QC_OK)
        client_explain_timeout(client, client->outbox.head < client->outbox.numbered,
                               &client->unreported_failure);
    client->lifetime = CLIENT_CLOSED;
    qc_result result;
    result_init(&result);
    failure_set(&result.failure, QC_NOT_DONE,
                "the client was closed before it reached the cluster; nothing changed");
    consumers_end(client, &result.failure);
    session_forget(client, "the client was closed");
    outbox_fail_unsent(client, &result);
    queries_fail(client, NULL);
    connection_drop(client);
    result.failure = client->unreported_failure;
    if (was_asked)
        client_complete(client, client->closing.done, client->closing.context, &result);
}

static void say_goodbye(qc_client *client, uint64_t now_ms)
{
    struct order bye = {.type = FRAME_BYE, .done = client_ignore, .no_deadline = true};
    client->lifetime = CLIENT_LEAVING;
    client->closing.deadline_ms = lesser(client->closing.deadline_ms, now_ms + FAREWELL_MS);
    if (client->connection.attachment == ATTACHED && outbox_empty(&client->outbox))
        outbox_end(client, outbox_begin(&client->outbox), &bye);
}

/* BYE waits for all answers, since a session that has ended cannot repeat one that was lost. */
void closing_advance(qc_client *client, uint64_t now_ms)
{
    if (client->lifetime == CLIENT_CLOSE_ASKED) {
        client->lifetime = CLIENT_DRAINING;
        if (!client->closing.as_lost)
            tx_abandon_all(client);
        consumers_cancel(client);
    }
    bool must_attach = client->session.id != 0 &&
                       (client->session.has_queues || client->closing.as_lost) &&
                       client->connection.attachment != ATTACHED;
    if (client->lifetime == CLIENT_DRAINING && qc_in_flight(client) == 0 && !must_attach)
        say_goodbye(client, now_ms);
    bool has_left = client->lifetime == CLIENT_LEAVING &&
                    (qc_in_flight(client) == 0 || client->connection.attachment != ATTACHED);
    if (client->lifetime != CLIENT_CLOSED && (has_left || now_ms >= client->closing.deadline_ms))
        finish(client);
}

void qc_free(qc_client *client)
{
    if (client == NULL)
        return;
    /* A client that is being freed must not ask its transport for another turn. */
    client->turn_requested = true;
    if (client->lifetime != CLIENT_CLOSED)
        finish(client);
    tx_free_all(client);
    consumers_free(client);
    if (client->login.data)
        explicit_bzero(client->login.data, client->login.size);
    buffer_release(&client->login);
    explicit_bzero(&client->keys, sizeof client->keys);
    buffer_release(&client->outbox.records);
    buffer_release(&client->last_sent);
    message_pool_release(&client->delivered);
    result_clear(&client->last);
    free(client->connection.servers.text);
    if (client->transport.release)
        client->transport.release(client->context);
    free(client);
}
