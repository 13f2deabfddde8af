/* A connection's bytes, timers and turn, and the list of all connections. */
#include "node/gateway/internal.h"

#include "client/net/transport.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FRAME_TIMEOUT_MS = 60000,
    OPERATIONS_MAX = 4096,
    SLOWEST_POLL_MS = 128,
    HELD_UP_MS = 50, /* Shorter waits for the cluster are ordinary. */
    IDLE_MS = 1000,
    KEPT_OUTPUT_BYTES = 4 * GATEWAY_OUTPUT_BATCH,
    STOP_WITHIN_MS = 5000,
};

static const char stopping[] = "this node is stopping: connect to another";

void gateway_wake(struct gateway_connection *connection)
{
    if (!connection->turn_due)
        io_timer_set(connection->turn, IO_SOON);
    connection->turn_due = true;
}

bool gateway_is_backed_up(const struct gateway_connection *connection)
{
    return io_unsent(connection->stream) > 0;
}

bool gateway_is_open(const struct gateway_connection *connection)
{
    return connection->phase == GATEWAY_OPEN;
}

uint64_t gateway_now_ms(const struct gateway_connection *connection)
{
    return io_monotonic_ms(connection->core->io);
}

uint64_t gateway_wall_ms(const struct gateway_connection *connection)
{
    return replica_wall_ms(server_replica(connection->core->server));
}

void gateway_set_alarm(struct gateway_connection *connection, uint64_t at_ms)
{
    connection->alarm_ms = lesser(connection->alarm_ms, at_ms);
    gateway_wake(connection);
}

/* ---- Reading ---- */

static void set_paused(struct gateway_connection *connection, bool paused)
{
    if (connection->paused == paused)
        return;
    connection->paused = paused;
    connection->heard_ms = gateway_now_ms(connection);
    io_pause(connection->stream, paused);
}

/* A client that does not read is still read from, until its answers pile up: many clients send all
 * that they have before they look at what came. */
static bool may_read(const struct gateway_connection *connection)
{
    return connection->phase != GATEWAY_LOGGING_IN && !connection->stays &&
           connection->operation_count < OPERATIONS_MAX && memory_allows_reading(connection) &&
           io_unsent(connection->stream) < 2 * (size_t)LIMIT_BODY;
}

static size_t received(void *context, struct slice bytes)
{
    struct gateway_connection *connection = context;
    struct reader in = reader_of(bytes);
    connection->heard_ms = gateway_now_ms(connection);
    connection->mid_frame = false;
    gateway_wake(connection);
    consumers_revive(connection);
    while (connection->phase < GATEWAY_FINISHING && in.left > 0 && !connection->mid_frame &&
           may_read(connection)) {
        size_t used =
            connection->protocol->received(connection->self, (struct slice){in.at, in.left});
        get_raw(&in, used);
        connection->mid_frame = used == 0;
        if (connection->mid_frame)
            memory_note_unfinished_frame(connection, in.left);
        else
            memory_end_frame(connection);
    }
    if (gateway_is_ending(connection))
        return bytes.size;
    set_paused(connection, !may_read(connection));
    return bytes.size - in.left;
}

static void drained(void *context)
{
    consumers_revive(context);
    gateway_wake(context);
}

static void closed(void *context)
{
    struct gateway_connection *connection = context;
    connection->hung_up = true;
    gateway_close(connection, GATEWAY_CLIENT_LOST);
}

static bool must_log_in_soon(const struct gateway_connection *connection)
{
    return connection->phase == GATEWAY_GREETING && connection->silence_limit_ms == 0;
}

/* When the client will have been silent for too long. */
static uint64_t silence_deadline(const struct gateway_connection *connection)
{
    if (connection->paused || connection->phase >= GATEWAY_FINISHING)
        return IO_NEVER;
    if (must_log_in_soon(connection))
        return connection->input_deadline_ms;
    uint64_t limit_ms = connection->silence_limit_ms ? connection->silence_limit_ms : IO_NEVER;
    if (connection->mid_frame)
        limit_ms = lesser(limit_ms, FRAME_TIMEOUT_MS);
    return lesser(limit_ms == IO_NEVER ? IO_NEVER : connection->heard_ms + limit_ms,
                  connection->may_receive_large_frame ? connection->input_deadline_ms : IO_NEVER);
}

static void check_silence(struct gateway_connection *connection, uint64_t now_ms)
{
    if (now_ms < silence_deadline(connection))
        return;
    if (must_log_in_soon(connection))
        closing_begin(connection, GATEWAY_CLIENT_LOST, GATEWAY_NO_LOGIN,
                      "no login came within 30 seconds");
    else if (connection->mid_frame)
        closing_begin(connection, GATEWAY_CLIENT_LOST, GATEWAY_UNFINISHED_FRAME,
                      "the rest of a frame did not come in time");
    else
        closing_begin(connection, GATEWAY_CLIENT_LOST, GATEWAY_NO_HEARTBEAT,
                      "the promised heart-beats stopped");
}

