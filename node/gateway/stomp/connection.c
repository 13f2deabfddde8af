/* A connection's bytes, timers and end. All writing happens in its turn, once per pass of the loop.
 */
#include "node/gateway/stomp/connection.h"

#include "node/gateway/stomp/stomp.h"
#include "node/gateway/stomp/subscription.h"
#include "wire/base/alloc.h"

#include <stdlib.h>

enum {
    GREETING_TIMEOUT_MS = 30000,
    FRAME_TIMEOUT_MS = 60000,
    GREETING_BODY_LIMIT = 1024,
    REPLY_WINDOW = 4096,
    /* Closing a socket that has unread bytes resets it, which can destroy the last frame on its
     * way. So the end waits for a moment of quiet. */
    LINGER_QUIET_MS = 200,
    LINGER_LIMIT_MS = 10000,
    IDLE_MS = 1000,
    KEPT_OUTPUT_BYTES = 4 * STOMP_OUTPUT_BATCH,
};

static uint64_t now_ms(const struct connection *connection)
{
    return io_monotonic_ms(connection->gateway->io);
}

void connection_wake(struct connection *connection)
{
    if (!connection->turn_due)
        io_timer_set(connection->turn, IO_SOON);
    connection->turn_due = true;
}

void connection_progressed(struct connection *connection)
{
    connection->progressed = true;
    connection_wake(connection);
}

bool connection_can_write(const struct connection *connection)
{
    return connection->out.bytes.size < STOMP_OUTPUT_BATCH && io_unsent(connection->stream) == 0;
}

static void set_paused(struct connection *connection, bool paused)
{
    if (connection->paused == paused)
        return;
    connection->paused = paused;
    connection->heard_ms = now_ms(connection);
    io_pause(connection->stream, paused);
}

/* A client that does not read is still read from, until its receipts pile up: many send all that
 * they have before they look at what came. */
static bool may_read(const struct connection *connection)
{
    if (!list_empty(&connection->room_link))
        return false;
    if (connection->current)
        return connection->current->requests == 0;
    return connection->reply_count < REPLY_WINDOW && room_for_requests(connection) &&
           io_unsent(connection->stream) < 2 * (size_t)LIMIT_BODY;
}

/* A frame that found the client busy is tried again only once a request has completed. */
static bool may_resume(const struct connection *connection)
{
    return may_read(connection) && (!connection->current || connection->progressed);
}

/* False when no more can be served for now. */
static bool serve_next(struct connection *connection, struct reader *in)
{
    struct stomp_frame *frame = &connection->gateway->frame;
    struct problem problem;
    size_t used;
    enum stomp_parsed parsed =
        stomp_parse(&connection->parser, (struct slice){in->at, in->left}, frame, &used, &problem);
    if (parsed == STOMP_INCOMPLETE) {
        get_raw(in, used);
        connection->mid_frame = in->left > 0;
        if (in->left > STOMP_LARGE_FRAME && !room_take(connection))
            set_paused(connection, true);
        return false;
    }
    reply_open(connection, frame);
    if (parsed == STOMP_MALFORMED)
        refuse(connection, "%s", problem.text);
    if (connection->phase < PHASE_FINISHING && serve_frame(connection, frame) == WAITING) {
        connection->progressed = false;
        set_paused(connection, connection->phase < PHASE_FINISHING);
        return false;
    }
    room_add_request(connection, used);
    connection->current = NULL;
    room_give_back(connection);
    get_raw(in, used);
    return true;
}

static size_t received(void *context, struct slice bytes)
{
    struct connection *connection = context;
    struct reader in = reader_of(bytes);
    connection->heard_ms = now_ms(connection);
    connection->mid_frame = false;
    connection_wake(connection);
    if (connection->phase == PHASE_OPEN)
        subscriptions_wake(connection);
    while (connection->phase < PHASE_FINISHING && in.left > 0) {
        if (!may_read(connection))
            set_paused(connection, true);
        if (connection->paused || !serve_next(connection, &in))
            break;
    }
    return connection->phase < PHASE_FINISHING ? bytes.size - in.left : bytes.size;
}

/* A client that reads again is alive, though with ack:auto it may never say so. */
static void drained(void *context)
{
    struct connection *connection = context;
    if (connection->phase == PHASE_OPEN)
        subscriptions_wake(connection);
    connection_wake(connection);
}

