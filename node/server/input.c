/* Cuts a connection's bytes into frames, and hands each to where it belongs. */
#include "node/server/internal.h"

enum {
    OPENING_FRAME_MAX = 4096,
    LARGE_FRAME = 64 << 10,
    /* A client's PING can be stuck behind its large frame, so PONGs are sent while that arrives. */
    PONG_EVERY_MS = 200,
    /* A request that waits this long for the log restarts its client's leases. Shorter waits are
     * ordinary back-pressure. */
    HELD_UP_MS = 50,
};

/* What became of a frame. MUST_WAIT pauses the connection and offers the frame again later.
 * NOT_TAKEN leaves a frame that is incomplete, or a LOGIN that is pending or to be relayed. */
enum taken { TAKEN, MUST_WAIT, NOT_TAKEN };

static enum taken refuse(struct connection *connection, const char *fault)
{
    connection_refuse(connection, REFUSAL_PROTOCOL, "%s; see docs/internals/protocol.md", fault);
    return TAKEN;
}

/* ---- Numbered requests ---- */

/* A client whose connection has closed cannot resume before the log has room for its DETACH. */
static void restart_leases(const struct connection *connection)
{
    planner_deliveries_late(connection->server->planner, connection->caller.connection, 1,
                            connection->stalled_tag == 0 && connection->state != CONNECTION_CLOSED);
}

/* After a long wait the client may have a whole window of requests to catch up with. Its
 * settlements are behind those, so until then its short waits count too. */
static void note_held_up(struct connection *connection, uint64_t now_ms)
{
    if (now_ms >= connection->held_up_ms + HELD_UP_MS)
        connection->caught_up_number = connection->next_number + LIMIT_WINDOW;
    if (connection->next_number < connection->caught_up_number)
        restart_leases(connection);
}

static void note_planned(struct connection *connection, uint64_t request_count)
{
    if (connection->held_up_ms != 0)
        note_held_up(connection, io_monotonic_ms(connection->server->io));
    connection->next_number += request_count;
    connection->held_up_ms = 0;
}

static enum taken plan_request(struct connection *connection, const struct request *request)
{
    switch (planner_request(connection->server->planner, &connection->caller, request)) {
    case PLAN_DONE:
        note_planned(connection, 1);
        return TAKEN;
    case PLAN_WAIT:
        if (connection->held_up_ms == 0)
            connection->held_up_ms = io_monotonic_ms(connection->server->io);
        return MUST_WAIT;
    default:
        return refuse(connection, "a request is malformed");
    }
}

static enum taken take_request(struct connection *connection, const struct frame *frame)
{
    struct request request;
    if (!request_decode(frame->type, frame->payload, &request))
        return refuse(connection, "a request's number is malformed");
    if (connection->caller.session == 0)
        return refuse(connection, "a request came before ATTACHED");
    if (request.number < connection->next_number)
        return TAKEN;
    if (request.number > connection->next_number)
        return refuse(connection, "a request skips a number");
    enum taken taken = plan_request(connection, &request);
    if (taken != MUST_WAIT || frame->type != FRAME_ADMIN)
        return taken;
    /* A verb may be waiting for a record from the disk, which can leave the cache right after it is
     * loaded. So the request is copied, and input_retry_admins tries it at that moment. */
    put_raw(&connection->admin, frame->payload.data, frame->payload.size);
    list_append(&connection->server->admins, &connection->admin_link);
    return TAKEN;
}

void input_retry_admins(struct server *server)
{
    LIST_EACH(link, &server->admins)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, admin_link);
        struct request request;
        request_decode(FRAME_ADMIN, buffer_slice(&connection->admin), &request);
        if (plan_request(connection, &request) == MUST_WAIT)
            continue;
        list_remove(link);
        buffer_release(&connection->admin);
        connection_resume(connection);
    }
}

static void report_held_up(struct list *waiting, uint64_t now_ms)
{
    LIST_EACH(link, waiting)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, waiting_link);
        if (connection->held_up_ms != 0)
            note_held_up(connection, now_ms);
    }
}

void input_report_held_up(struct server *server)
{
    if (list_empty(&server->waiting_starved) && list_empty(&server->waiting_progressed))
        return;
    uint64_t now_ms = io_monotonic_ms(server->io);
    report_held_up(&server->waiting_starved, now_ms);
    report_held_up(&server->waiting_progressed, now_ms);
}

void input_report_closed(struct connection *connection)
{
    if (connection->held_up_ms != 0)
        note_held_up(connection, io_monotonic_ms(connection->server->io));
}

/* ---- Frames ---- */

static enum taken take_attach(struct connection *connection, struct slice payload)
{
    struct attach attach;
    if (!attach_decode(payload, &attach) || attach.name.size > LIMIT_CLIENT_NAME)
        return refuse(connection, "ATTACH is malformed");
    if (connection->caller.session != 0 || !list_empty(&connection->attaching_link))
        return refuse(connection, "this connection has a session already");
    return leading_attach(connection, &attach) ? TAKEN : MUST_WAIT;
}

static bool must_wait(const struct connection *connection)
{
    return outbox_is_full(connection) || connection->admin.size > 0;
}

