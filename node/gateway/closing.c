/* The end of a connection: its operations finish, its consumers return what they hold, its session
 * with the cluster ends, and the socket stays open while the client reads the last bytes. */
#include "node/gateway/internal.h"

#include "client/net/transport.h"

enum {
    /* How long the client's host may take to receive more of the auto_ack deliveries. */
    RECEIVE_WAIT_MS = 10000,
    RECEIVE_WAIT_HUNG_UP_MS = 100, /* The client may have closed only its own direction. */
    RECEIVE_WAIT_STOPPING_MS = 3000,
    /* Bytes that reach a closed socket reset the connection, and some systems then drop what the
     * client has not read. So the end waits for a moment of quiet, and for the client's own close
     * if it may have acked messages to read. */
    LINGER_QUIET_MS = 200,
    LINGER_MS = 10000,
    LINGER_AUTO_ACKED_MS = 600000,
};

void gateway_close(struct gateway_connection *connection, enum gateway_ending ending)
{
    gateway_wake(connection);
    list_remove(&connection->watcher_link);
    connection->stays = false;
    if (connection->phase >= GATEWAY_FINISHING) {
        if (ending == GATEWAY_SERVER_CLOSED && connection->ending == GATEWAY_CLIENT_CLOSED)
            connection->ending = ending;
        return;
    }
    connection->phase = GATEWAY_FINISHING;
    connection->ending = ending;
    connection->closing_ms = gateway_now_ms(connection);
    memory_end_frame(connection);
    consumers_stop(connection);
}

void gateway_abort(struct gateway_connection *connection, enum gateway_ending ending)
{
    if (!connection->abort_text)
        connection->abort_text = "the connection was closed first";
    gateway_close(connection, ending);
}

void gateway_logout(struct gateway_connection *connection, struct slice token)
{
    INVARIANT(connection->phase < GATEWAY_FINISHING);
    connection->has_logout = true;
    put_raw(&connection->logout_token, token.data, token.size);
    gateway_close(connection, GATEWAY_CLIENT_CLOSED);
}

void gateway_logout_and_stay(struct gateway_connection *connection, struct slice token)
{
    gateway_logout(connection, token);
    connection->stays = true;
}

void closing_begin(struct gateway_connection *connection, enum gateway_ending ending,
                   enum gateway_fault fault, const char *text)
{
    gateway_wake(connection);
    connection->stays = false;
    if (connection->phase >= GATEWAY_FINISHING)
        return;
    connection->fault = fault;
    connection->fault_text = text;
    gateway_close(connection, ending);
}

bool gateway_is_aborted(const struct gateway_connection *connection)
{
    return connection->abort_text != NULL;
}

void closing_dismissed(struct gateway_connection *connection, const char *text)
{
    connection->abort_text = text;
    closing_begin(connection, GATEWAY_SERVER_CLOSED, GATEWAY_UNAVAILABLE, text);
}

void closing_kicked(void *context, const qc_result *result)
{
    (void)result;
    closing_dismissed(context, KICKED_TEXT);
}

bool closing_may_wait(const struct gateway_connection *connection, uint64_t since_ms)
{
    uint64_t now_ms = gateway_now_ms(connection), stop_ms = connection->core->stop_ms;
    if (connection->evicted ||
        (stop_ms != IO_NEVER && now_ms >= stop_ms + RECEIVE_WAIT_STOPPING_MS))
        return false;
    return now_ms < greater(since_ms, connection->acknowledged_ms) +
                        (connection->hung_up ? RECEIVE_WAIT_HUNG_UP_MS : RECEIVE_WAIT_MS);
}

static void begin_to_linger(struct gateway_connection *connection, const qc_result *result)
{
    if (connection->has_logout)
        connection->protocol->completed(connection->self, buffer_slice(&connection->logout_token),
                                        &(struct gateway_result){
                                            .status = result ? qc_result_status(result) : QC_OK,
                                            .text = result ? qc_result_text(result) : "",
                                        });
    connection->phase = connection->stays ? GATEWAY_RESTARTING : GATEWAY_LINGERING;
    connection->linger_deadline_ms =
        gateway_now_ms(connection) +
        (connection->has_auto_acked ? LINGER_AUTO_ACKED_MS : LINGER_MS);
}

static void left(void *context, const qc_result *result)
{
    begin_to_linger(context, result);
    gateway_wake(context);
}

static void leave(struct gateway_connection *connection)
{
    if (!connection->client) {
        begin_to_linger(connection, NULL);
        return;
    }
    if (connection->ending == GATEWAY_CLIENT_LOST)
        client_close_as_lost(connection->client);
    INVARIANT(qc_close_async(connection->client, left, connection) == QC_OK);
    connection->phase = GATEWAY_LEAVING;
}

static void await_another_login(struct gateway_connection *connection)
{
    qc_free(connection->client);
    consumers_forget(connection);
    connection->client = NULL;
    connection->logout_token.size = 0;
    connection->has_logout = connection->stays = false;
    connection->input_deadline_ms = gateway_now_ms(connection) + GATEWAY_LOGIN_TIMEOUT_MS;
    connection->phase = GATEWAY_GREETING;
}

void closing_continue(struct gateway_connection *connection)
{
    if (connection->phase == GATEWAY_RESTARTING && connection->stays)
        await_another_login(connection);
    else if (connection->phase == GATEWAY_RESTARTING)
        connection->phase = GATEWAY_LINGERING;
    if (connection->phase == GATEWAY_FINISHING && connection->operation_count == 0) {
        if (connection->fault_text) {
            connection->protocol->write_fatal(connection->self, connection->fault,
                                              connection->fault_text);
            connection->beat_every_ms = 0;
        }
        transactions_discard(connection);
        connection->phase = GATEWAY_RETURNING;
    }
    if (connection->phase != GATEWAY_RETURNING)
        return;
    bool awaits_host =
        !list_empty(&connection->auto_acks) && closing_may_wait(connection, connection->closing_ms);
    if (!awaits_host && consumers_return(connection))
        leave(connection);
    else
        connection->must_poll = true;
}

uint64_t closing_linger(struct gateway_connection *connection)
{
    size_t unsent = io_unsent(connection->stream);
    bool must_drop = connection->evicted && unsent > 2 * (size_t)GATEWAY_OUTPUT_BATCH;
    if (!connection->output_ended && (unsent == 0 || must_drop)) {
        io_end_output(connection->stream);
        connection->output_ended = true;
    }
    /* No event says that the bytes of a client that has hung up were given up. */
    connection->must_poll |= !connection->output_ended && connection->hung_up;
    if (!connection->output_ended)
        return connection->linger_deadline_ms;
    if (connection->hung_up)
        return 0;
    if (connection->has_auto_acked)
        return connection->linger_deadline_ms;
    return lesser(connection->heard_ms + LINGER_QUIET_MS, connection->linger_deadline_ms);
}
