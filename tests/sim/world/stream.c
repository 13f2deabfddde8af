/* TCP connections, and what goes wrong with them. */
#include "tests/sim/world/internal.h"

#include <stdlib.h>

enum { RETRANSMIT_MIN_US = 5000, RETRANSMIT_MAX_US = 100000, WAKE_MAX_US = 20 };

enum socket_state {
    SOCKET_AWAITED, /* The far end of a connection whose first packet has not arrived. */
    SOCKET_OPEN,
    SOCKET_CLOSED,
    SOCKET_VANISHED, /* With its machine's power. */
};

struct io_stream {
    struct sim_connection *connection;
    struct io_stream *other;
    struct machine *machine; /* NULL for an address that nobody has. */
    enum socket_state state;
    struct list link; /* In the machine's streams, while the process may have a pointer to it. */

    /* What the other end sent. Up to `read` it has moved to `input`; up to `arrived` it is in this
     * kernel; up to `due` it comes with the next arrival; up to `taken` it has left the sending
     * process, in which the rest waits. */
    struct buffer pipe;
    size_t read, arrived, due, taken;
    uint64_t arrived_in_all;
    bool end_sent, end_arrived, broken, write_failed;
    uint64_t unreachable_since_us, stalled_until_us;
    struct event arrival, timeout;

    const struct io_handler *handler;
    void *context;
    struct buffer input;
    bool to_accept, to_offer, to_report_drained, paused, close_reported;
    struct event service;
};

struct sim_connection {
    struct world *world;
    struct io_stream ends[2];
    struct list link;
};

static struct world *world_of(const struct io_stream *stream)
{
    return stream->connection->world;
}

static uint64_t latency_us(struct world *world)
{
    return world_between(world, world->settings.latency_min_us, world->settings.latency_max_us);
}

static bool is_blocked(const struct machine *from, const struct machine *to)
{
    return to->number < from->blocked.size && from->blocked.data[to->number];
}

static void wake(struct io_stream *stream)
{
    if (stream->state == SOCKET_OPEN)
        event_ensure(world_of(stream), &stream->service,
                     world_between(world_of(stream), 1, WAKE_MAX_US));
}

static void release_if_unused(struct sim_connection *connection)
{
    for (size_t i = 0; i < 2; i++)
        if (connection->ends[i].state <= SOCKET_OPEN || !list_empty(&connection->ends[i].link))
            return;
    for (size_t i = 0; i < 2; i++) {
        event_cancel(connection->world, &connection->ends[i].arrival);
        event_cancel(connection->world, &connection->ends[i].timeout);
    }
    list_append(&connection->world->unused_connections, &connection->link);
}

void connections_free(struct list *connections)
{
    LIST_EACH(link, connections)
    {
        struct sim_connection *connection = CONTAINER_OF(link, struct sim_connection, link);
        for (size_t i = 0; i < 2; i++) {
            buffer_release(&connection->ends[i].pipe);
            buffer_release(&connection->ends[i].input);
        }
        free(connection);
    }
    list_init(connections);
}

static void reset(struct sim_connection *connection)
{
    for (size_t i = 0; i < 2; i++) {
        struct io_stream *end = &connection->ends[i];
        end->other->write_failed |= end->taken < end->pipe.size;
        end->broken = true;
        end->pipe.size = end->taken = end->due = end->arrived;
        if (end->state == SOCKET_AWAITED)
            end->state = SOCKET_CLOSED;
        event_cancel(connection->world, &end->arrival);
        event_cancel(connection->world, &end->timeout);
        wake(end);
    }
    release_if_unused(connection);
}

static void time_out(struct event *event)
{
    reset(CONTAINER_OF(event, struct io_stream, timeout)->connection);
}

static void transmit_to(struct io_stream *stream)
{
    if (stream->arrival.position != 0 || stream->broken)
        return;
    stream->due = stream->taken;
    event_set(world_of(stream), &stream->arrival, latency_us(world_of(stream)));
}

