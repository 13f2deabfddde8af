/* Adding a user and changing a password. The cluster takes only a hash, which is too slow to
 * compute on the loop. */
#include "client/admin/password.h"
#include "client/core.h"
#include "node/gateway/http/exchange.h"
#include "wire/base/text.h"
#include "wire/field.h"
#include "wire/limits.h"

#include <jansson.h>
#include <stdlib.h>

/* Logins wait for the same thread. */
enum { HASHES_MAX = 8 };
/* Room for the longest password with every byte escaped. */
enum { BODY_BYTES_MAX = 8 * LIMIT_PASSWORD };

struct new_password {
    struct io_job job;
    struct exchange *exchange; /* NULL once it has been abandoned. */
    uint8_t text[LIMIT_PASSWORD];
    size_t size;
    struct password_hash hash;
    bool hashed;
};

static void forget(struct new_password *password)
{
    explicit_bzero(password, sizeof *password);
    free(password);
}

static void on_set(void *exchange, const qc_result *result)
{
    if (!respond_if_failed(exchange, result))
        respond_empty(exchange);
}

static void send_hash(struct exchange *exchange, const struct password_hash *hash)
{
    struct buffer fields = {0};
    field_put_string(&fields, "user", slice_of(parameter(exchange, "user")));
    field_put_bytes(&fields, "hash", FIELD_BYTES, password_hash_slice(hash));
    /* The cluster spares the session that changes its own password. In the pool, that session would
     * keep the old password good. */
    pool_retire(exchange);
    respond_if_not_started(exchange,
                           admin_step_fields_async(pool_client(exchange), exchange->route->detail,
                                                   buffer_slice(&fields), on_set, exchange));
    buffer_release(&fields);
}

static void run_hash(struct io_job *job, struct io *io)
{
    struct new_password *password = CONTAINER_OF(job, struct new_password, job);
    (void)io;
    password->hashed =
        password_hash_new((struct slice){password->text, password->size}, &password->hash);
}

static void on_hashed(struct io_job *job, bool cancelled)
{
    struct new_password *password = CONTAINER_OF(job, struct new_password, job);
    struct exchange *exchange = password->exchange;
    if (exchange) {
        exchange->abandon = NULL;
        exchange->gateway->hash_count--;
        if (cancelled)
            respond_stopping(exchange);
        else if (password->hashed)
            send_hash(exchange, &password->hash);
        else
            respond_error(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "not-done",
                          "this node lacks the memory to hash a password; try another");
    }
    forget(password);
}

static void abandon(struct exchange *exchange)
{
    ((struct new_password *)exchange->work)->exchange = NULL;
    exchange->abandon = NULL;
    respond_stopping(exchange);
}

static bool check_turn(struct exchange *exchange)
{
    return exchange->gateway->hash_count < HASHES_MAX ||
           respond_error(exchange, MHD_HTTP_TOO_MANY_REQUESTS, "limit",
                         "%d new passwords are being hashed on this node; try again", HASHES_MAX);
}

static void on_logged_in(void *context, const qc_result *result)
{
    struct new_password *password = context;
    struct exchange *exchange = password->exchange;
    if (respond_if_failed(exchange, result) || !check_turn(exchange)) {
        forget(password);
        return;
    }
    exchange->work = password;
    exchange->abandon = abandon;
    exchange->gateway->hash_count++;
    io_run(exchange->gateway->io, IO_LANE_COMPUTE, &password->job);
}

/* The parser's own error is not passed on, since it quotes the body. */
static bool read_password(struct exchange *exchange, struct new_password *password)
{
    struct slice body = text_without_bom(buffer_slice(&exchange->body));
    json_t *object =
        body.size > 0 && body.size <= BODY_BYTES_MAX
            ? json_loadb((const char *)body.data, body.size, JSON_REJECT_DUPLICATES, NULL)
            : NULL;
    const json_t *text = json_object_get(object, "password");
    password->size = json_string_length(text);
    bool fits =
        json_object_size(object) == 1 && password->size > 0 && password->size <= LIMIT_PASSWORD;
    if (fits)
        memcpy(password->text, json_string_value(text), password->size);
    json_decref(object);
    return fits ||
           respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                         "the body must be {\"password\": \"TEXT\"}, with a text of 1 to %d bytes",
                         LIMIT_PASSWORD);
}

void serve_password(struct exchange *exchange)
{
    struct new_password *password = must_alloc(sizeof *password);
    password->job = (struct io_job){.work = run_hash, .done = on_hashed};
    password->exchange = exchange;
    /* The verb status needs only a login, and keeps strangers from making this node hash. */
    if (!read_password(exchange, password) || !pool_lend(exchange, false) ||
        respond_if_not_started(exchange, qc_admin_step_async(pool_client(exchange), "status", NULL,
                                                             NULL, on_logged_in, password)))
        forget(password);
}
