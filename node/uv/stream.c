/* Reading, writing and closing a connection. An idle connection holds no buffer. */
#include "node/uv/internal.h"

#include "raft/replica.h"

#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

enum {
    SPARE_BYTES = 1 << 20,
    SPARE_BYTES_MAX = 4 << 20,
    READ_BYTES_MIN = 256 << 10,
    SMALL_REMAINDER = 64 << 10, /* Less is copied out, so that the large buffer can go back. */
    PARTS_AT_ONCE = 256,
    LINGER_MS = 2000,
};

static uv_stream_t *handle_of(const struct io_stream *stream)
{
    return (uv_stream_t *)&stream->socket->tcp;
}

static bool is_served(const struct io_stream *stream)
{
    return stream->handler != NULL && !stream->closed && !stream->close_reported &&
           !stream->io->stopped;
}

void stream_wake(struct io_stream *stream)
{
    list_append(&stream->io->pending, &stream->pending_link);
    io_timer_set(stream->io->serve_pending, IO_SOON);
}

/* Tells a peer's stream from a client's by its first bytes, in either direction. */
static void note_kind(struct io_stream *stream, struct slice first)
{
    size_t size = strlen(REPLICA_MAGIC);
    if (stream->kind == STREAM_UNKNOWN && first.size >= size)
        stream->kind = memcmp(first.data, REPLICA_MAGIC, size) == 0 ? STREAM_PEER : STREAM_CLIENT;
}

/* ---- Reading ---- */

static void update_reading(struct io_stream *stream);

static struct slice unconsumed(const struct io_stream *stream)
{
    if (stream->input.size == 0)
        return (struct slice){NULL, 0};
    return (struct slice){stream->input.data + stream->consumed,
                          stream->input.size - stream->consumed};
}

static void replace_input(struct io_stream *stream, struct buffer next)
{
    struct io *io = stream->io;
    struct slice rest = unconsumed(stream);
    put_raw(&next, rest.data, rest.size);
    stream->input.size = stream->consumed = 0;
    if (stream->input.capacity >= SPARE_BYTES && stream->input.capacity <= SPARE_BYTES_MAX &&
        io->spare_count < SPARE_BUFFERS)
        io->spares[io->spare_count++] = stream->input;
    else
        buffer_release(&stream->input);
    stream->input = next;
}

static void shrink_input(struct io_stream *stream)
{
    size_t left = unconsumed(stream).size;
    if (left == 0 || (left < SMALL_REMAINDER && stream->input.capacity >= SPARE_BYTES))
        replace_input(stream, (struct buffer){0});
}

static uv_buf_t make_room(struct io_stream *stream)
{
    struct io *io = stream->io;
    struct buffer *input = &stream->input;
    if (input->capacity < SPARE_BYTES) {
        struct buffer spare = io->spare_count ? io->spares[--io->spare_count] : (struct buffer){0};
        buffer_reserve(&spare, SPARE_BYTES);
        replace_input(stream, spare);
    }
    if (input->capacity - input->size < READ_BYTES_MIN) {
        buffer_consume(input, stream->consumed);
        stream->consumed = 0;
        buffer_reserve(input, READ_BYTES_MIN);
    }
    size_t size = input->capacity - input->size;
    return (uv_buf_t){(char *)input->data + input->size, size < SPARE_BYTES ? size : SPARE_BYTES};
}

/* Without room, libuv reads nothing and reports UV_ENOBUFS. */
static void lend_room(uv_handle_t *handle, size_t suggested, uv_buf_t *room)
{
    (void)suggested;
    struct io_stream *stream = handle->data;
    struct buffer *encrypted_input = &stream->io->encrypted_input;
    bool must_wait =
        pace_is_late(stream->io) && stream->kind != STREAM_PEER && !stream->may_read_late;
    stream->may_read_late = false;
    *room = must_wait ? (uv_buf_t){NULL, 0} : make_room(stream);
    if (!must_wait && stream->secure && buffer_reserve(encrypted_input, READ_BYTES_MIN))
        *room = (uv_buf_t){(char *)encrypted_input->data, READ_BYTES_MIN};
}

