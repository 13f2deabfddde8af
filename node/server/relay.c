/* Passes a client's connection through to the leader. Each side is read only while the other takes
 * what it is sent. */
#include "node/server/internal.h"

static void send_upstream(struct connection *connection, struct slice bytes)
{
    io_send(connection->upstream, &bytes, 1);
    budget_note_output(connection);
}

/* The administrator's proof holds only for this node's challenge, so this node answers the leader's
 * with its own copy of the secret. Returns false while the leader's first frame is incomplete. */
static bool log_in_upstream(struct connection *connection, struct slice bytes)
{
    struct server *server = connection->server;
    struct frame frame;
    struct welcome welcome;
    enum frame_found found = frame_find(bytes, &frame);
    if (found == FRAME_WHOLE && frame.type == FRAME_WELCOME &&
        welcome_decode(frame.payload, &welcome)) {
        server->frame.size = 0;
        login_keys_put_login(&server->frame, &server->keys, welcome.challenge, false);
        send_upstream(connection, buffer_slice(&server->frame));
    }
    connection->awaits_leaders_challenge = found == FRAME_PARTIAL;
    if (found != FRAME_PARTIAL)
        connection_resume(connection);
    return found != FRAME_PARTIAL;
}

static size_t on_leader_sent(void *context, struct slice bytes)
{
    struct connection *connection = context;
    if (connection->state != CONNECTION_RELAYED)
        return bytes.size;
    if (connection->awaits_leaders_challenge && !log_in_upstream(connection, bytes))
        return 0;
    connection_send(connection, bytes);
    if (io_unsent(connection->stream) > 0)
        io_pause(connection->upstream, true);
    return bytes.size;
}

static void on_leader_drained(void *context)
{
    struct connection *connection = context;
    budget_note_output(connection);
    if (connection->state == CONNECTION_RELAYED && !connection->awaits_leaders_challenge)
        io_pause(connection->stream, false);
}

static void on_leader_closed(void *context)
{
    connection_close(context);
}

static const struct io_handler handler = {on_leader_sent, on_leader_drained, on_leader_closed};

void relay_start(struct connection *connection, enum login_mode mode)
{
    struct server *server = connection->server;
    io_reached(server->io, "connection relayed");
    connection->state = CONNECTION_RELAYED;
    io_timer_set(connection->deadline, IO_NEVER);
    connection->upstream = io_connect(server->io, server->leader.address, &handler, connection);
    connection->awaits_leaders_challenge = mode == LOGIN_CHALLENGE && connection->administrator;
    if (connection->awaits_leaders_challenge)
        io_pause(connection->stream, true);
    server->frame.size = 0;
    hello_put(&server->frame,
              &(struct hello){.version = PROTOCOL_VERSION,
                              .relayed = true,
                              .login_required = !connection->may_be_anonymous,
                              .wants_challenge = connection->awaits_leaders_challenge,
                              .node_token = {server->keys.node_token, LOGIN_KEY_SIZE},
                              .source = slice_of(connection->source.text),
                              .origin = connection->origin});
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
