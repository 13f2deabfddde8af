/* Requests with the same credentials share one client, and so one session and one login. */
#include "node/gateway/http/exchange.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>

enum { POOL_MAX = 256, IDLE_MS = 60000, SWEEP_MS = 1000 };

struct pooled {
    struct list link;
    struct http_gateway *gateway;
    qc_client *client;
    char *authorization; /* The header, or "". */
    bool local;
    bool retired; /* Lent no more. */
    bool closing, closed;
    size_t borrowers;
    uint64_t returned_ms;
};

static void free_pooled(struct pooled *pooled)
{
    qc_free(pooled->client);
    list_remove(&pooled->link);
    pooled->gateway->pool_size--;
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

/* Those that are in use do not count, or a flood of failing logins would drive out good ones. */
static size_t count_idle(struct http_gateway *gateway)
{
    size_t idle = 0;
    LIST_EACH(link, &gateway->pool)
    {
        const struct pooled *pooled = CONTAINER_OF(link, struct pooled, link);
        idle += pooled->borrowers == 0 && !pooled->retired;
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
        bool stale = now_ms - pooled->returned_ms > IDLE_MS || crowded;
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
}

static struct pooled *find(struct http_gateway *gateway, const char *authorization, bool local)
{
    size_t size = strlen(authorization);
    LIST_EACH(link, &gateway->pool)
    {
        struct pooled *pooled = CONTAINER_OF(link, struct pooled, link);
        if (!pooled->retired && pooled->local == local && strlen(pooled->authorization) == size &&
            CRYPTO_memcmp(pooled->authorization, authorization, size) == 0)
            return pooled;
    }
    return NULL;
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

static qc_client *open_client(struct exchange *exchange, bool with_user, bool local)
{
    const struct http_gateway *gateway = exchange->gateway;
    const char *own = gateway->config.own_address;
    struct embedded_servers servers = gateway->config.servers;
    if (local)
        servers.addresses = own;
    char name[128];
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

static struct pooled *add(struct exchange *exchange, const char *authorization, bool local)
{
    struct http_gateway *gateway = exchange->gateway;
    qc_client *client =
        gateway->pool_size < POOL_MAX ? open_client(exchange, authorization[0], local) : NULL;
    if (!client && !exchange->response)
        respond_error(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "not-done",
                      "over %d different logins are in use on this node; try again", POOL_MAX);
    if (!client)
        return NULL;
    struct pooled *pooled = must_alloc(sizeof *pooled);
    pooled->gateway = gateway;
    pooled->client = client;
    pooled->authorization = must_copy(authorization, strlen(authorization));
    pooled->local = local;
    list_init(&pooled->link);
    list_append(&gateway->pool, &pooled->link);
    if (gateway->pool_size++ == 0)
        io_timer_set(gateway->sweep, io_monotonic_ms(gateway->io) + SWEEP_MS);
    return pooled;
}

qc_client *pool_lend(struct exchange *exchange, bool local)
{
    const char *header = exchange_header(exchange, MHD_HTTP_HEADER_AUTHORIZATION);
    const char *authorization = header ? header : "";
    struct pooled *pooled = find(exchange->gateway, authorization, local);
    exchange->pooled = pooled ? pooled : add(exchange, authorization, local);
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

void pool_return(struct exchange *exchange)
{
    if (!exchange->pooled)
        return;
    exchange->pooled->borrowers--;
    exchange->pooled->returned_ms = io_monotonic_ms(exchange->gateway->io);
    /* Many libraries try each request without credentials first, so refusals must not pile up. */
    if (exchange->pooled->retired)
        io_timer_set(exchange->gateway->sweep, IO_SOON);
}
