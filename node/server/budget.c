/* The memory that all connections together may hold: input that is not yet a whole frame or waits
 * for the log, and output that the kernel has not taken. Within the budget nobody is hurried. Past
 * it large frames take turns, and those who hold memory without moving are closed; that loses
 * nothing, since a client resumes its session. */
#include "node/server/internal.h"

enum {
    INPUT_BUDGET = 48 << 20,
    INPUT_CEILING = 96 << 20,
    OUTPUT_BUDGET = 48 << 20,
    SMALL_SHARE = 16 << 10, /* Never a reason to close a connection. */
    PATROL_MS = 250,
    PROGRESS_BYTES = 16 << 10, /* From one patrol to the next. */
};

static void charge(struct budget *budget, struct share *share, size_t bytes)
{
    budget->bytes = budget->bytes - share->bytes + bytes;
    share->bytes = bytes;
    if (bytes <= SMALL_SHARE) {
        list_remove(&share->link);
        share->patrolled_bytes = 0;
    } else if (list_empty(&share->link)) {
        list_append(&budget->shares, &share->link);
    }
}

static void evict(struct connection *connection, const char *why)
{
    io_log(connection->server->io, IO_WARNING, "closing a connection that %s: memory is short",
           why);
    connection_close(connection);
}

/* ---- Input ---- */

static void end_favour(struct connection *connection)
{
    struct server *server = connection->server;
    if (server->favoured != connection)
        return;
    server->favoured = NULL;
    connections_resume(&server->starved);
}

void budget_hold_input(struct connection *connection, size_t bytes, bool large)
{
    struct server *server = connection->server;
    if (bytes < connection->input.bytes)
        end_favour(connection);
    charge(&server->input, &connection->input, bytes);
    if (server->input.bytes <= INPUT_BUDGET || bytes <= SMALL_SHARE)
        return;
    budget_patrol_soon(server);
    if (large && !server->favoured)
        server->favoured = connection;
    if (server->favoured == connection)
        return;
    if (server->input.bytes > INPUT_CEILING)
        evict(connection, "sends faster than the log takes");
    else if (large)
        connection_wait(connection, &server->starved);
}

/* ---- Output ---- */

static size_t unsent_of(const struct connection *connection)
{
    return io_unsent(connection->stream) +
           (connection->upstream ? io_unsent(connection->upstream) : 0);
}

void budget_note_output(struct connection *connection)
{
    struct server *server = connection->server;
    bool was_allowed = budget_allows_output(server);
    charge(&server->output, &connection->output, unsent_of(connection));
    if (!budget_allows_output(server)) {
        budget_patrol_soon(server);
    } else if (!was_allowed) {
        outboxes_retry(server);
        server_wake(server);
    }
}

bool budget_allows_output(const struct server *server)
{
    return server->output.bytes <= OUTPUT_BUDGET;
}

void budget_forget(struct connection *connection)
{
    struct server *server = connection->server;
    bool was_allowed = budget_allows_output(server);
    end_favour(connection);
    charge(&server->input, &connection->input, 0);
    charge(&server->output, &connection->output, 0);
    if (!was_allowed)
        outboxes_retry(server);
}

/* ---- The patrol ---- */

static bool stands_still(struct share *share)
{
    size_t before = share->patrolled_bytes, now = share->bytes;
    share->patrolled_bytes = now;
    return before != 0 && (now > before ? now - before : before - now) < PROGRESS_BYTES;
}

static void patrol_input(struct server *server)
{
    LIST_EACH(link, &server->input.shares)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, input.link);
        if (!list_empty(&connection->waiting_link))
            connection->input.patrolled_bytes = 0;
        else if (server->input.bytes > INPUT_BUDGET && stands_still(&connection->input))
            evict(connection, "does not finish its frame");
    }
    if (server->input.bytes <= INPUT_BUDGET)
        connections_resume(&server->starved);
}

static void patrol_output(struct server *server)
{
    LIST_EACH(link, &server->output.shares)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, output.link);
        budget_note_output(connection);
        if (!budget_allows_output(server) && stands_still(&connection->output))
            evict(connection, "does not read");
    }
}

/* Their PINGs are not being read, and silence would make them leave a leader that is only busy. */
static bool reassure(struct list *waiting)
{
    LIST_EACH(link, waiting)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, waiting_link);
        if (connection->state == CONNECTION_SERVED)
            connection_pong(connection);
    }
    return !list_empty(waiting);
}

static void patrol(void *context)
{
    struct server *server = context;
    server->patrolling = false;
    patrol_input(server);
    patrol_output(server);
    bool again = server->input.bytes > INPUT_BUDGET || !budget_allows_output(server);
    again |= reassure(&server->unserved);
    again |= reassure(&server->served);
    again |= reassure(&server->starved);
    if (again)
        budget_patrol_soon(server);
}

void budget_patrol_soon(struct server *server)
{
    if (!server->patrolling)
        io_timer_set(server->patrol, io_monotonic_ms(server->io) + PATROL_MS);
    server->patrolling = true;
}

void budget_start(struct server *server)
{
    list_init(&server->input.shares);
    list_init(&server->output.shares);
    list_init(&server->starved);
    server->patrol = io_timer_new(server->io, patrol, server);
}
