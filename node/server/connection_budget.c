/* The server's share of the node's memory budget: input that is not yet a whole frame or waits for
 * the log, and output that the kernel has not taken. Within the budget nobody is hurried. Past it
 * large frames take turns, and connections that hold memory without progress are closed; that loses
 * nothing, since a client resumes its session. */
#include "node/server/internal.h"

enum {
    INPUT_BYTES_MAX = 64 << 20, /* Past this and the largest frame, a sender is closed at once. */
    SMALL_SHARE = 16 << 10,     /* Never a reason to close a connection. */
    REVIEW_MS = 250,
    PROGRESS_BYTES = 16 << 10, /* From one review to the next. */
};

static bool allows(const struct server *server, enum memory_use use)
{
    return memory_budget_allows(&server->memory, use);
}

static void charge(struct connection *connection, enum memory_use use, size_t bytes)
{
    struct server *server = connection->server;
    bool is_input = use == MEMORY_SERVER_INPUT;
    struct memory_share *share = is_input ? &connection->input : &connection->output;
    memory_budget_charge(&server->memory, use, &share->bytes, bytes);
    if (bytes <= SMALL_SHARE) {
        list_remove(&share->link);
        share->reviewed_bytes = 0;
    } else if (list_empty(&share->link)) {
        list_append(is_input ? &server->input_shares : &server->output_shares, &share->link);
    }
}

static void evict(struct connection *connection, const char *why)
{
    io_log(connection->server->io, IO_WARNING, "closing a connection that %s: memory is short",
           why);
    connection_close(connection);
}

/* ---- Input ---- */

static void end_large_frame(struct connection *connection)
{
    struct server *server = connection->server;
    if (server->large_frame_owner != connection)
        return;
    server->large_frame_owner = NULL;
    connections_resume(&server->large_frame_waiters);
}

void budget_hold_input(struct connection *connection, size_t bytes, bool large)
{
    struct server *server = connection->server;
    if (bytes < connection->input.bytes)
        end_large_frame(connection);
    charge(connection, MEMORY_SERVER_INPUT, bytes);
    if (bytes <= SMALL_SHARE || allows(server, MEMORY_SERVER_INPUT))
        return;
    budget_review_soon(server);
    if (large && !server->large_frame_owner)
        server->large_frame_owner = connection;
    if (server->large_frame_owner == connection)
        return;
    if (server->memory.used[MEMORY_SERVER_INPUT] >
        LIMIT_FRAME + memory_budget_scale(&server->memory, INPUT_BYTES_MAX))
        evict(connection, "sends faster than the log takes");
    else if (large)
        connection_wait(connection, &server->large_frame_waiters);
}

/* ---- Output ---- */

bool budget_allows_output(struct server *server)
{
    if (allows(server, MEMORY_SERVER_OUTPUT))
        return true;
    server->output_was_refused = true;
    budget_review_soon(server);
    return false;
}

static void resume_output(struct server *server)
{
    if (!budget_allows_output(server) || !server->output_was_refused)
        return;
    server->output_was_refused = false;
    outboxes_retry(server);
    server_wake(server);
}

void budget_note_output(struct connection *connection)
{
    charge(connection, MEMORY_SERVER_OUTPUT,
           io_unsent(connection->stream) +
               (connection->upstream ? io_unsent(connection->upstream) : 0));
    resume_output(connection->server);
}

void budget_forget(struct connection *connection)
{
    end_large_frame(connection);
    charge(connection, MEMORY_SERVER_INPUT, 0);
    charge(connection, MEMORY_SERVER_OUTPUT, 0);
    resume_output(connection->server);
}

/* ---- The periodic review, while memory is short or a connection waits ---- */

static bool stands_still(struct memory_share *share)
{
    size_t before = share->reviewed_bytes, now = share->bytes;
    share->reviewed_bytes = now;
    return before != 0 && (now > before ? now - before : before - now) < PROGRESS_BYTES;
}

static void review_input(struct server *server)
{
    LIST_EACH(link, &server->input_shares)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, input.link);
        if (!list_empty(&connection->waiting_link))
            connection->input.reviewed_bytes = 0;
        else if (!allows(server, MEMORY_SERVER_INPUT) && stands_still(&connection->input))
            evict(connection, "does not finish its frame");
    }
    if (allows(server, MEMORY_SERVER_INPUT))
        connections_resume(&server->large_frame_waiters);
}

static void review_output(struct server *server)
{
    LIST_EACH(link, &server->output_shares)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, output.link);
        budget_note_output(connection);
        if (!allows(server, MEMORY_SERVER_OUTPUT) && stands_still(&connection->output))
            evict(connection, "does not read");
    }
    resume_output(server);
}

/* A waiting client's PINGs are not read, and silence would make it leave a leader that is busy. */
static bool send_pongs(struct list *waiting)
{
    LIST_EACH(link, waiting)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, waiting_link);
        if (connection->state == CONNECTION_SERVED)
            connection_pong(connection);
    }
    return !list_empty(waiting);
}

static void review(void *context)
{
    struct server *server = context;
    server->review_is_due = false;
    review_input(server);
    review_output(server);
    bool again = !allows(server, MEMORY_SERVER_INPUT);
    again |= send_pongs(&server->waiting_starved);
    again |= send_pongs(&server->waiting_progressed);
    again |= send_pongs(&server->large_frame_waiters);
    if (again)
        budget_review_soon(server);
}

void budget_review_soon(struct server *server)
{
    if (!server->review_is_due)
        io_timer_set(server->review_timer, io_monotonic_ms(server->io) + REVIEW_MS);
    server->review_is_due = true;
}

void budget_start(struct server *server)
{
    list_init(&server->input_shares);
    list_init(&server->output_shares);
    list_init(&server->large_frame_waiters);
    server->review_timer = io_timer_new(server->io, review, server);
}
