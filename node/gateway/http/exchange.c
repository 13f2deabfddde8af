/* A request's way from its first line to its response. */
#include "node/gateway/http/exchange.h"
#include "wire/base/units.h"
#include "wire/limits.h"

#include <poll.h>
#include <stdlib.h>
#include <strings.h>

enum { SMALL_BODY = 16 << 10 };

/* What libmicrohttpd keeps for each header, cookie and argument, besides its text. */
enum { FIELD_COST = 64 };

/* A client that talks to a proxy sends a whole URL, which a server must accept too (RFC
 * 9112, 3.2.2). */
static void set_target(struct exchange *exchange, const char *target)
{
    if (strncasecmp(target, "http://", strlen("http://")) == 0 ||
        strncasecmp(target, "https://", strlen("https://")) == 0) {
        const char *authority = strchr(target, '/') + strlen("//");
        target = authority + strcspn(authority, "/?");
        exchange->authority = must_copy(authority, (size_t)(target - authority));
    }
    bool lacks_path = exchange->authority && target[0] != '/';
    exchange->target = must_copy(target - lacks_path, strlen(target) + lacks_path);
    if (lacks_path)
        exchange->target[0] = '/';
}

void *exchange_new(void *gateway, const char *target, struct MHD_Connection *connection)
{
    struct exchange *exchange = must_alloc(sizeof *exchange);
    exchange->gateway = gateway;
    exchange->connection = connection;
    set_target(exchange, target ? target : "");
    list_init(&exchange->link);
    list_append(&exchange->gateway->exchanges, &exchange->link);
    return exchange;
}

void exchange_free(void *gateway, struct MHD_Connection *connection, void **context,
                   enum MHD_RequestTerminationCode why)
{
    struct exchange *exchange = *context;
    (void)gateway;
    (void)connection;
    (void)why;
    if (!exchange)
        return;
    /* A callback of the cluster's client would otherwise come for a freed exchange. */
    INVARIANT(!exchange->suspended);
    exchange_charge(exchange, 0);
    pool_return(exchange);
    if (exchange->response)
        MHD_destroy_response(exchange->response);
    list_remove(&exchange->link);
    parameters_free(exchange);
    buffer_release(&exchange->body);
    free(exchange->target);
    free(exchange->authority);
    free(exchange);
    *context = NULL;
}

const char *exchange_header(const struct exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

struct io_source exchange_source(const struct exchange *exchange)
{
    const struct io_source *source =
        MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
            ->socket_context;
    return *source;
}

bool exchange_caller_left(const struct exchange *exchange)
{
    struct pollfd watch = {
        MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
            ->connect_fd,
        POLLRDHUP, 0};
    return poll(&watch, 1, 0) > 0;
}

void exchange_charge(struct exchange *exchange, size_t bytes)
{
    memory_budget_charge(exchange->gateway->config.memory, MEMORY_HTTP_BODIES,
                         &exchange->held_bytes, bytes);
}

static bool check_room(struct exchange *exchange, uint64_t bytes)
{
    /* What the exchange holds itself does not count, so that a body that has begun can end. */
    size_t own = exchange->held_bytes;
    exchange_charge(exchange, 0);
    bool allowed = memory_budget_allows(exchange->gateway->config.memory, MEMORY_HTTP_BODIES);
    exchange_charge(exchange, own);
    return bytes <= SMALL_BODY || allowed ||
           respond_error(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "not-done",
                         "too many large bodies are on their way; try again");
}

bool exchange_reserve(struct exchange *exchange, size_t bytes)
{
    if (!check_room(exchange, bytes))
        return false;
    exchange_charge(exchange, bytes);
    return true;
}

static bool check_body_size(struct exchange *exchange, uint64_t size)
{
    if (size > 0 && !exchange->route->takes_body)
        return respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                             "%s %s takes no body; give its arguments in the query",
                             exchange->route->method, exchange->route->path);
    if (size > LIMIT_BODY)
        return respond_error(exchange, MHD_HTTP_CONTENT_TOO_LARGE, "limit",
                             "the body is over the limit of 16 MiB; send it in parts");
    return check_room(exchange, size);
}

static enum MHD_Result add_field_cost(void *context, enum MHD_ValueKind kind, const char *name,
                                      size_t name_size, const char *value, size_t value_size)
{
    size_t *cost = context;
    (void)value;
    /* Cookies are copied before they are split, and trailers are not part of the head. */
    bool has_own_text = kind == MHD_FOOTER_KIND ||
                        (kind == MHD_HEADER_KIND && strcasecmp(name, MHD_HTTP_HEADER_COOKIE) == 0);
    *cost += FIELD_COST + (has_own_text ? name_size + value_size : 0);
    return MHD_YES;
}

/* libmicrohttpd builds a response's headers in what the request has left of the connection's
 * memory, and closes the connection if they do not fit. So a request that would leave too little is
 * refused before it can take effect. The first read may fill about half of that memory with
 * pipelined requests, however short this one is. */
static bool check_head_size(struct exchange *exchange)
{
    size_t cost =
        MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)
            ->header_size;
    if (cost < HEAD_BYTES_MAX / 2)
        cost = HEAD_BYTES_MAX / 2;
    MHD_get_connection_values_n(exchange->connection,
                                (enum MHD_ValueKind)(MHD_HEADER_KIND | MHD_COOKIE_KIND |
                                                     MHD_GET_ARGUMENT_KIND | MHD_FOOTER_KIND),
                                add_field_cost, &cost);
    return cost <= HEAD_BYTES_MAX ||
           respond_error(exchange, MHD_HTTP_REQUEST_HEADER_FIELDS_TOO_LARGE, "limit",
                         "the request line and headers are over the limit of 64 KiB; send fewer or "
                         "shorter ones");
}

static void begin(struct exchange *exchange, const char *method)
{
    uint64_t announced = 0;
    exchange->begun = true;
    if (!origin_check(exchange) || !routes_choose(exchange, method) ||
        !parameters_read_query(exchange))
        return;
    units_parse_count(slice_of(exchange_header(exchange, "Content-Length")), &announced);
    check_body_size(exchange, announced);
}

/* libmicrohttpd takes no response in mid-body, so after a refusal the rest is read and dropped. */
static void take_upload(struct exchange *exchange, const char *upload, size_t size)
{
    if (exchange->response || !check_body_size(exchange, exchange->body.size + size)) {
        buffer_release(&exchange->body);
        return;
    }
    put_raw(&exchange->body, upload, size);
    exchange_charge(exchange, exchange->body.size);
}

enum MHD_Result exchange_advance(void *gateway, struct MHD_Connection *connection, const char *url,
                                 const char *method, const char *version, const char *upload,
                                 size_t *upload_size, void **context)
{
    struct exchange *exchange = *context;
    (void)gateway;
    (void)url;
    (void)version;
    if (!exchange->begun) {
        begin(exchange, method);
        /* Only a caller that waits to be told is spared its upload. Another might not read the
         * response before its own write failed. */
        if (!exchange->response || !exchange_header(exchange, "Expect"))
            return MHD_YES;
    } else if (*upload_size > 0) {
        take_upload(exchange, upload, *upload_size);
        *upload_size = 0;
        return MHD_YES;
    } else if (!exchange->response && check_head_size(exchange)) {
        INVARIANT(exchange->route && !exchange->suspended);
        exchange->route->serve(exchange);
        buffer_release(&exchange->body);
    }
    if (exchange->response)
        return MHD_queue_response(connection, exchange->status, exchange->response);
    exchange->suspended = true;
    MHD_suspend_connection(connection);
    return MHD_YES;
}
