/* Passes a client's connection through to the leader. Each side is read only while the other takes
 * what it is sent. */
#include "node/server/internal.h"

static size_t on_leader_sent(void *context, struct slice bytes)
{
    struct connection *connection = context;
    if (connection->state != CONNECTION_RELAYED)
        return bytes.size;
    connection_send(connection, bytes);
    if (io_unsent(connection->stream) > 0)
        io_pause(connection->upstream, true);
    return bytes.size;
}

static void on_leader_drained(void *context)
{
    struct connection *connection = context;
    budget_note_output(connection);
    if (connection->state == CONNECTION_RELAYED)
        io_pause(connection->stream, false);
}

static void on_leader_closed(void *context)
{
    connection_close(context);
}

static const struct io_handler handler = {on_leader_sent, on_leader_drained, on_leader_closed};

static void send_upstream(struct connection *connection, struct slice bytes)
{
    io_send(connection->upstream, &bytes, 1);
    budget_note_output(connection);
}

void relay_start(struct connection *connection)
{
    struct server *server = connection->server;
    io_reached(server->io, "connection relayed");
    connection->state = CONNECTION_RELAYED;
    io_timer_set(connection->deadline, IO_NEVER);
    connection->upstream = io_connect(server->io, server->leader.address, &handler, connection);
    server->frame.size = 0;
    hello_put(&server->frame, &(struct hello){.version = PROTOCOL_VERSION,
                                              .relayed = true,
                                              .login_required = !connection->may_be_anonymous});
    send_upstream(connection, buffer_slice(&server->frame));
}

void relay_forward(struct connection *connection, struct slice frames)
{
    if (frames.size == 0)
        return;
    send_upstream(connection, frames);
    if (io_unsent(connection->upstream) > 0)
        io_pause(connection->stream, true);
}

void relay_client_closed(struct connection *connection)
{
    static const uint8_t gone[] = {1, 0, 0, 0, FRAME_GONE};
    send_upstream(connection, (struct slice){gone, sizeof gone});
    /* The leader closes when it has read that. Until then its frames are read and dropped. */
    io_pause(connection->upstream, false);
    connection_finish(connection);
}