static void offer(struct io_stream *stream)
{
    struct slice bytes = unconsumed(stream);
    stream->to_offer = false;
    note_kind(stream, bytes);
    if (bytes.size > 0)
        stream->consumed += stream->handler->received(stream->context, bytes);
    shrink_input(stream);
}

static void take_bytes(uv_stream_t *handle, ssize_t count, const uv_buf_t *room)
{
    struct io_stream *stream = handle->data;
    if (count == UV_ENOBUFS) {
        list_append(&stream->io->deferred, &stream->deferred_link);
        update_reading(stream);
        return;
    }
    size_t size_before = stream->input.size;
    bool is_open = count >= 0;
    if (count > 0 && stream->secure)
        is_open = secure_receive(stream, (struct slice){(uint8_t *)room->base, (size_t)count});
    else if (count > 0)
        stream->input.size += (size_t)count;
    if (stream->input.size > size_before && is_served(stream) && !stream->paused)
        offer(stream);
    else
        shrink_input(stream);
    if (!is_open) {
        stream->ended = true;
        update_reading(stream);
        stream_wake(stream);
    }
}

void stream_end_deferral(struct io_stream *stream)
{
    list_remove(&stream->deferred_link);
    stream->may_read_late = true;
    update_reading(stream);
}

static void update_reading(struct io_stream *stream)
{
    bool wanted = stream->connected && is_served(stream) && !stream->paused && !stream->ended &&
                  list_empty(&stream->deferred_link);
    if (wanted == stream->reading || stream->socket == NULL)
        return;
    stream->reading = wanted;
    if (!wanted)
        uv_read_stop(handle_of(stream));
    else if (uv_read_start(handle_of(stream), lend_room, take_bytes) != 0)
        stream_break(stream);
}

static void offer_again(struct io_stream *stream)
{
    stream->to_offer = true;
    stream_wake(stream);
    update_reading(stream);
}

void io_set_handler(struct io_stream *stream, const struct io_handler *handler, void *context)
{
    stream->handler = handler;
    stream->context = context;
    offer_again(stream);
}

void io_pause(struct io_stream *stream, bool paused)
{
    if (paused == stream->paused)
        return;
    stream->paused = paused;
    if (paused) {
        update_reading(stream);
        if (stream->write_failed)
            stream_wake(stream);
    } else {
        offer_again(stream);
    }
}

/* ---- Writing ---- */

/* Reading goes on: what the other end sent before it left is still to be offered. */
static void fail_writing(struct io_stream *stream)
{
    stream->write_failed = true;
    buffer_release(&stream->waiting);
    if (stream->connected)
        shutdown(socket_descriptor(stream->socket), SHUT_RDWR);
    stream_wake(stream);
}

void stream_break(struct io_stream *stream)
{
    stream->ended = true;
    fail_writing(stream);
}

static void report_drained(struct io_stream *stream)
{
    stream->to_drain = false;
    if (is_served(stream) && stream->handler->drained != NULL && io_unsent(stream) == 0)
        stream->handler->drained(stream->context);
}

static void written(uv_write_t *request, int status);

static void write_waiting(struct io_stream *stream)
{
    struct socket *socket = stream->socket;
    if (stream->waiting.size == 0 || !stream->connected || socket->writing.size > 0)
        return;
    socket->writing = stream->waiting;
    stream->waiting = (struct buffer){0};
    uv_buf_t bytes = {(char *)socket->writing.data, socket->writing.size};
    if (uv_write(&socket->write, handle_of(stream), &bytes, 1, written) != 0)
        fail_writing(stream);
}

