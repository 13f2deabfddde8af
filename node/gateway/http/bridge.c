#include "node/gateway/http/bridge.h"

#include "node/uv/loop.h"
#include "wire/base/alloc.h"

#include <stdlib.h>

struct bridge {
    struct list link;
    struct io *io;
    struct io_stream *caller, *daemon;
    struct io_timer *stalled;
    uint64_t timeout_ms;
    int descriptor; /* libmicrohttpd's end of `daemon`. */
};

static void close_bridge(void *context)
{
    struct bridge *bridge = context;
    list_remove(&bridge->link);
    io_close(bridge->caller);
    io_close(bridge->daemon);
    io_timer_free(bridge->stalled);
    free(bridge);
}

/* Each side is read only while the other takes what it is sent. */
static size_t pass(struct bridge *bridge, struct io_stream *from, struct io_stream *to,
                   struct slice bytes)
{
    io_send(to, &bytes, 1);
    if (io_unsent(to) > 0)
        io_pause(from, true);
    if (io_unsent(bridge->caller) > 0 && to == bridge->caller)
        io_timer_set(bridge->stalled, io_monotonic_ms(bridge->io) + bridge->timeout_ms);
    return bytes.size;
}

static size_t on_request(void *context, struct slice bytes)
{
    struct bridge *bridge = context;
    return pass(bridge, bridge->caller, bridge->daemon, bytes);
}

static size_t on_response(void *context, struct slice bytes)
{
    struct bridge *bridge = context;
    return pass(bridge, bridge->daemon, bridge->caller, bytes);
}

static void on_caller_drained(void *context)
{
    struct bridge *bridge = context;
    io_timer_set(bridge->stalled, IO_NEVER);
    io_pause(bridge->daemon, false);
}

static void on_daemon_drained(void *context)
{
    io_pause(((struct bridge *)context)->caller, false);
}

int bridge_open(struct io *io, struct list *bridges, struct io_stream *caller, uint64_t timeout_ms)
{
    static const struct io_handler outer = {on_request, on_caller_drained, close_bridge};
    static const struct io_handler inner = {on_response, on_daemon_drained, close_bridge};
    int descriptor;
    struct io_stream *daemon = io_socket_pair(io, &descriptor);
    if (daemon == NULL) {
        io_close(caller);
        return -1;
    }
    struct bridge *bridge = must_alloc(sizeof *bridge);
    *bridge =
        (struct bridge){.io = io, .caller = caller, .daemon = daemon, .descriptor = descriptor};
    bridge->stalled = io_timer_new(io, close_bridge, bridge);
    bridge->timeout_ms = timeout_ms;
    list_init(&bridge->link);
    list_append(bridges, &bridge->link);
    io_set_handler(caller, &outer, bridge);
    io_set_handler(daemon, &inner, bridge);
    return descriptor;
}

/* Newest first, since an older bridge may outlast the descriptor whose number is now reused. */
struct io_source bridges_source(struct list *bridges, int descriptor)
{
    for (struct list *link = bridges->previous; link != bridges; link = link->previous) {
        struct bridge *bridge = CONTAINER_OF(link, struct bridge, link);
        if (bridge->descriptor == descriptor)
            return io_source(bridge->caller);
    }
    return io_source_of_descriptor(-1);
}

bool bridges_are_sending(struct list *bridges)
{
    LIST_EACH(link, bridges)
    {
        if (io_unsent(CONTAINER_OF(link, struct bridge, link)->caller) > 0)
            return true;
    }
    return false;
}

void bridges_close(struct list *bridges)
{
    LIST_EACH(link, bridges)
    {
        close_bridge(CONTAINER_OF(link, struct bridge, link));
    }
}
