/* What the files of the HTTP gateway share. */
#ifndef NODE_GATEWAY_HTTP_EXCHANGE_H
#define NODE_GATEWAY_HTTP_EXCHANGE_H

#include "client/qclient.h"
#include "node/gateway/http/http.h"
#include "node/server/login_limit.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"
#include "wire/base/list.h"

#include <microhttpd.h>

enum { PATH_NAMES_MAX = 2, PARAMETERS_MAX = 256, ROUTE_PARAMETERS_MAX = 14 };

/* A request's line and headers. */
enum { HEAD_BYTES_MAX = 64 << 10 };

struct exchange;
struct pooled;

struct route {
    const char *method;
    const char *path; /* A segment in braces is any name, and becomes a parameter. */
    void (*serve)(struct exchange *exchange);
    const char *detail;                           /* For `serve`: a verb, or a file. */
    const char *parameters[ROUTE_PARAMETERS_MAX]; /* Of the query. A final dot makes a prefix. */
    bool takes_body;
};

struct http_gateway {
    struct io *io;
    struct http_config config;
    const struct replica *replica;
    struct io_timer *run; /* Runs libmicrohttpd. */
    struct list exchanges;
    struct list pool;
    size_t pool_size, receiver_count;
    struct io_timer *sweep;
    struct login_limit login_limit;
    size_t hash_count; /* New passwords that are being hashed. */
    bool stopping;
};

/* A request and its response. */
struct exchange {
    struct http_gateway *gateway;
    struct list link;
    struct MHD_Connection *connection;
    char *target;    /* The path and the query, still escaped. */
    char *authority; /* The host and port, if the request line had a whole URL; otherwise NULL. */
    const struct route *route;
    /* Names and values in turn, from the path and then the query, with a NULL after the last. */
    struct buffer parameters;
    struct buffer body;
    size_t held_bytes;
    bool begun, suspended;

    struct pooled *pooled;
    /* The state of a long poll or a hash, and how to end its wait when the node stops. */
    void *work;
    void (*abandon)(struct exchange *exchange);

    unsigned status;
    struct MHD_Response *response;
};

/* exchange.c: libmicrohttpd's callbacks. */
void *exchange_new(void *gateway, const char *target, struct MHD_Connection *connection);
enum MHD_Result exchange_advance(void *gateway, struct MHD_Connection *connection, const char *url,
                                 const char *method, const char *version, const char *upload,
                                 size_t *upload_size, void **exchange);
void exchange_free(void *gateway, struct MHD_Connection *connection, void **exchange,
                   enum MHD_RequestTerminationCode why);
/* Says how many bytes of bodies it holds now. */
void exchange_charge(struct exchange *exchange, size_t bytes);
/* The same for a response in the making. Responds and returns false if the others hold too much. */
bool exchange_reserve(struct exchange *exchange, size_t bytes);
/* NULL if absent. */
const char *exchange_header(const struct exchange *exchange, const char *name);
struct io_source exchange_source(const struct exchange *exchange);
/* Whether the caller has closed its connection, which libmicrohttpd does not watch meanwhile. */
bool exchange_caller_left(const struct exchange *exchange);

/* parameters.c */
void parameters_add(struct exchange *exchange, struct slice name, struct slice value);
const char *const *parameters_all(const struct exchange *exchange);
const char *parameter(const struct exchange *exchange, const char *name);
/* Each reader responds to a bad argument and returns false. An absent argument leaves the result as
 * it is. */
bool parameters_read_query(struct exchange *exchange);
bool parameter_duration(struct exchange *exchange, const char *name, int64_t *ms);
bool parameter_count(struct exchange *exchange, const char *name, uint64_t most, uint64_t *count);
bool parameter_flag(struct exchange *exchange, const char *name, bool *flag);
void parameters_free(struct exchange *exchange);

/* routes.c */
extern const struct route http_routes[];
extern const size_t http_route_count;
/* Sets the route and the path's parameters, or responds and returns false. */
bool routes_choose(struct exchange *exchange, const char *method);

/* origin_check.c: responds and returns false if a web page from elsewhere may have made the
 * request. */
bool origin_check(struct exchange *exchange);

/* respond.c: each exchange gets exactly one response. */
#define JSON_TYPE "application/json"
/* Takes over `body`. */
void respond(struct exchange *exchange, unsigned status, const char *type, struct buffer *body);
void respond_text(struct exchange *exchange, unsigned status, const char *type, struct slice text);
/* Takes over `json`. */
void respond_json(struct exchange *exchange, unsigned status, char *json);
void respond_empty(struct exchange *exchange);
/* Returns false, so that a check can end with it. */
__attribute__((format(printf, 4, 5))) bool respond_error(struct exchange *exchange, unsigned status,
                                                         const char *code, const char *format, ...);
/* For a caller that has closed its connection, or only its sending side. `done` is what was done.
 */
void respond_interrupted(struct exchange *exchange, const char *done);
bool respond_stopping(struct exchange *exchange);
/* Both respond to a failure, and say whether there was one. `status` is that of an _async call. */
bool respond_if_failed(struct exchange *exchange, const qc_result *result);
bool respond_if_not_started(struct exchange *exchange, qc_status status);

/* pool.c: clients of the cluster, one for each set of credentials. */
void pool_open(struct http_gateway *gateway);
void pool_close(struct http_gateway *gateway);
/* Lends a client to the exchange until it ends, or responds and returns NULL. */
qc_client *pool_lend(struct exchange *exchange, bool local);
qc_client *pool_client(const struct exchange *exchange);
/* If the refusal is of the client's login, counts that failure and has later requests log in anew.
 */
void pool_note_refusal(struct exchange *exchange, qc_refusal refusal);
/* Lends the exchange's client to no later request. */
void pool_retire(struct exchange *exchange);
void pool_return(struct exchange *exchange);

/* The routes' handlers. */
void serve_enqueue(struct exchange *exchange);
void serve_publish(struct exchange *exchange);
void serve_edit(struct exchange *exchange);
void serve_receive(struct exchange *exchange);
void serve_settle(struct exchange *exchange);
void serve_row(struct exchange *exchange);
void serve_list(struct exchange *exchange);
void serve_peek(struct exchange *exchange);
void serve_why(struct exchange *exchange);
void serve_totals(struct exchange *exchange);
void serve_policy(struct exchange *exchange);
void serve_password(struct exchange *exchange);
void serve_metrics(struct exchange *exchange);
void serve_health(struct exchange *exchange);
void serve_readiness(struct exchange *exchange);
void serve_console(struct exchange *exchange);

#endif