static bool can_arrive(const struct io_stream *stream)
{
    const struct machine *from = stream->other->machine, *to = stream->machine;
    if (to->powerless || is_blocked(from, to) ||
        world_of(stream)->now_us < stream->stalled_until_us)
        return false;
    return stream->state != SOCKET_AWAITED || !is_blocked(to, from);
}

static void retransmit(struct io_stream *stream)
{
    struct world *world = world_of(stream);
    if (stream->unreachable_since_us == 0)
        stream->unreachable_since_us = world->now_us;
    if (world->now_us - stream->unreachable_since_us < world->settings.give_up_ms * UINT64_C(1000))
        event_set(world, &stream->arrival,
                  world_between(world, RETRANSMIT_MIN_US, RETRANSMIT_MAX_US));
    else
        reset(stream->connection);
}

static bool establish(struct io_stream *stream)
{
    struct machine *machine = stream->machine;
    if (!machine_running(machine) || machine->program.accept == NULL)
        return false;
    stream->state = SOCKET_OPEN;
    stream->to_accept = true;
    list_append(&machine->streams, &stream->link);
    return true;
}

/* Bytes for a closed socket are lost. A sender that reads learns it from the end of the stream. */
static void discard(struct io_stream *stream)
{
    if (stream->state == SOCKET_VANISHED || (stream->other->paused && stream->due > stream->read)) {
        stream->other->write_failed = true;
        reset(stream->connection);
    } else {
        stream->read = stream->arrived = stream->due = stream->taken;
        wake(stream->other);
    }
}

static void arrive(struct event *event)
{
    struct io_stream *stream = CONTAINER_OF(event, struct io_stream, arrival);
    struct world *world = world_of(stream);
    if (stream->machine != NULL && !can_arrive(stream)) {
        retransmit(stream);
        return;
    }
    stream->unreachable_since_us = 0;
    if (stream->machine == NULL || (stream->state == SOCKET_AWAITED && !establish(stream))) {
        stream->other->write_failed = true;
        reset(stream->connection);
        return;
    }
    if (stream->state != SOCKET_OPEN) {
        discard(stream);
        return;
    }
    if (stream->due > stream->arrived && world_chance(world, world->settings.split_percent))
        stream->due = world_between(world, stream->arrived + 1, stream->due);
    stream->arrived_in_all += stream->due - stream->arrived;
    stream->arrived = stream->due;
    if (stream->arrived < stream->taken)
        transmit_to(stream);
    else
        stream->end_arrived = stream->end_sent;
    wake(stream);
}

/* Moves waiting bytes from the sending process into its kernel. */
static void pump_to(struct io_stream *stream)
{
    size_t limit =
        smaller(stream->pipe.size, stream->read + world_of(stream)->settings.window_bytes);
    if (limit <= stream->taken)
        return;
    stream->taken = limit;
    transmit_to(stream);
}

static void read_arrived(struct io_stream *stream)
{
    if (stream->read == stream->arrived)
        return;
    put_raw(&stream->input, stream->pipe.data + stream->read, stream->arrived - stream->read);
    stream->read = stream->arrived;
    stream->to_offer = true;
    if (stream->read >= stream->pipe.size / 2) {
        buffer_consume(&stream->pipe, stream->read);
        stream->due -= stream->read;
        stream->taken -= stream->read;
        stream->read = stream->arrived = 0;
    }
    if (stream->taken < stream->pipe.size)
        wake(stream->other);
}

static bool is_served(const struct io_stream *stream)
{
    return stream->state == SOCKET_OPEN && stream->handler != NULL && !stream->close_reported;
}

static void offer(struct io_stream *stream)
{
    read_arrived(stream);
    bool wanted = stream->to_offer && stream->input.size > 0;
    stream->to_offer = false;
    if (!wanted)
        return;
    size_t consumed = stream->handler->received(stream->context, buffer_slice(&stream->input));
    require(consumed <= stream->input.size, "a handler consumes no more than it is offered");
    buffer_consume(&stream->input, consumed);
}

static bool has_ended(const struct io_stream *stream)
{
    if (stream->paused)
        return stream->write_failed;
    return (stream->broken || stream->end_arrived) && !stream->to_offer;
}