/* ---- Writing ---- */

static void flush(struct gateway_connection *connection)
{
    struct slice bytes = buffer_slice(connection->output);
    if (bytes.size == 0)
        return;
    io_send(connection->stream, &bytes, 1);
    connection->sent_offset += bytes.size;
    connection->spoke_ms = gateway_now_ms(connection);
    connection->poll_ms = 1;
    connection->output->size = 0;
    if (connection->output->capacity > KEPT_OUTPUT_BYTES)
        buffer_release(connection->output);
    if (bytes.size >= GATEWAY_OUTPUT_BATCH && io_unsent(connection->stream) == 0)
        gateway_wake(connection);
}

uint64_t gateway_acknowledged(struct gateway_connection *connection)
{
    if (connection->acknowledged_offset == connection->sent_offset)
        return connection->acknowledged_offset;
    uint64_t offset = io_acknowledged(connection->stream);
    INVARIANT(offset <= connection->sent_offset);
    if (offset > connection->acknowledged_offset) {
        connection->acknowledged_offset = offset;
        connection->acknowledged_ms = gateway_now_ms(connection);
        connection->poll_ms = 1;
        /* A client that reads is alive, though with auto_ack it may never say so. */
        consumers_revive(connection);
    }
    return connection->acknowledged_offset;
}

static uint64_t heartbeat_time(const struct gateway_connection *connection)
{
    bool beats = connection->beat_every_ms > 0 && !connection->abort_text && !connection->hung_up &&
                 connection->phase < GATEWAY_LINGERING && io_unsent(connection->stream) == 0;
    return beats ? connection->spoke_ms + connection->beat_every_ms : IO_NEVER;
}

void gateway_set_heartbeats(struct gateway_connection *connection, uint64_t send_every_ms,
                            uint64_t silence_limit_ms)
{
    connection->beat_every_ms = send_every_ms;
    connection->silence_limit_ms = silence_limit_ms;
    gateway_wake(connection);
}

/* ---- The turn ---- */

static void connection_free(struct gateway_connection *connection)
{
    struct gateway_core *core = connection->core;
    connection->phase = GATEWAY_LINGERING;
    connection->has_logout = false;
    transactions_discard(connection);
    qc_free(connection->client);
    operations_free(connection);
    consumers_forget(connection);
    memory_forget(connection);
    buffer_release(connection->output);
    buffer_release(&connection->logout_token);
    connection->protocol->release(connection->self);
    io_close(connection->stream);
    io_timer_free(connection->turn);
    list_remove(&connection->link);
    list_remove(&connection->watcher_link);
    free(connection);
    if (core->stop_ms != IO_NEVER && list_empty(&core->connections))
        io_timer_set(core->stop_timer, IO_SOON);
}

/* The output buffer that a burst needed is given back after a quiet second. */
static uint64_t idle_time(const struct gateway_connection *connection)
{
    return connection->output->capacity > 0 ? connection->spoke_ms + IDLE_MS : IO_NEVER;
}

static uint64_t poll_time(struct gateway_connection *connection, uint64_t now_ms)
{
    if (!connection->must_poll)
        return IO_NEVER;
    uint64_t wait_ms = connection->poll_ms;
    connection->poll_ms = lesser(2 * wait_ms, SLOWEST_POLL_MS);
    return now_ms + wait_ms;
}

static void ring_alarm(struct gateway_connection *connection, uint64_t now_ms)
{
    if (now_ms < connection->alarm_ms)
        return;
    connection->alarm_ms = IO_NEVER;
    if (gateway_is_open(connection))
        connection->protocol->alarm(connection->self);
}

/* Commands run in order, so a settlement or a close can wait here for the answers to earlier ones.
 */
static bool is_held_up(const struct gateway_connection *connection)
{
    if (list_empty(&connection->consumers) || connection->phase > GATEWAY_FINISHING)
        return false;
    return connection->phase == GATEWAY_FINISHING || operations_are_waiting(connection) ||
           (connection->operation_count > 0 && !list_empty(&connection->closing_consumers)) ||
           (connection->paused && !gateway_is_backed_up(connection));
}

/* Such a wait is the cluster's doing, and must not count towards max-hold. */
static void report_held_up(struct gateway_connection *connection, uint64_t now_ms)
{
    if (!is_held_up(connection)) {
        connection->held_up_report_ms = IO_NEVER;
        return;
    }
    bool is_due = now_ms >= connection->held_up_report_ms;
    if (is_due)
        client_report_held_up(connection->client);
    if (is_due || connection->held_up_report_ms == IO_NEVER)
        connection->held_up_report_ms = now_ms + HELD_UP_MS;
}

