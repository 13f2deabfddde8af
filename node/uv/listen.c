/* Incoming connections, and the share of descriptors that they may take. */
#include "node/uv/internal.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    DESCRIPTORS_MAX = 1 << 20,
    KEPT_FOR_FILES = 256,
    KEPT_FOR_PEERS = 64,
    BACKLOG = 65535, /* The kernel cuts it to net.core.somaxconn. */
    REFUSAL_LOG_INTERVAL_MS = 10000,
};

struct listener {
    struct io *io;
    struct list link;
    struct socket *socket;
    io_accept *accept;
    void *context;
    size_t late_accepts; /* Connections to accept even if this turn has run long. */
    bool is_deferred;    /* libuv has a connection for us, and accepts no other until we take it. */
};

static int at_most(rlim_t count, int limit)
{
    return count < (rlim_t)limit ? (int)count : limit;
}

void descriptors_plan(struct io *io)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {(rlim_t)at_most(limit.rlim_max, DESCRIPTORS_MAX), limit.rlim_max};
    if (raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    io->full_at =
        at_most(limit.rlim_cur, DESCRIPTORS_MAX) - at_most(limit.rlim_cur / 4, KEPT_FOR_FILES);
    io->crowded_at = io->full_at - at_most(limit.rlim_cur / 8, KEPT_FOR_PEERS);
}

bool io_is_crowded(const struct io *io, int descriptor)
{
    return descriptor >= io->crowded_at;
}

static void log_refusals(struct io *io)
{
    if (io_monotonic_ms(io) < io->next_refusal_log_ms)
        return;
    io->next_refusal_log_ms = io_monotonic_ms(io) + REFUSAL_LOG_INTERVAL_MS;
    io_log(io, IO_WARNING,
           "refusing new clients with %d descriptors in use; raise the limit (ulimit -Hn)",
           io->crowded_at);
}

static void accept_one(struct listener *listener)
{
    uv_stream_t *handle = (uv_stream_t *)&listener->socket->tcp;
    struct io *io = listener->io;
    listener->is_deferred = false;
    struct io_stream *stream = stream_new(io);
    stream->socket = socket_new(io, stream);
    bool accepted = uv_accept(handle, (uv_stream_t *)&stream->socket->tcp) == 0;
    int descriptor = socket_descriptor(stream->socket);
    if (io_is_crowded(io, descriptor))
        log_refusals(io);
    if (!accepted || descriptor >= io->full_at) {
        io_close(stream);
        return;
    }
    stream_connected(stream);
    secure_accept(stream);
    listener->accept(listener->context, stream, io_is_crowded(io, descriptor));
}

static void on_connection(uv_stream_t *handle, int status)
{
    struct listener *listener = handle->data;
    if (status != 0 || listener->io->stopped)
        return;
    listener->is_deferred = pace_is_late(listener->io) && listener->late_accepts == 0;
    listener->late_accepts -= listener->late_accepts > 0;
    if (!listener->is_deferred)
        accept_one(listener);
}

void listeners_resume(struct io *io, size_t late_accepts)
{
    LIST_EACH(link, &io->listeners)
    {
        struct listener *listener = CONTAINER_OF(link, struct listener, link);
        listener->late_accepts = late_accepts;
        if (listener->is_deferred)
            accept_one(listener);
    }
}

/* A name with several addresses is listened to on the first. */
static bool resolve(const char *text, struct sockaddr_storage *first, struct problem *problem)
{
    struct address address;
    if (!address_parse(slice_of(text), &address, problem))
        return false;
    struct buffer found = {0};
    int error = socket_resolve(&address, 0, &found);
    if (error == 0)
        memcpy(first, found.data, sizeof *first);
    else
        problem_set(problem, "cannot resolve %s: %s; check the name, or give an IP address",
                    address.host, gai_strerror(error));
    buffer_release(&found);
    return error == 0;
}

bool io_is_loopback(const char *address, bool *loopback, struct problem *problem)
{
    union {
        struct sockaddr_storage any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } first = {0};
    if (!resolve(address, &first.any, problem))
        return false;
    if (first.any.ss_family == AF_INET6)
        *loopback = IN6_IS_ADDR_LOOPBACK(&first.v6.sin6_addr);
    else
        *loopback = ntohl(first.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return true;
}

int io_listening_socket(const char *address, struct problem *problem)
{
    struct sockaddr_storage first = {0};
    if (!resolve(address, &first, problem))
        return -1;
    int descriptor = socket_open_descriptor(first.ss_family);
    if (descriptor >= 0 && bind(descriptor, (struct sockaddr *)&first, sizeof first) == 0 &&
        listen(descriptor, BACKLOG) == 0)
        return descriptor;
    problem_set(problem, "cannot listen on %s: %s; %s", address, strerror(errno),
                errno == EADDRINUSE ? "stop what uses that port, or choose another"
                                    : "choose an address of this machine and a port above 1023");
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

bool io_listen(struct io *io, const char *address, io_accept *accept, void *context,
               struct problem *problem)
{
    int descriptor = io_listening_socket(address, problem);
    if (descriptor < 0)
        return false;
    struct listener *listener = must_alloc(sizeof *listener);
    *listener = (struct listener){.io = io, .accept = accept, .context = context};
    listener->socket = socket_new(io, listener);
    list_init(&listener->link);
    list_append(&io->listeners, &listener->link);
    int error = uv_tcp_open(&listener->socket->tcp, descriptor);
    if (error == 0)
        error = uv_listen((uv_stream_t *)&listener->socket->tcp, BACKLOG, on_connection);
    else
        close(descriptor);
    return error == 0 ||
           problem_set(problem, "cannot listen on %s: %s", address, uv_strerror(error));
}

void listeners_close(struct io *io)
{
    LIST_EACH(link, &io->listeners)
    {
        struct listener *listener = CONTAINER_OF(link, struct listener, link);
        socket_close(listener->socket);
        free(listener);
    }
    list_init(&io->listeners);
}
