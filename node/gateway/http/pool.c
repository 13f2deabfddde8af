/* Requests from one host with the same credentials share one client, and so one session and one
 * login. A connection that receives has a client to itself, so that it can be found and kicked. */
#include "client/net/transport.h"
#include "node/gateway/http/exchange.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

enum { POOL_MAX = 256, PENDING_LOGINS_MAX = 64, IDLE_MS = 60000, SWEEP_MS = 1000 };
enum { RECEIVERS_MAX = 256, RECEIVER_IDLE_MS = 3000 };

struct pooled {
    struct list link;
    struct http_gateway *gateway;
    qc_client *client;
    char *authorization;     /* The header, or "". */
    struct io_source source; /* Of the request that opened it. */
    bool local;
    bool is_receiver;
    bool repeats_login; /* Another had these credentials, so it is no further guess. */
    bool retired;       /* Not lent to further requests. */
    bool closing, closed;
    size_t borrowers;
    uint64_t returned_ms;
};

static void free_pooled(struct pooled *pooled)
{
    qc_free(pooled->client);
    INVARIANT(pooled->gateway->pool_size > 0);
    list_remove(&pooled->link);
    pooled->gateway->pool_size--;
    pooled->gateway->receiver_count -= pooled->is_receiver;
    explicit_bzero(pooled->authorization, strlen(pooled->authorization));
    free(pooled->authorization);
    free(pooled);
}

static void note_closed(void *context, const qc_result *result)
{
    struct pooled *pooled = context;
    (void)result;
    pooled->closed = true;
    io_timer_set(pooled->gateway->sweep, IO_SOON);
}

/* Clients that are in use do not count, or a flood of failing logins would drive out good ones. */
static size_t count_idle(struct http_gateway *gateway)
{
    size_t idle = 0;
    LIST_EACH(link, &gateway->pool)
    {
        const struct pooled *pooled = CONTAINER_OF(link, struct pooled, link);
        idle += pooled->borrowers == 0 && !pooled->retired && !pooled->is_receiver;
    }
    return idle;
}

static void sweep(void *context)
{
    struct http_gateway *gateway = context;
    uint64_t now_ms = io_monotonic_ms(gateway->io);
    bool crowded = count_idle(gateway) > POOL_MAX / 2;
    LIST_EACH(link, &gateway->pool)
    {
        struct pooled *pooled = CONTAINER_OF(link, struct pooled, link);
        uint64_t idle_ms = pooled->is_receiver ? RECEIVER_IDLE_MS : IDLE_MS;
        bool stale = now_ms - pooled->returned_ms > idle_ms || crowded || gateway->stopping;
        if (pooled->borrowers == 0 && !pooled->closing && (pooled->retired || stale)) {
            pooled->retired = pooled->closing = true;
            pooled->closed = qc_close_async(pooled->client, note_closed, pooled) != QC_OK;
        }
        if (pooled->closed)
            free_pooled(pooled);
    }
    if (gateway->pool_size > 0)
        io_timer_set(gateway->sweep, now_ms + SWEEP_MS);
}

void pool_open(struct http_gateway *gateway)
{
    list_init(&gateway->pool);
    gateway->sweep = io_timer_new(gateway->io, sweep, gateway);
}

void pool_close(struct http_gateway *gateway)
{
    LIST_EACH(link, &gateway->pool)
    {
        free_pooled(CONTAINER_OF(link, struct pooled, link));
    }
    LIST_EACH(link, &gateway->exchanges)
    {
        CONTAINER_OF(link, struct exchange, link)->pooled = NULL;
    }
    io_timer_free(gateway->sweep);
    login_limit_release(&gateway->login_limit);
}

static size_t count_shared(const struct http_gateway *gateway)
{
    return gateway->pool_size - gateway->receiver_count;
}

static bool has_login(const struct pooled *pooled, const char *authorization, bool local)
{
    size_t size = strlen(authorization);
    return !pooled->retired && pooled->local == local && strlen(pooled->authorization) == size &&
           CRYPTO_memcmp(pooled->authorization, authorization, size) == 0;
}

static bool set_credentials(struct exchange *exchange, qc_options *options)
{
    char *password = NULL;
    char *user = MHD_basic_auth_get_username_password(exchange->connection, &password);
    bool set = user && password && qc_options_set_user(options, user, password) == QC_OK;
    MHD_free(user);
    MHD_free(password);
    return set || respond_error(exchange, MHD_HTTP_UNAUTHORIZED, "login",
                                "Authorization must be Basic, with a user and a password");
}

static qc_client *open_client(struct exchange *exchange, bool with_user, bool local,
                              bool is_receiver)
{
    const struct http_gateway *gateway = exchange->gateway;
    const char *own = gateway->config.own_address;
    struct embedded_servers servers = gateway->config.servers;
    if (local)
        servers.addresses = own;
    char name[128];
    /* The name outlasts the session, as that of the holder of a receipt. */
    if (is_receiver)
        snprintf(name, sizeof name, "http:%s", exchange_source(exchange).address);
    else
        snprintf(name, sizeof name, "http@%s", own);
    qc_options *options = qc_options_new();
    qc_options_set_name(options, name);
    qc_options_set_local(options, local);
    qc_client *client = NULL;
    if (!with_user || set_credentials(exchange, options))
        client = embedded_client_open(gateway->io, servers, options);
    qc_options_free(options);
    return client;
}