static void closed(void *context)
{
    struct connection *connection = context;
    connection->hung_up = true;
    if (connection->phase < PHASE_FINISHING) {
        /* A frame that was cut off in the middle of its steps is not confirmed. */
        if (connection->current)
            connection->current->receipt.size = 0;
        connection->current = NULL;
        connection->phase = PHASE_FINISHING;
    }
    connection_wake(connection);
}

static void flush(struct connection *connection)
{
    struct slice bytes = buffer_slice(&connection->out.bytes);
    if (bytes.size == 0)
        return;
    io_send(connection->stream, &bytes, 1);
    connection->out.bytes.size = 0;
    if (connection->out.bytes.capacity > KEPT_OUTPUT_BYTES)
        buffer_release(&connection->out.bytes);
    connection->spoke_ms = now_ms(connection);
    if (bytes.size >= STOMP_OUTPUT_BATCH && io_unsent(connection->stream) == 0)
        connection_wake(connection);
}

/* When the client will have been silent for too long. */
static uint64_t silence_deadline(const struct connection *connection)
{
    if (connection->paused || connection->current || connection->phase >= PHASE_FINISHING)
        return IO_NEVER;
    if (connection->phase == PHASE_GREETING)
        return connection->deadline_ms;
    if (connection->has_room && now_ms(connection) >= connection->deadline_ms)
        return connection->deadline_ms;
    uint64_t limit_ms = connection->silence_limit_ms ? connection->silence_limit_ms : IO_NEVER;
    if (connection->mid_frame)
        limit_ms = lesser(limit_ms, FRAME_TIMEOUT_MS);
    return limit_ms == IO_NEVER ? IO_NEVER : connection->heard_ms + limit_ms;
}

static void check_silence(struct connection *connection)
{
    if (now_ms(connection) < silence_deadline(connection))
        return;
    if (connection->phase == PHASE_GREETING)
        refuse(connection, "no CONNECT frame came within %d seconds", GREETING_TIMEOUT_MS / 1000);
    else if (connection->mid_frame)
        refuse(connection, "the rest of a frame did not come in time: end each frame with a NUL");
    else
        refuse(connection, "the promised heart-beats stopped: send them, or offer heart-beat:0,0");
}

static uint64_t next_beat(const struct connection *connection)
{
    bool beats = connection->beat_every_ms > 0 && !connection->failed && !connection->hung_up &&
                 connection->phase < PHASE_LEFT && io_unsent(connection->stream) == 0;
    return beats ? connection->spoke_ms + connection->beat_every_ms : IO_NEVER;
}

static void linger(struct connection *connection)
{
    connection->current = NULL;
    connection->phase = PHASE_LEFT;
    connection->deadline_ms = now_ms(connection) + LINGER_LIMIT_MS;
    connection_wake(connection);
}

static void session_closed(void *context, const qc_result *result)
{
    struct connection *connection = context;
    if (connection->current) {
        connection->current->requests++;
        reply_done(connection->current, result);
    }
    linger(connection);
}

static bool release_unwritten(struct connection *connection)
{
    LIST_EACH(link, &connection->subscriptions)
    {
        if (!deliveries_release(CONTAINER_OF(link, struct subscription, link)))
            return false;
    }
    return true;
}

/* A client that vanished with messages in hand is lost to the cluster too, so that their history
 * says so. Any other leaves in good order. */
static void leave(struct connection *connection)
{
    if (connection->reply_count > (connection->current ? 1 : 0))
        return;
    bool lost =
        !connection->said_goodbye && !connection->evicted && deliveries_unsettled(connection);
    if (lost && qc_in_flight(connection->client) > 0)
        return;
    if (connection->client && !lost) {
        if (!release_unwritten(connection))
            return;
        qc_status status = qc_close_async(connection->client, session_closed, connection);
        if (status == QC_OK)
            connection->phase = PHASE_LEAVING;
        if (status == QC_OK || status == QC_BUSY)
            return;
    }
    linger(connection);
}

static uint64_t end_time(const struct connection *connection)
{
    if (connection->phase != PHASE_LEFT || connection->turn_due)
        return IO_NEVER;
    if (io_unsent(connection->stream) > 0)
        return connection->evicted ? 0 : connection->deadline_ms;
    if (connection->hung_up)
        return 0;
    return lesser(connection->heard_ms + LINGER_QUIET_MS, connection->deadline_ms);
}