static void serve(struct event *event)
{
    struct io_stream *stream = CONTAINER_OF(event, struct io_stream, service);
    if (stream->to_accept) {
        stream->to_accept = false;
        stream->machine->program.accept(stream->machine->context, stream);
    }
    if (is_served(stream) && stream->to_report_drained && !stream->broken) {
        pump_to(stream->other);
        stream->to_report_drained = io_unsent(stream) > 0;
        if (!stream->to_report_drained && stream->handler->drained != NULL)
            stream->handler->drained(stream->context);
    }
    if (is_served(stream) && !stream->paused)
        offer(stream);
    if (is_served(stream) && has_ended(stream)) {
        stream->close_reported = true;
        stream->handler->closed(stream->context);
    }
}

static struct machine *resolve(struct world *world, const char *address)
{
    LIST_EACH(link, &world->machines)
    {
        struct machine *machine = CONTAINER_OF(link, struct machine, link);
        if (strcmp(machine->address, address) == 0)
            return machine;
    }
    return NULL;
}

static void init_end(struct sim_connection *connection, size_t side, struct machine *machine)
{
    struct io_stream *end = &connection->ends[side];
    end->connection = connection;
    end->other = &connection->ends[1 - side];
    end->machine = machine;
    list_init(&end->link);
    event_init(&end->arrival, arrive, NULL);
    event_init(&end->timeout, time_out, NULL);
    event_init(&end->service, serve, machine);
}

struct io_stream *io_connect(struct io *io, const char *address, const struct io_handler *handler,
                             void *context)
{
    struct machine *machine = loop_machine(io);
    struct sim_connection *connection = must_alloc(sizeof *connection);
    connection->world = machine->world;
    list_init(&connection->link);
    list_append(&machine->world->connections, &connection->link);
    init_end(connection, 0, machine);
    init_end(connection, 1, resolve(machine->world, address));
    struct io_stream *stream = &connection->ends[0];
    stream->handler = handler;
    stream->context = context;
    list_append(&machine->streams, &stream->link);
    if (machine_running(machine)) {
        stream->state = SOCKET_OPEN;
        transmit_to(stream->other);
    } else {
        stream->state = stream->other->state = SOCKET_CLOSED;
    }
    return stream;
}

void io_set_handler(struct io_stream *stream, const struct io_handler *handler, void *context)
{
    stream->handler = handler;
    stream->context = context;
    stream->to_offer = true;
    wake(stream);
}

void io_send(struct io_stream *stream, const struct slice *parts, size_t count)
{
    require(!list_empty(&stream->link), "a closed stream is not used");
    struct world *world = loop_machine(&stream->machine->io)->world;
    if (stream->state != SOCKET_OPEN)
        return;
    require(!stream->other->end_sent, "nothing is sent after io_end_output");
    if (stream->broken) {
        stream->write_failed = true;
        wake(stream);
        return;
    }
    struct buffer *pipe = &stream->other->pipe;
    size_t start = pipe->size;
    for (size_t i = 0; i < count; i++)
        put_raw(pipe, parts[i].data, parts[i].size);
    if (pipe->size > start)
        trace_bytes(world, (struct slice){pipe->data + start, pipe->size - start});
    if (!stream->to_report_drained)
        pump_to(stream->other);
    stream->to_report_drained |= io_unsent(stream) > 0;
}

struct io_source io_source(const struct io_stream *stream)
{
    (void)stream;
    return (struct io_source){0};
}

size_t io_unsent(const struct io_stream *stream)
{
    return stream->other->pipe.size - stream->other->taken;
}

uint64_t io_acknowledged(const struct io_stream *stream)
{
    return stream->other->arrived_in_all;
}

static void send_end_to(struct io_stream *stream)
{
    stream->pipe.size = stream->taken;
    stream->end_sent = true;
    transmit_to(stream);
}

void io_end_output(struct io_stream *stream)
{
    require(!list_empty(&stream->link), "a closed stream is not used");
    stream->to_report_drained = false;
    if (stream->state == SOCKET_OPEN)
        send_end_to(stream->other);
}

