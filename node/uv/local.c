/* Connections of a node to itself, as its gateways make them. The two ends are joined in memory,
 * which spares each request and each answer a write, a poll and a read, and TLS. */
#include "node/uv/internal.h"

/* What counts as sent while the other end has not taken it, as in the buffer of a socket. */
enum { TRANSIT_BYTES = 256 << 10 };

void io_listen_locally(struct io *io, const char *address, io_accept *accept, void *context)
{
    io->local = (struct local_listener){address, accept, context};
}

bool local_connect(struct io_stream *stream, const char *address)
{
    const struct local_listener *listener = &stream->io->local;
    if (listener->address == NULL || strcmp(address, listener->address) != 0)
        return false;
    struct io_stream *accepted = stream_new(stream->io);
    stream->is_local = accepted->is_local = true;
    stream->other_end = accepted;
    accepted->other_end = stream;
    listener->accept(listener->context, accepted, false);
    return true;
}

void local_write(struct io_stream *stream, const struct slice *parts, size_t count)
{
    struct io_stream *reader = stream->other_end;
    if (reader == NULL) {
        stream->write_failed = true;
        stream_wake(stream);
        return;
    }
    if (reader->in_transit.size == 0)
        stream_wake(reader);
    for (size_t i = 0; i < count; i++)
        put_raw(&reader->in_transit, parts[i].data, parts[i].size);
}

size_t local_unsent(const struct io_stream *stream)
{
    size_t size = stream->other_end ? stream->other_end->in_transit.size : 0;
    return size - lesser(size, TRANSIT_BYTES);
}

bool local_read(struct io_stream *stream)
{
    struct io_stream *writer = stream->other_end;
    if (writer != NULL && local_unsent(writer) > 0) {
        writer->to_drain = true;
        stream_wake(writer);
    }
    stream->ended = writer == NULL;
    if (stream->in_transit.size == 0)
        return false;
    if (stream->input.data == NULL) {
        stream->input = stream->in_transit;
        stream->in_transit = (struct buffer){0};
    } else {
        buffer_consume(&stream->input, stream->consumed);
        stream->consumed = 0;
        put_raw(&stream->input, stream->in_transit.data, stream->in_transit.size);
        buffer_release(&stream->in_transit);
    }
    return true;
}

void local_disconnect(struct io_stream *stream)
{
    struct io_stream *other = stream->other_end;
    if (other != NULL) {
        /* Unread bytes make a socket reset its connection, which even a paused stream hears of. */
        other->write_failed = stream->in_transit.size > 0;
        other->other_end = stream->other_end = NULL;
        stream_wake(other);
    }
    buffer_release(&stream->in_transit);
}