static struct pooled *add(struct exchange *exchange, const char *authorization, bool local,
                          bool is_receiver)
{
    struct http_gateway *gateway = exchange->gateway;
    qc_client *client = is_receiver || count_shared(gateway) < POOL_MAX
                            ? open_client(exchange, authorization[0], local, is_receiver)
                            : NULL;
    if (!client && !exchange->response)
        respond_error(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "not-done",
                      "over %d different logins are in use on this node; try again", POOL_MAX);
    if (!client)
        return NULL;
    struct pooled *pooled = must_alloc(sizeof *pooled);
    pooled->gateway = gateway;
    pooled->client = client;
    pooled->authorization = must_copy(authorization, strlen(authorization));
    pooled->source = exchange_source(exchange);
    embedded_client_set_source(client, &gateway->config.servers, "http", pooled->source);
    pooled->local = local;
    pooled->is_receiver = is_receiver;
    gateway->receiver_count += is_receiver;
    list_init(&pooled->link);
    list_append(&gateway->pool, &pooled->link);
    if (gateway->pool_size++ == 0)
        io_timer_set(gateway->sweep, io_monotonic_ms(gateway->io) + SWEEP_MS);
    return pooled;
}

static struct pooled *find_or_add(struct exchange *exchange, const char *authorization, bool local)
{
    struct http_gateway *gateway = exchange->gateway;
    struct io_source source = exchange_source(exchange);
    struct pooled *same_host = NULL, *other_host = NULL;
    bool receives = exchange->route->serve == serve_receive, is_known = false;
    LIST_EACH(link, &gateway->pool)
    {
        struct pooled *pooled = CONTAINER_OF(link, struct pooled, link);
        if (!has_login(pooled, authorization, local))
            continue;
        is_known = true;
        if (pooled->is_receiver && strcmp(pooled->source.address, source.address) == 0)
            return pooled;
        if (!pooled->is_receiver)
            *(strcmp(pooled->source.text, source.text) == 0 ? &same_host : &other_host) = pooled;
    }
    bool is_receiver = receives && gateway->receiver_count < RECEIVERS_MAX;
    if (!is_receiver && same_host)
        return same_host;
    /* Half of the pool is kept for different logins. */
    if (!is_receiver && other_host && count_shared(gateway) >= POOL_MAX / 2)
        return other_host;
    struct pooled *added = add(exchange, authorization, local, is_receiver);
    if (added)
        added->repeats_login = is_known;
    return added;
}

/* The cluster limits failed logins too, but never sees a guess that matches a client in the pool.
 * Logins that have no answer yet are bounded, or a burst of guesses would outrun the count. */
static bool check_source(struct exchange *exchange)
{
    struct http_gateway *gateway = exchange->gateway;
    struct io_source source = exchange_source(exchange);
    struct problem problem;
    size_t pending = 0;
    if (!login_limit_allows(&gateway->login_limit, source.text, io_monotonic_ms(gateway->io),
                            &problem))
        return respond_error(exchange, MHD_HTTP_TOO_MANY_REQUESTS, "limit", "%s", problem.text);
    LIST_EACH(link, &gateway->pool)
    {
        const struct pooled *pooled = CONTAINER_OF(link, struct pooled, link);
        pending += !pooled->retired && !pooled->repeats_login &&
                   !client_has_logged_in(pooled->client) &&
                   strcmp(pooled->source.text, source.text) == 0;
    }
    return pending < PENDING_LOGINS_MAX ||
           respond_error(exchange, MHD_HTTP_TOO_MANY_REQUESTS, "limit",
                         "%d different logins from %s are being checked; try again",
                         PENDING_LOGINS_MAX, source.text);
}

qc_client *pool_lend(struct exchange *exchange, bool local)
{
    INVARIANT(!exchange->pooled);
    if (exchange->gateway->stopping) {
        respond_stopping(exchange);
        return NULL;
    }
    const char *header = exchange_header(exchange, MHD_HTTP_HEADER_AUTHORIZATION);
    const char *authorization = header ? header : "";
    if (header && !check_source(exchange))
        return NULL;
    exchange->pooled = find_or_add(exchange, authorization, local);
    if (!exchange->pooled)
        return NULL;
    exchange->pooled->borrowers++;
    return exchange->pooled->client;
}

qc_client *pool_client(const struct exchange *exchange)
{
    return exchange->pooled->client;
}

void pool_retire(struct exchange *exchange)
{
    exchange->pooled->retired = true;
}

void pool_note_refusal(struct exchange *exchange, qc_refusal refusal)
{
    struct pooled *pooled = exchange->pooled;
    if (refusal != QC_REFUSAL_LOGIN &&
        (refusal != QC_REFUSAL_LIMIT || client_has_logged_in(pooled->client)))
        return;
    pooled->retired = true;
    if (pooled->authorization[0])
        login_limit_count_failure(&exchange->gateway->login_limit, exchange_source(exchange).text,
                                  XXH3_64bits(pooled->authorization, strlen(pooled->authorization)),
                                  io_monotonic_ms(exchange->gateway->io));
}

void pool_return(struct exchange *exchange)
{
    if (!exchange->pooled)
        return;
    INVARIANT(exchange->pooled->borrowers > 0);
    exchange->pooled->borrowers--;
    exchange->pooled->returned_ms = io_monotonic_ms(exchange->gateway->io);
    /* Many libraries try each request without credentials first, so refusals must not pile up. */
    if (exchange->pooled->retired || exchange->gateway->stopping)
        io_timer_set(exchange->gateway->sweep, IO_SOON);
}
