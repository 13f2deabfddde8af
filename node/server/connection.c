/* A client's connection, from its first byte to its last. */
#include "node/server/internal.h"
#include "wire/base/invariant.h"

#include <stdarg.h>
#include <stdlib.h>

/* Closing a socket with unread input resets it, which can overtake the last frame sent. */
enum { LOGIN_WITHIN_MS = 30000, LINGER_MS = 250 };

static void leave_lists(struct connection *connection)
{
    list_remove(&connection->attaching_link);
    list_remove(&connection->waiting_link);
    list_remove(&connection->admin_link);
    password_check_cancel(connection);
}

void connection_close(struct connection *connection)
{
    struct server *server = connection->server;
    if (connection->state == CONNECTION_CLOSED)
        return;
    connection->state = CONNECTION_CLOSED;
    leading_depart(connection);
    queries_forget(connection);
    leave_lists(connection);
    list_remove(&connection->outbox_link);
    budget_forget(connection);
    if (connection->stream)
        io_close(connection->stream);
    if (connection->upstream)
        io_close(connection->upstream);
    io_timer_set(connection->deadline, IO_NEVER);
    INVARIANT(server->connection_count > 0);
    server->connection_count--;
    list_append(&server->closed, &connection->link);
    server_wake(server);
}

void connections_free_closed(struct server *server)
{
    LIST_EACH(link, &server->closed)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, link);
        io_timer_free(connection->deadline);
        buffer_release(&connection->admin);
        buffer_release(&connection->outbox);
        free(connection->user);
        free(connection);
    }
    list_init(&server->closed);
}

void connection_finish(struct connection *connection)
{
    if (connection->state >= CONNECTION_CLOSING)
        return;
    connection->state = CONNECTION_CLOSING;
    leave_lists(connection);
    io_timer_set(connection->deadline, io_monotonic_ms(connection->server->io) + LINGER_MS);
}

void connection_send(struct connection *connection, struct slice bytes)
{
    io_send(connection->stream, &bytes, 1);
    budget_note_output(connection);
}

void connection_pong(struct connection *connection)
{
    static const uint8_t pong[] = {1, 0, 0, 0, FRAME_PONG};
    connection->pong_ms = io_monotonic_ms(connection->server->io);
    /* Any bytes are a sign of life, so a client that has unread bytes needs no PONG. */
    if (io_unsent(connection->stream) == 0)
        connection_send(connection, (struct slice){pong, sizeof pong});
}

void connection_refuse(struct connection *connection, enum refusal refusal, const char *format, ...)
{
    struct problem problem;
    va_list arguments;
    va_start(arguments, format);
    problem_set_list(&problem, format, arguments);
    va_end(arguments);
    io_log(connection->server->io, IO_DEBUG, "closing a connection: %s", problem.text);

    struct buffer *out = &connection->server->frame;
    out->size = 0;
    error_put(out, refusal, problem.text);
    connection_send(connection, buffer_slice(out));
    connection->client_gone = true;
    connection_finish(connection);
}

/* ---- Back-pressure ---- */

void connection_wait(struct connection *connection, struct list *list)
{
    io_pause(connection->stream, true);
    list_append(list, &connection->waiting_link);
    budget_review_soon(connection->server);
}

void connection_resume(struct connection *connection)
{
    list_remove(&connection->waiting_link);
    /* Only the end of a pause offers the unconsumed bytes again. */
    io_pause(connection->stream, true);
    io_pause(connection->stream, false);
}

void connections_resume(struct list *list)
{
    LIST_EACH(link, list)
    {
        connection_resume(CONTAINER_OF(link, struct connection, waiting_link));
    }
}

/* ---- The stream's events ---- */

static void hand_to_replica(struct connection *connection)
{
    struct io_stream *stream = connection->stream;
    connection->stream = NULL;
    connection_close(connection);
    replica_accept(connection->server->replica, stream);
}

static size_t read_magic(struct connection *connection, struct slice bytes)
{
    if (bytes.size < PROTOCOL_MAGIC_SIZE)
        return 0;
    struct slice magic = {bytes.data, PROTOCOL_MAGIC_SIZE};
    if (slice_is(magic, REPLICA_MAGIC)) {
        hand_to_replica(connection);
        return 0;
    }
    if (!slice_is(magic, PROTOCOL_MAGIC)) {
        connection_refuse(connection, REFUSAL_PROTOCOL,
                          "this port speaks RaftQ's own protocol; use qctl or libqclient, or the "
                          "port of a gateway");
        return bytes.size;
    }
    connection->state = CONNECTION_CLIENT;
    struct slice rest = {bytes.data + magic.size, bytes.size - magic.size};
    return magic.size + input_received(connection, rest);
}

static size_t on_received(void *context, struct slice bytes)
{
    struct connection *connection = context;
    if (connection->state == CONNECTION_NEW)
        return read_magic(connection, bytes);
    return input_received(connection, bytes);
}

static void on_drained(void *context)
{
    struct connection *connection = context;
    budget_note_output(connection);
    if (connection->upstream)
        io_pause(connection->upstream, false);
    else
        outbox_drained(connection);
}

static void on_closed(void *context)
{
    struct connection *connection = context;
    connection->client_gone |= !connection->from_relay;
    /* A GONE may be among the unread frames. If so, the client's death costs no attempt. */
    if (connection->from_relay && !list_empty(&connection->waiting_link))
        io_reached(connection->server->io, "relay closed while its frames waited");
    if (connection->state == CONNECTION_RELAYED)
        relay_client_closed(connection);
    else
        connection_close(connection);
}

static void on_deadline(void *context)
{
    connection_close(context);
}

static const struct io_handler handler = {on_received, on_drained, on_closed};

void server_accept(struct server *server, struct io_stream *stream)
{
    struct connection *connection = must_alloc(sizeof *connection);
    struct list *links[] = {&connection->link,         &connection->attaching_link,
                            &connection->waiting_link, &connection->admin_link,
                            &connection->outbox_link,  &connection->input.link,
                            &connection->output.link};
    for (size_t i = 0; i < COUNT_OF(links); i++)
        list_init(links[i]);
    connection->server = server;
    connection->stream = stream;
    connection->deadline = io_timer_new(server->io, on_deadline, connection);
    io_timer_set(connection->deadline, io_monotonic_ms(server->io) + LOGIN_WITHIN_MS);
    list_append(&server->connections, &connection->link);
    server->connection_count++;
    io_set_handler(stream, &handler, connection);
}
