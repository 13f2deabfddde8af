/* Runs libmicrohttpd on the node's loop. */
#include "node/gateway/http/bridge.h"
#include "node/gateway/http/exchange.h"
#include "node/uv/loop.h"

#include <stdlib.h>
#include <sys/socket.h>

enum {
    CONNECTIONS_MAX = 4096,
    IDLE_S = 30,
    CONNECTION_BYTES = HEAD_BYTES_MAX + (16 << 10), /* See check_head_size. */
    STOP_POLL_MS = 10,
    STOP_WITHIN_MS = 2000,
};

struct http {
    struct http_gateway gateway;
    struct MHD_Daemon *daemon;
    uv_poll_t poll;
    struct list bridges;
    bool closed_connection; /* In this run. */

    struct io_timer *stop_timer;
    uint64_t stop_by_ms;
    bool was_idle;
    void (*stopped)(void *context);
    void *stopped_context;
};

/* At its limit of connections libmicrohttpd stops watching the listening socket, and starts again
 * only in the run after one has closed. Nothing else would cause that run if all closed at once. */
static void run(void *context)
{
    struct http *http = context;
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;
    http->closed_connection = false;
    MHD_run(http->daemon);
    if (http->closed_connection || MHD_get_timeout(http->daemon, &wait_ms) == MHD_YES)
        io_timer_set(http->gateway.run,
                     wait_ms ? io_monotonic_ms(http->gateway.io) + wait_ms : IO_SOON);
}

static void on_events(uv_poll_t *poll, int status, int events)
{
    struct http *http = poll->data;
    (void)status;
    (void)events;
    io_timer_set(http->gateway.run, IO_SOON);
}

static void on_connection(void *context, struct MHD_Connection *connection, void **socket_context,
                          enum MHD_ConnectionNotificationCode what)
{
    struct http *http = context;
    if (what != MHD_CONNECTION_NOTIFY_STARTED) {
        free(*socket_context);
        http->closed_connection = true;
        return;
    }
    int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct io_source *source = *socket_context = must_alloc(sizeof *source);
    *source = io_is_secure(http->gateway.io) ? bridges_source(&http->bridges, socket)
                                             : io_source_of_descriptor(socket);
    if (io_is_crowded(http->gateway.io, socket))
        shutdown(socket, SHUT_RDWR);
}

static void admit_secure(void *context, struct io_stream *stream, bool crowded)
{
    static const struct sockaddr local = {.sa_family = AF_UNIX};
    struct http *http = context;
    if (crowded) {
        io_close(stream);
        return;
    }
    int socket = bridge_open(http->gateway.io, &http->bridges, stream, IDLE_S * 1000);
    /* libmicrohttpd closes a socket that it cannot take, and that ends the bridge. */
    if (socket >= 0 && MHD_add_connection(http->daemon, socket, &local, sizeof local) == MHD_YES)
        io_timer_set(http->gateway.run, IO_SOON);
}

/* Without a `socket` it serves only the connections that it is given. */
static struct MHD_Daemon *start_daemon(struct http *http, int socket)
{
    struct http_gateway *gateway = &http->gateway;
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, IDLE_S, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES, NULL},
        {socket < 0 ? MHD_OPTION_END : MHD_OPTION_LISTEN_SOCKET, socket, NULL},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags =
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (socket < 0 ? MHD_USE_NO_LISTEN_SOCKET : 0);
    return MHD_start_daemon(flags, 0, NULL, NULL, exchange_advance, gateway, MHD_OPTION_ARRAY,
                            options, MHD_OPTION_URI_LOG_CALLBACK, exchange_new, gateway,
                            MHD_OPTION_NOTIFY_COMPLETED, exchange_free, gateway,
                            MHD_OPTION_NOTIFY_CONNECTION, on_connection, http, MHD_OPTION_END);
}

struct http *http_open(struct io *io, const struct http_config *config,
                       const struct replica *replica, struct problem *problem)
{
    struct http *http = must_alloc(sizeof *http);
    int socket = io_is_secure(io) ? -1 : io_listening_socket(config->address, problem);
    if (io_is_secure(io) ? !io_listen(io, config->address, admit_secure, http, problem)
                         : socket < 0) {
        free(http);
        return NULL;
    }
    list_init(&http->bridges);
    http->gateway = (struct http_gateway){.io = io, .config = *config, .replica = replica};
    list_init(&http->gateway.exchanges);
    http->daemon = start_daemon(http, socket);
    if (!http->daemon) {
        free(http);
        problem_set(problem, "libmicrohttpd cannot serve %s; check the limit on open files",
                    config->address);
        return NULL;
    }
    http->gateway.run = io_timer_new(io, run, http);
    pool_open(&http->gateway);
    uv_poll_init(io_uv_loop(io), &http->poll,
                 MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    http->poll.data = http;
    uv_poll_start(&http->poll, UV_READABLE, on_events);
    io_log(io, IO_INFO, "serving HTTP and the console on %s", config->address);
    return http;
}

/* ---- Stopping ---- */

static void end_long_polls(struct http_gateway *gateway)
{
    gateway->stopping = true;
    LIST_EACH(link, &gateway->exchanges)
    {
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
        if (exchange->abandon)
            exchange->abandon(exchange);
    }
}

/* A request that is still arriving has had no effect, and is not waited for. */
static bool is_idle(struct http *http)
{
    LIST_EACH(link, &http->gateway.exchanges)
    {
        const struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
        if (exchange->suspended || exchange->response)
            return false;
    }
    return http->gateway.pool_size == 0 && !bridges_are_sending(&http->bridges);
}

/* Idle must be seen twice, so that a last response has time to cross its bridge. */
static void poll_stop(void *context)
{
    struct http *http = context;
    uint64_t now_ms = io_monotonic_ms(http->gateway.io);
    bool was_idle = http->was_idle;
    http->was_idle = is_idle(http);
    if ((was_idle && http->was_idle) || now_ms >= http->stop_by_ms)
        http->stopped(http->stopped_context);
    else
        io_timer_set(http->stop_timer, now_ms + STOP_POLL_MS);
}

void http_stop(struct http *http, void (*stopped)(void *context), void *context)
{
    if (!http) {
        stopped(context);
        return;
    }
    INVARIANT(!http->stop_timer);
    http->stopped = stopped;
    http->stopped_context = context;
    http->stop_by_ms = io_monotonic_ms(http->gateway.io) + STOP_WITHIN_MS;
    http->stop_timer = io_timer_new(http->gateway.io, poll_stop, http);
    end_long_polls(&http->gateway);
    io_timer_set(http->gateway.sweep, IO_SOON);
    io_timer_set(http->stop_timer, IO_SOON);
}

static void on_poll_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void http_free(struct http *http)
{
    if (!http)
        return;
    /* libmicrohttpd cannot stop while an exchange waits. Freeing the clients fails their calls,
     * which gives each exchange its response, and two more runs build and send those. */
    end_long_polls(&http->gateway);
    pool_close(&http->gateway);
    MHD_run(http->daemon);
    MHD_run(http->daemon);
    bridges_close(&http->bridges);
    uv_close((uv_handle_t *)&http->poll, on_poll_closed);
    MHD_stop_daemon(http->daemon);
    INVARIANT(list_empty(&http->gateway.exchanges));
    io_timer_free(http->gateway.run);
    io_timer_free(http->stop_timer);
}