static void written(uv_write_t *request, int status)
{
    struct socket *socket = CONTAINER_OF(request, struct socket, write);
    struct io_stream *stream = socket->tcp.data;
    buffer_release(&socket->writing);
    if (stream == NULL || stream->io->stopped || stream->output_ended)
        return;
    if (status != 0)
        fail_writing(stream);
    else if (stream->waiting.size > 0)
        write_waiting(stream);
    else
        report_drained(stream);
}

/* Returns how many bytes the kernel took. */
static size_t write_now(struct io_stream *stream, const struct slice *parts, size_t count)
{
    uv_buf_t vector[PARTS_AT_ONCE];
    unsigned used = 0;
    for (; used < count && used < PARTS_AT_ONCE; used++)
        vector[used] = (uv_buf_t){(char *)parts[used].data, parts[used].size};
    int taken = uv_try_write(handle_of(stream), vector, used);
    if (taken < 0 && taken != UV_EAGAIN)
        fail_writing(stream);
    return taken < 0 ? 0 : (size_t)taken;
}

void stream_write(struct io_stream *stream, const struct slice *parts, size_t count)
{
    if (stream->io->stopped || stream->write_failed)
        return;
    bool clear = stream->connected && stream->socket->writing.size == 0;
    size_t taken = clear ? write_now(stream, parts, count) : 0;
    if (stream->write_failed)
        return;
    for (size_t i = 0; i < count; i++) {
        if (taken < parts[i].size)
            put_raw(&stream->waiting, parts[i].data + taken, parts[i].size - taken);
        taken -= taken < parts[i].size ? taken : parts[i].size;
    }
    write_waiting(stream);
}

void io_send(struct io_stream *stream, const struct slice *parts, size_t count)
{
    if (stream->io->stopped || stream->write_failed || count == 0)
        return;
    note_kind(stream, parts[0]);
    for (size_t i = 0; i < count; i++)
        stream->sent_bytes += parts[i].size;
    if (stream->is_local)
        local_write(stream, parts, count);
    else if (stream->secure)
        secure_send(stream, parts, count);
    else
        stream_write(stream, parts, count);
}

size_t io_unsent(const struct io_stream *stream)
{
    if (stream->is_local)
        return local_unsent(stream);
    size_t in_flight = stream->socket ? uv_stream_get_write_queue_size(handle_of(stream)) : 0;
    return stream->waiting.size + in_flight + (stream->secure ? stream->secure->early.size : 0);
}

/* What the kernel holds until the other host confirms it, or -1. */
static int unacknowledged(const struct io_stream *stream)
{
    int bytes;
    return stream->connected && ioctl(socket_descriptor(stream->socket), SIOCOUTQ, &bytes) == 0
               ? bytes
               : -1;
}

/* Under TLS the pending bytes are ciphertext, which is longer than its text. The record that they
 * cut in two cannot be read at all. */
uint64_t io_acknowledged(const struct io_stream *stream)
{
    int in_kernel = unacknowledged(stream);
    if (in_kernel < 0 || stream->write_failed || stream->output_ended)
        return 0;
    uint64_t pending = io_unsent(stream) + (uint64_t)in_kernel;
    if (stream->secure && pending > 0)
        pending += TLS_RECORD_BYTES;
    return stream->sent_bytes - lesser(pending, stream->sent_bytes);
}

/* A write that is under way fails at once, which frees its bytes. */
void io_end_output(struct io_stream *stream)
{
    secure_end(stream, stream->connected && io_unsent(stream) == 0);
    stream->output_ended = true;
    buffer_release(&stream->waiting);
    if (stream->connected)
        shutdown(socket_descriptor(stream->socket), SHUT_WR);
}

/* ---- Beginning and end ---- */

struct io_stream *stream_new(struct io *io)
{
    struct io_stream *stream = must_alloc(sizeof *stream);
    stream->io = io;
    list_init(&stream->link);
    list_init(&stream->pending_link);
    list_init(&stream->deferred_link);
    list_init(&stream->lookup_link);
    list_append(&io->streams, &stream->link);
    return stream;
}