static void take_turn(void *context)
{
    struct gateway_connection *connection = context;
    uint64_t now_ms = gateway_now_ms(connection);
    check_silence(connection, now_ms);
    connection->turn_due = connection->must_poll = false;
    ring_alarm(connection, now_ms);
    operations_advance(connection);
    queues_announce(connection->core);
    deliveries_write(connection);
    flush(connection);
    deliveries_auto_ack(connection);
    consumers_close_deferred(connection);
    closing_continue(connection);
    if (connection->output->size == 0 && now_ms >= heartbeat_time(connection))
        connection->protocol->write_heartbeat(connection->self);
    flush(connection);
    memory_review(connection);

    uint64_t due_ms =
        connection->phase == GATEWAY_LINGERING ? closing_linger(connection) : IO_NEVER;
    if (now_ms >= due_ms) {
        connection_free(connection);
        return;
    }
    if (now_ms >= idle_time(connection))
        buffer_release(connection->output);
    if (gateway_is_ending(connection) || may_read(connection))
        set_paused(connection, false);
    due_ms = lesser(due_ms, lesser(silence_deadline(connection), heartbeat_time(connection)));
    report_held_up(connection, now_ms);
    due_ms = lesser(due_ms, lesser(connection->alarm_ms, connection->held_up_report_ms));
    if (!connection->turn_due)
        io_timer_set(connection->turn,
                     lesser(due_ms, lesser(idle_time(connection), poll_time(connection, now_ms))));
}

/* ---- All connections ---- */

struct gateway_connection *gateway_accept(struct gateway_core *core, struct io_stream *stream,
                                          const struct gateway_protocol *protocol, void *self,
                                          struct buffer *output)
{
    static const struct io_handler handler = {received, drained, closed};
    struct gateway_connection *connection = must_alloc(sizeof *connection);
    *connection = (struct gateway_connection){
        .core = core,
        .protocol = protocol,
        .self = self,
        .stream = stream,
        .output = output,
        .turn = io_timer_new(core->io, take_turn, connection),
        .poll_ms = 1,
        .input_deadline_ms = io_monotonic_ms(core->io) + GATEWAY_LOGIN_TIMEOUT_MS,
        .alarm_ms = IO_NEVER,
        .held_up_report_ms = IO_NEVER,
    };
    struct list *lists[] = {&connection->link,
                            &connection->sessions,
                            &connection->busy_sessions,
                            &connection->transactions,
                            &connection->consumers,
                            &connection->writable_consumers,
                            &connection->stalled_consumers,
                            &connection->closing_consumers,
                            &connection->auto_acks,
                            &connection->large_frame_link,
                            &connection->watcher_link};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    uint64_t id;
    io_random(core->io, &id, sizeof id);
    snprintf(connection->id, sizeof connection->id, "%016" PRIx64, id);
    snprintf(connection->temporary_prefix, sizeof connection->temporary_prefix,
             "temp.%s.%016" PRIx64, protocol->short_name, id);
    list_append(&core->connections, &connection->link);
    gateway_wake(connection);
    io_set_handler(stream, &handler, connection);
    if (core->stop_ms != IO_NEVER)
        closing_begin(connection, GATEWAY_SERVER_CLOSED, GATEWAY_UNAVAILABLE, stopping);
    return connection;
}

const char *gateway_connection_id(const struct gateway_connection *connection)
{
    return connection->id;
}

const char *gateway_temporary_prefix(const struct gateway_connection *connection)
{
    return connection->temporary_prefix;
}

static void report_stopped(void *context)
{
    struct gateway_core *core = context;
    void (*stopped)(void *context) = core->stopped;
    core->stopped = NULL;
    if (stopped)
        stopped(core->stopped_context);
}

struct gateway_core *gateway_open(struct io *io, struct server *server,
                                  struct embedded_servers servers)
{
    struct gateway_core *core = must_alloc(sizeof *core);
    *core = (struct gateway_core){
        .io = io,
        .server = server,
        .servers = servers,
        .stop_timer = io_timer_new(io, report_stopped, core),
        .stop_ms = IO_NEVER,
    };
    core->servers.gateway = true;
    list_init(&core->connections);
    list_init(&core->large_frame_waiters);
    queues_open(core);
    return core;
}

void gateway_stop(struct gateway_core *core, void (*stopped)(void *context), void *context)
{
    INVARIANT(core->stop_ms == IO_NEVER);
    core->stop_ms = io_monotonic_ms(core->io);
    core->stopped = stopped;
    core->stopped_context = context;
    io_timer_set(core->stop_timer,
                 list_empty(&core->connections) ? IO_SOON : core->stop_ms + STOP_WITHIN_MS);
    LIST_EACH(link, &core->connections)
    {
        closing_begin(CONTAINER_OF(link, struct gateway_connection, link), GATEWAY_SERVER_CLOSED,
                      GATEWAY_UNAVAILABLE, stopping);
    }
}

void gateway_free(struct gateway_core *core)
{
    if (!core)
        return;
    LIST_EACH(link, &core->connections)
    {
        connection_free(CONTAINER_OF(link, struct gateway_connection, link));
    }
    queues_close(core);
    io_timer_free(core->stop_timer);
    free(core);
}