static enum taken take_served(struct connection *connection, const struct frame *frame)
{
    if (must_wait(connection))
        return MUST_WAIT;
    if (frame->type >= FRAME_SEND && frame->type <= FRAME_BYE)
        return take_request(connection, frame);
    if (frame->type == FRAME_ATTACH)
        return take_attach(connection, frame->payload);
    if (frame->type == FRAME_QUERY) {
        query_take(connection, frame->payload);
    } else if (frame->type == FRAME_GONE && connection->from_relay) {
        connection->client_gone = true;
        connection_close(connection);
    } else {
        return refuse(connection, "a frame is of an unknown type, or out of turn");
    }
    return TAKEN;
}

static void take_ping(struct connection *connection, struct slice payload)
{
    struct reader in = reader_of(payload);
    if (get_u8(&in) == PING_HELD_UP && connection->state == CONNECTION_SERVED &&
        connection->gateway)
        restart_leases(connection);
    connection_pong(connection);
}

static enum taken take_frame(struct connection *connection, const struct frame *frame)
{
    enum connection_state state = connection->state;
    if (frame->type == FRAME_PING && state != CONNECTION_CLIENT)
        take_ping(connection, frame->payload);
    else if (state == CONNECTION_SERVED)
        return take_served(connection, frame);
    else if (state == CONNECTION_CLIENT && frame->type == FRAME_HELLO)
        login_hello(connection, frame->payload);
    else if (state == CONNECTION_GREETED && frame->type == FRAME_LOGIN)
        return login_frame(connection, frame->payload) ? TAKEN : NOT_TAKEN;
    else if (state == CONNECTION_LOCAL && frame->type == FRAME_QUERY)
        query_take(connection, frame->payload);
    else
        return refuse(connection, "a frame is of an unknown type, or out of turn");
    return TAKEN;
}

/* ---- Bytes ---- */

static struct slice after(struct slice bytes, size_t count)
{
    return (struct slice){bytes.data + count, bytes.size - count};
}

static void refuse_size(struct connection *connection, size_t frame_size, size_t limit)
{
    connection_refuse(connection, REFUSAL_PROTOCOL,
                      "a frame of %zu bytes is outside the limit of 1 to %zu",
                      frame_size - FRAME_SIZE_BYTES, limit);
}

/* Only whole frames go on, so that GONE can follow at any time. */
static size_t relay_frames(struct connection *connection, struct slice bytes)
{
    struct frame frame;
    enum frame_found found;
    size_t whole = 0;
    while ((found = frame_find(after(bytes, whole), &frame)) == FRAME_WHOLE)
        whole += frame.size;
    /* The leader refuses a bad size, in its turn among the answers. */
    if (found == FRAME_BAD_SIZE)
        whole = bytes.size;
    relay_forward(connection, (struct slice){bytes.data, whole});
    return whole;
}

/* Takes the acks that `bytes` starts with all at once, and returns their size. Whatever it leaves
 * goes frame by frame. */
static size_t take_acks(struct connection *connection, struct slice bytes)
{
    if (connection->state != CONNECTION_SERVED || connection->caller.session == 0 ||
        must_wait(connection))
        return 0;
    struct ack_run run = planner_acks(connection->server->planner, &connection->caller,
                                      connection->next_number, bytes);
    if (run.count > 0)
        note_planned(connection, run.count);
    return run.size;
}

static size_t take_frames(struct connection *connection, struct slice bytes)
{
    struct server *server = connection->server;
    size_t consumed = 0;
    while (connection->state < CONNECTION_RELAYED) {
        struct frame frame;
        enum frame_found found = frame_find(after(bytes, consumed), &frame);
        size_t limit = connection->state == CONNECTION_SERVED ? LIMIT_FRAME : OPENING_FRAME_MAX;
        if (found == FRAME_BAD_SIZE || frame.size > FRAME_SIZE_BYTES + limit) {
            refuse_size(connection, frame.size, limit);
            break;
        }
        size_t acks = found == FRAME_WHOLE && frame.type == FRAME_SETTLE
                          ? take_acks(connection, after(bytes, consumed))
                          : 0;
        consumed += acks;
        if (acks > 0)
            continue;
        enum taken taken = found == FRAME_WHOLE ? take_frame(connection, &frame) : NOT_TAKEN;
        if (taken == MUST_WAIT)
            connection_wait(connection,
                            consumed ? &server->waiting_progressed : &server->waiting_starved);
        if (taken != TAKEN)
            break;
        consumed += frame.size;
    }
    return consumed;
}

static void hold_rest(struct connection *connection, struct slice rest)
{
    struct frame frame;
    bool large = frame_find(rest, &frame) == FRAME_PARTIAL && frame.size > LARGE_FRAME;
    if (large && connection->state == CONNECTION_SERVED &&
        io_monotonic_ms(connection->server->io) - connection->pong_ms >= PONG_EVERY_MS)
        connection_pong(connection);
    /* A connection that waits for a leader is still read, so that its closing is noticed, but only
     * up to a limit. */
    if (connection->state == CONNECTION_GREETED && rest.size > LARGE_FRAME)
        io_pause(connection->stream, true);
    budget_hold_input(connection, rest.size, large);
}

size_t input_received(struct connection *connection, struct slice bytes)
{
    size_t consumed = take_frames(connection, bytes);
    if (connection->state == CONNECTION_RELAYED && !connection->awaits_leaders_challenge)
        consumed += relay_frames(connection, after(bytes, consumed));
    if (connection->state >= CONNECTION_CLOSING)
        return bytes.size;
    hold_rest(connection, after(bytes, consumed));
    return consumed;
}