void io_pause(struct io_stream *stream, bool paused)
{
    require(!list_empty(&stream->link), "a closed stream is not used");
    if (stream->paused && !paused) {
        stream->to_offer = true;
        wake(stream);
    }
    stream->paused = paused;
}

static void shut(struct io_stream *stream, enum machine_stop how)
{
    struct world *world = world_of(stream);
    struct io_stream *other = stream->other;
    event_cancel(world, &stream->service);
    if (how == STOP_KILL) {
        stream->state = SOCKET_CLOSED;
        send_end_to(other);
    } else {
        stream->state = SOCKET_VANISHED;
        other->pipe.size = other->taken = other->due;
        event_set(world, &other->timeout, world->settings.give_up_ms * UINT64_C(1000));
    }
}

void io_close(struct io_stream *stream)
{
    require(!list_empty(&stream->link), "a stream is closed once");
    if (stream->state == SOCKET_OPEN)
        shut(stream, STOP_KILL);
    else if (!machine_running(stream->machine))
        return;
    list_remove(&stream->link);
    release_if_unused(stream->connection);
}

void streams_halt(struct machine *machine, enum machine_stop how)
{
    LIST_EACH(link, &machine->streams)
    {
        struct io_stream *stream = CONTAINER_OF(link, struct io_stream, link);
        if (stream->state == SOCKET_OPEN)
            shut(stream, how);
    }
}

void streams_forget(struct machine *machine)
{
    LIST_EACH(link, &machine->streams)
    {
        list_remove(link);
        release_if_unused(CONTAINER_OF(link, struct io_stream, link)->connection);
    }
}

struct machine *net_peer(const struct io_stream *stream)
{
    return stream->other->machine;
}

struct slice net_unread(struct io_stream *stream)
{
    read_arrived(stream);
    return buffer_slice(&stream->input);
}

void net_block(struct machine *from, struct machine *to, bool blocked)
{
    while (from->blocked.size <= to->number)
        put_u8(&from->blocked, false);
    from->blocked.data[to->number] = blocked;
}

void net_isolate(struct machine *machine, bool isolated)
{
    LIST_EACH(link, &machine->world->machines)
    {
        struct machine *other = CONTAINER_OF(link, struct machine, link);
        if (other != machine) {
            net_block(machine, other, isolated);
            net_block(other, machine, isolated);
        }
    }
}

void net_heal(struct world *world)
{
    LIST_EACH(link, &world->machines)
    {
        CONTAINER_OF(link, struct machine, link)->blocked.size = 0;
    }
    LIST_EACH(link, &world->connections)
    {
        struct sim_connection *connection = CONTAINER_OF(link, struct sim_connection, link);
        connection->ends[0].stalled_until_us = connection->ends[1].stalled_until_us = 0;
    }
}

static bool joins(const struct io_stream *end, const struct machine *a, const struct machine *b)
{
    return end->machine == a && (b == NULL || end->other->machine == b);
}

void net_cut(struct machine *a, struct machine *b)
{
    LIST_EACH(link, &a->world->connections)
    {
        struct sim_connection *connection = CONTAINER_OF(link, struct sim_connection, link);
        if (joins(&connection->ends[0], a, b) || joins(&connection->ends[1], a, b))
            reset(connection);
    }
}

static struct sim_connection *any_connection(struct world *world)
{
    struct sim_connection *chosen = NULL;
    uint64_t seen = 0;
    LIST_EACH(link, &world->connections)
    {
        struct sim_connection *connection = CONTAINER_OF(link, struct sim_connection, link);
        if (connection->ends[0].state == SOCKET_OPEN && !connection->ends[0].broken &&
            world_between(world, 0, seen++) == 0)
            chosen = connection;
    }
    return chosen;
}

void net_cut_one(struct world *world)
{
    struct sim_connection *connection = any_connection(world);
    if (connection != NULL)
        reset(connection);
}

void net_stall_one(struct world *world, uint64_t duration_ms)
{
    struct sim_connection *connection = any_connection(world);
    if (connection != NULL)
        connection->ends[world_between(world, 0, 1)].stalled_until_us =
            world->now_us + duration_ms * 1000;
}
