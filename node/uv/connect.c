/* Outgoing connections. Each name is looked up on a thread of its own, so that one whose lookup
 * hangs delays neither another peer nor the node's exit, as it would in libuv's pool. */
#include "node/uv/internal.h"

#include <stdlib.h>
#include <unistd.h>

/* Shared by the streams that want this address while it runs. */
struct lookup {
    struct io_job job;
    struct io *io; /* NULL once abandoned to its thread. */
    struct list link, streams;
    struct address address;
    struct buffer found;
    int error;
    bool finished;
};

/* Guards `io` and `finished`. It is not in struct io, since a lookup may outlive that. */
static pthread_mutex_t lookups_lock = PTHREAD_MUTEX_INITIALIZER;

static void connected(uv_connect_t *request, int status)
{
    struct io_stream *stream = request->handle->data;
    if (stream == NULL || stream->io->stopped)
        return;
    if (status == 0)
        stream_connected(stream);
    else
        connect_next(stream);
}

/* Relayed clients must not take the descriptors that are kept for peers. */
static int descriptor_limit(const struct io_stream *stream)
{
    return stream->kind == STREAM_PEER ? stream->io->full_at : stream->io->crowded_at;
}

static bool dial(struct io_stream *stream, const struct sockaddr_storage *address)
{
    int descriptor = socket_open_descriptor(address->ss_family);
    if (descriptor < 0)
        return false;
    struct socket *socket = stream->socket = socket_new(stream->io, stream);
    if (descriptor >= descriptor_limit(stream) || uv_tcp_open(&socket->tcp, descriptor) != 0) {
        close(descriptor);
        return false;
    }
    return uv_tcp_connect(&socket->connect, &socket->tcp, (const void *)address, connected) == 0;
}

void connect_next(struct io_stream *stream)
{
    struct sockaddr_storage address;
    do {
        socket_close(stream->socket);
        stream->socket = NULL;
        if (stream->candidates.size == 0) {
            stream_break(stream);
            return;
        }
        memcpy(&address, stream->candidates.data, sizeof address);
        buffer_consume(&stream->candidates, sizeof address);
    } while (!dial(stream, &address));
}

static void free_lookup(struct lookup *lookup)
{
    buffer_release(&lookup->found);
    free(lookup);
}

static void *run_lookup(void *argument)
{
    struct lookup *lookup = argument;
    lookup->error = socket_resolve(&lookup->address, 0, &lookup->found);
    pthread_mutex_lock(&lookups_lock);
    lookup->finished = true;
    if (lookup->io != NULL)
        lanes_finish(lookup->io, &lookup->job);
    else
        free_lookup(lookup);
    pthread_mutex_unlock(&lookups_lock);
    return NULL;
}

static void end_lookup(struct io_job *job, bool cancelled)
{
    struct lookup *lookup = CONTAINER_OF(job, struct lookup, job);
    if (lookup->error != 0)
        io_log(lookup->io, IO_DEBUG, "cannot resolve %s: %s", lookup->address.host,
               gai_strerror(lookup->error));
    LIST_EACH(link, &lookup->streams)
    {
        struct io_stream *stream = CONTAINER_OF(link, struct io_stream, lookup_link);
        list_remove(link);
        put_raw(&stream->candidates, lookup->found.data, lookup->found.size);
        if (!cancelled)
            connect_next(stream);
    }
    list_remove(&lookup->link);
    free_lookup(lookup);
}

static struct lookup *look_up(struct io *io, const struct address *address)
{
    LIST_EACH(link, &io->lookups)
    {
        struct lookup *lookup = CONTAINER_OF(link, struct lookup, link);
        if (strcmp(lookup->address.host, address->host) == 0 &&
            strcmp(lookup->address.port, address->port) == 0)
            return lookup;
    }
    struct lookup *lookup = must_alloc(sizeof *lookup);
    *lookup = (struct lookup){.job.done = end_lookup, .io = io, .address = *address};
    list_init(&lookup->link);
    list_init(&lookup->streams);
    list_append(&io->lookups, &lookup->link);
    pthread_t thread;
    if (thread_start(&thread, run_lookup, lookup) == 0) {
        pthread_detach(thread);
    } else {
        lookup->finished = true;
        lanes_finish(io, &lookup->job);
    }
    return lookup;
}

void lookups_abandon(struct io *io)
{
    pthread_mutex_lock(&lookups_lock);
    LIST_EACH(link, &io->lookups)
    {
        struct lookup *lookup = CONTAINER_OF(link, struct lookup, link);
        list_remove(link);
        if (!lookup->finished)
            lookup->io = NULL;
    }
    pthread_mutex_unlock(&lookups_lock);
}

struct io_stream *io_connect(struct io *io, const char *text, const struct io_handler *handler,
                             void *context)
{
    struct io_stream *stream = stream_new(io);
    io_set_handler(stream, handler, context);
    struct address address;
    if (io->stopped || !address_parse(slice_of(text), &address, NULL)) {
        stream_break(stream);
        return stream;
    }
    if (local_connect(stream, text))
        return stream;
    secure_connect(stream, text, address.host);
    if (socket_resolve(&address, AI_NUMERICHOST, &stream->candidates) == 0)
        stream_wake(stream);
    else
        list_append(&look_up(io, &address)->streams, &stream->lookup_link);
    return stream;
}

struct io_stream *io_socket_pair(struct io *io, int *descriptor)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return NULL;
    struct io_stream *stream = stream_new(io);
    stream->socket = socket_new(io, stream);
    if (io_is_crowded(io, ends[1]) || uv_tcp_open(&stream->socket->tcp, ends[0]) != 0) {
        close(ends[0]);
        close(ends[1]);
        io_close(stream);
        return NULL;
    }
    stream_connected(stream);
    *descriptor = ends[1];
    return stream;
}
