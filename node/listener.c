#include "node/listener.h"

#include "node/uv/loop.h"
#include "wire/base/alloc.h"
#include "wire/handshake.h"

#include <stdlib.h>

enum { PATIENCE_MS = 1000 };

/* A connection that has yet to say whether it is a peer. */
struct visitor {
    struct door *door;
    struct list link;
    struct io_stream *stream;
    struct io_timer *timer;
};

static void forget(struct visitor *visitor)
{
    list_remove(&visitor->link);
    io_timer_free(visitor->timer);
    free(visitor);
}

static void turn_away(void *context)
{
    static const char reason[] = "this node has no descriptors left for another connection; close "
                                 "some, or raise its limit (ulimit -Hn)";
    struct visitor *visitor = context;
    struct buffer out = {0};
    error_put(&out, REFUSAL_LIMIT, reason);
    io_send(visitor->stream, (struct slice[]){buffer_slice(&out)}, 1);
    buffer_release(&out);
    io_close(visitor->stream);
    forget(visitor);
}

static size_t identify(void *context, struct slice bytes)
{
    struct visitor *visitor = context;
    if (bytes.size < PROTOCOL_MAGIC_SIZE)
        return 0;
    if (memcmp(bytes.data, REPLICA_MAGIC, PROTOCOL_MAGIC_SIZE) == 0) {
        server_accept(visitor->door->server, visitor->stream);
        forget(visitor);
    } else {
        turn_away(visitor);
    }
    return 0;
}

static void admit(void *context, struct io_stream *stream, bool crowded)
{
    static const struct io_handler handler = {.received = identify, .closed = turn_away};
    struct door *door = context;
    if (!crowded) {
        server_accept(door->server, stream);
        return;
    }
    struct visitor *visitor = must_alloc(sizeof *visitor);
    *visitor = (struct visitor){.door = door, .stream = stream};
    list_init(&visitor->link);
    list_append(&door->visitors, &visitor->link);
    visitor->timer = io_timer_new(door->io, turn_away, visitor);
    io_timer_set(visitor->timer, io_monotonic_ms(door->io) + PATIENCE_MS);
    io_set_handler(stream, &handler, visitor);
}

bool door_open(struct door *door, struct io *io, const char *address, struct problem *problem)
{
    *door = (struct door){.io = io};
    list_init(&door->visitors);
    return io_listen(io, address, admit, door, problem);
}

void door_close(struct door *door)
{
    LIST_EACH(link, &door->visitors)
    {
        forget(CONTAINER_OF(link, struct visitor, link));
    }
}
