#include "node/listener.h"

#include "node/uv/loop.h"
#include "wire/base/alloc.h"
#include "wire/handshake.h"

#include <stdlib.h>

enum { IDENTIFY_WITHIN_MS = 1000 };

/* A connection that has yet to say whether it is a peer. */
struct listener_caller {
    struct node_listener *listener;
    struct list link;
    struct io_stream *stream;
    struct io_timer *timer;
};

static void forget(struct listener_caller *caller)
{
    list_remove(&caller->link);
    io_timer_free(caller->timer);
    free(caller);
}

static void turn_away(void *context)
{
    static const char reason[] = "this node has no descriptors left for another connection; close "
                                 "some, or raise its limit (ulimit -Hn)";
    struct listener_caller *caller = context;
    struct buffer out = {0};
    error_put(&out, REFUSAL_LIMIT, reason);
    io_send(caller->stream, (struct slice[]){buffer_slice(&out)}, 1);
    buffer_release(&out);
    io_close(caller->stream);
    forget(caller);
}

static size_t identify(void *context, struct slice bytes)
{
    struct listener_caller *caller = context;
    if (bytes.size < PROTOCOL_MAGIC_SIZE)
        return 0;
    if (memcmp(bytes.data, REPLICA_MAGIC, PROTOCOL_MAGIC_SIZE) == 0) {
        server_accept(caller->listener->server, caller->stream);
        forget(caller);
    } else {
        turn_away(caller);
    }
    return 0;
}

static void admit(void *context, struct io_stream *stream, bool crowded)
{
    static const struct io_handler handler = {.received = identify, .closed = turn_away};
    struct node_listener *listener = context;
    if (!crowded) {
        server_accept(listener->server, stream);
        return;
    }
    struct listener_caller *caller = must_alloc(sizeof *caller);
    *caller = (struct listener_caller){.listener = listener, .stream = stream};
    list_init(&caller->link);
    list_append(&listener->callers, &caller->link);
    caller->timer = io_timer_new(listener->io, turn_away, caller);
    io_timer_set(caller->timer, io_monotonic_ms(listener->io) + IDENTIFY_WITHIN_MS);
    io_set_handler(stream, &handler, caller);
}

bool listener_open(struct node_listener *listener, struct io *io, const char *address,
                   struct problem *problem)
{
    *listener = (struct node_listener){.io = io};
    list_init(&listener->callers);
    io_listen_locally(io, address, admit, listener);
    return io_listen(io, address, admit, listener, problem);
}

void listener_close(struct node_listener *listener)
{
    LIST_EACH(link, &listener->callers)
    {
        forget(CONTAINER_OF(link, struct listener_caller, link));
    }
}