static void free_spares(struct connection *connection)
{
    replies_free(&connection->spare_replies);
    deliveries_free_spares(connection);
    buffer_release(&connection->out.bytes);
}

/* What a burst needed is given back after a quiet second. */
static uint64_t idle_time(const struct connection *connection)
{
    if (connection->out.bytes.capacity == 0 && list_empty(&connection->spare_replies))
        return IO_NEVER;
    bool spoke_last = connection->spoke_ms > connection->heard_ms;
    return (spoke_last ? connection->spoke_ms : connection->heard_ms) + IDLE_MS;
}

static void connection_free(struct connection *connection)
{
    connection->phase = PHASE_LEFT;
    room_give_back(connection);
    room_end_request(connection, connection->request_bytes);
    qc_free(connection->client);
    subscriptions_free(connection);
    connection_forget_transactions(connection);
    replies_free(&connection->replies);
    free_spares(connection);
    room_hold(connection, 0);
    io_close(connection->stream);
    io_timer_free(connection->turn);
    list_remove(&connection->link);
    free(connection->client_id);
    free(connection);
}

static void take_turn(void *context)
{
    struct connection *connection = context;
    uint64_t now = now_ms(connection);
    check_silence(connection);
    connection->turn_due = false;
    replies_write(connection);
    if (connection->phase == PHASE_OPEN)
        deliveries_write(connection);
    if (connection->phase == PHASE_FINISHING) {
        room_give_back(connection);
        leave(connection);
    }
    if (connection->out.bytes.size == 0 && now >= next_beat(connection))
        put_u8(&connection->out.bytes, '\n');
    flush(connection);
    room_hold(connection, connection->unwritten_bytes + connection->buffered_bytes +
                              io_unsent(connection->stream));
    if (now >= end_time(connection)) {
        connection_free(connection);
        return;
    }
    if (now >= idle_time(connection))
        free_spares(connection);
    if (connection->phase >= PHASE_FINISHING || may_resume(connection))
        set_paused(connection, false);
    if (!connection->turn_due)
        io_timer_set(connection->turn,
                     lesser(lesser(silence_deadline(connection), next_beat(connection)),
                            lesser(end_time(connection), idle_time(connection))));
}

struct stomp *stomp_open(struct io *io, struct embedded_servers servers)
{
    struct stomp *gateway = must_alloc(sizeof *gateway);
    gateway->io = io;
    gateway->servers = servers;
    list_init(&gateway->connections);
    list_init(&gateway->awaiting_room);
    return gateway;
}

void stomp_accept(struct stomp *gateway, struct io_stream *stream)
{
    static const struct io_handler handler = {received, drained, closed};
    struct connection *connection = must_alloc(sizeof *connection);
    connection->gateway = gateway;
    connection->stream = stream;
    connection->turn = io_timer_new(gateway->io, take_turn, connection);
    connection->parser = (struct stomp_parser){.version = STOMP_1_2, GREETING_BODY_LIMIT};
    connection->deadline_ms = now_ms(connection) + GREETING_TIMEOUT_MS;
    list_init(&connection->link);
    list_init(&connection->room_link);
    list_init(&connection->replies);
    list_init(&connection->spare_replies);
    list_init(&connection->subscriptions);
    list_init(&connection->transactions);
    list_init(&connection->spare_deliveries);
    list_append(&gateway->connections, &connection->link);
    io_timer_set(connection->turn, connection->deadline_ms);
    io_set_handler(stream, &handler, connection);
}

void stomp_turn_away(struct io_stream *stream)
{
    static const char frame[] = "ERROR\nmessage:this node has no descriptors left for another "
                                "connection; close some, or raise its limit (ulimit -Hn)\n\n";
    io_send(stream, &(struct slice){(const uint8_t *)frame, sizeof frame}, 1);
    io_close(stream);
}

void stomp_free(struct stomp *gateway)
{
    if (!gateway)
        return;
    LIST_EACH(link, &gateway->connections)
    {
        connection_free(CONTAINER_OF(link, struct connection, link));
    }
    free(gateway);
}