void stream_connected(struct io_stream *stream)
{
    stream->connected = true;
    buffer_release(&stream->candidates);
    update_reading(stream);
    write_waiting(stream);
}

static void disconnect(struct io_stream *stream)
{
    list_remove(&stream->lookup_link);
    list_remove(&stream->deferred_link);
    local_disconnect(stream);
    socket_close(stream->socket);
    stream->socket = NULL;
    stream->connected = false;
}

static void free_stream(struct io_stream *stream)
{
    disconnect(stream);
    secure_end(stream, false);
    list_remove(&stream->link);
    list_remove(&stream->pending_link);
    stream->consumed = stream->input.size;
    shrink_input(stream);
    buffer_release(&stream->waiting);
    buffer_release(&stream->candidates);
    io_timer_free(stream->linger);
    free(stream);
}

/* The memory goes at the end of the turn, since a callback of this stream may be running. */
static void close_now(void *context)
{
    struct io_stream *stream = context;
    stream->closed = true;
    disconnect(stream);
    stream_wake(stream);
}

static size_t discard(void *context, struct slice bytes)
{
    (void)context;
    return bytes.size;
}

/* Bytes that arrive for a closed socket make the kernel drop what it has not yet sent. */
static bool must_linger(const struct io_stream *stream)
{
    return is_served(stream) && !stream->ended && !stream->write_failed && io_unsent(stream) == 0 &&
           unacknowledged(stream) > 0;
}

void io_close(struct io_stream *stream)
{
    static const struct io_handler lingering = {.received = discard, .closed = close_now};
    secure_end(stream, stream->connected && io_unsent(stream) == 0);
    if (!must_linger(stream)) {
        close_now(stream);
        return;
    }
    shutdown(socket_descriptor(stream->socket), SHUT_WR);
    stream->linger = io_timer_new(stream->io, close_now, stream);
    io_timer_set(stream->linger, io_monotonic_ms(stream->io) + LINGER_MS);
    stream->paused = false;
    io_set_handler(stream, &lingering, stream);
}

static bool has_ended(const struct io_stream *stream)
{
    return stream->paused ? stream->write_failed : stream->ended && !stream->to_offer;
}

static void serve_pending_stream(struct io_stream *stream)
{
    if (stream->closed) {
        free_stream(stream);
        return;
    }
    if (stream->socket == NULL && stream->candidates.size > 0)
        connect_next(stream);
    if (is_served(stream) && !stream->paused && stream->to_offer)
        offer(stream);
    if (is_served(stream) && !stream->paused && stream->is_local && local_read(stream))
        offer(stream);
    if (stream->to_drain)
        report_drained(stream);
    if (is_served(stream) && has_ended(stream)) {
        stream->close_reported = true;
        update_reading(stream);
        stream->handler->closed(stream->context);
    }
}

static void serve_pending(void *context)
{
    struct io *io = context;
    struct list due;
    list_init(&due);
    list_splice(&due, &io->pending);
    while (!list_empty(&due)) {
        struct list *link = due.next;
        list_remove(link);
        if (!io->stopped)
            serve_pending_stream(CONTAINER_OF(link, struct io_stream, pending_link));
    }
}

void streams_start(struct io *io)
{
    list_init(&io->listeners);
    list_init(&io->streams);
    list_init(&io->lookups);
    list_init(&io->pending);
    io->serve_pending = io_timer_new(io, serve_pending, io);
    pace_start(io);
}

void streams_halt(struct io *io)
{
    LIST_EACH(link, &io->streams)
    {
        disconnect(CONTAINER_OF(link, struct io_stream, link));
    }
}

void streams_free(struct io *io)
{
    LIST_EACH(link, &io->streams)
    {
        free_stream(CONTAINER_OF(link, struct io_stream, link));
    }
    while (io->spare_count > 0)
        buffer_release(&io->spares[--io->spare_count]);
    io_timer_free(io->serve_pending);
    io_timer_free(io->resume_deferred);
    secure_free(io);
}
