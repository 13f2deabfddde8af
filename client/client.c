/* Creating a client, reporting results, and running its turn. */
#include "client/session/blocking.h"
#include "client/session/consumer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    DEFAULT_TIMEOUT_MS = 10000,
    WAITING_BYTES_MAX = 64 << 20,
    /* Buffers above this size are given back after this long without a turn. */
    IDLE_BUFFER_SIZE = 4096,
    IDLE_MS = 1000,
};

static bool take_options(qc_client *client, const qc_options *options)
{
    struct login login = {.mode = LOGIN_ANONYMOUS};
    if (options) {
        login = (struct login){options->mode, options->local, slice_of(options->user),
                               slice_of(options->password)};
        client->keys = options->keys;
    }
    snprintf(client->name, sizeof client->name, "%s",
             options && options->name[0] ? options->name : "qclient");
    client->local = login.local;
    client->login_mode = login.mode;
    if (login.mode != LOGIN_SECRET)
        login_put(&client->login, &login);
    return !client->login.failed;
}

qc_client *client_new(const char *servers, const qc_options *options,
                      const struct transport *transport, void *context)
{
    qc_client *client = calloc(1, sizeof *client);
    if (client == NULL)
        return NULL;
    struct client_connection *connection = &client->connection;
    client->transport = *transport;
    client->context = context;
    client->timeout_ms = DEFAULT_TIMEOUT_MS;
    client->login = client->consumers = client->last_sent = client->outbox.records =
        connection->out = (struct buffer){.recoverable = true};
    client->outbox.head_number = client->outbox.next_number = 1;
    client->outbox.sweep_ms = NEVER_MS;
    list_init(&client->queries.all);
    list_init(&client->asking);
    list_init(&client->listening);
    list_init(&client->unsettled);
    list_init(&client->transactions);
    if (!take_options(client, options) ||
        !servers_parse(&connection->servers, servers, &connection->last_error)) {
        client->transport.release = NULL;
        qc_free(client);
        return NULL;
    }
    /* Going on without the TLS that was asked for would send secrets in the clear. */
    if (options && options->tls_failed) {
        connection->servers.count = 0;
        connection->last_error = options->problem;
    }
    connection->suspect = connection->servers.count;
    return client;
}

void qc_set_timeout(qc_client *client, int64_t timeout_ms)
{
    if (client)
        client->timeout_ms = timeout_ms > 0 ? (uint64_t)timeout_ms : 0;
}

const qc_result *qc_last(const qc_client *client)
{
    return client ? &client->last : NULL;
}

const char *qc_error(const qc_client *client)
{
    return qc_result_text(qc_last(client));
}

size_t qc_in_flight(const qc_client *client)
{
    return client ? client->outbox.in_flight + client->queries.count : 0;
}

void qc_stop(qc_client *client)
{
    if (client)
        atomic_store(&client->stop, true);
}

qc_status qc_connect_async(qc_client *client, qc_done *done, void *context)
{
    qc_status status = client_admit(client, done);
    return status != QC_OK ? status : queries_add(client, QUERY_LOGIN, 0, NULL, done, context);
}

qc_status client_succeed(qc_client *client)
{
    result_clear(&client->last);
    return QC_OK;
}

qc_status client_report(qc_client *client, const struct failure *failure)
{
    result_clear(&client->last);
    client->last.failure = *failure;
    return failure->status;
}

qc_status client_fail(qc_client *client, qc_status status, const char *format, ...)
{
    /* The arguments may lie in the result that this replaces. */
    struct problem problem;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem.text, sizeof problem.text, format, arguments);
    va_end(arguments);
    result_clear(&client->last);
    return failure_set(&client->last.failure, status, "%s", problem.text);
}

qc_status client_refuse(qc_client *client, qc_refusal refusal, const struct problem *problem)
{
    client_fail(client, QC_REFUSED, "%s", problem->text);
    client->last.failure.refusal = refusal;
    return QC_REFUSED;
}

qc_status client_lack_memory(qc_client *client)
{
    return client_fail(client, QC_NO_MEMORY, "out of memory");
}

qc_status client_check(qc_client *client)
{
    if (client == NULL)
        return QC_NO_MEMORY;
    if (client->connection.servers.count == 0)
        return client_fail(client, QC_INVALID, "%s", client->connection.last_error.text);
    /* A listener that asks to close still finishes its own message. */
    if (client->lifetime > CLIENT_CLOSE_ASKED)
        return client_fail(client, QC_INVALID, "the client is closed; open another");
    return QC_OK;
}

qc_status client_admit(qc_client *client, qc_done *done)
{
    qc_status status = client_check(client);
    if (status != QC_OK || done == blocked_done)
        return status;
    size_t waiting = client->outbox.records.size - client->outbox.head;
    if (qc_in_flight(client) < LIMIT_WINDOW && waiting < WAITING_BYTES_MAX)
        return QC_OK;
    return client_fail(client, QC_BUSY,
                       "%d requests or 64 MiB are in flight; step or flush, then try again",
                       LIMIT_WINDOW);
}

qc_status client_check_session(qc_client *client)
{
    if (client->has_lost_claim)
        return client_refuse(client, QC_REFUSAL_CONFLICT, &(struct problem){CLAIM_LOST_TEXT});
    if (!client->local)
        return QC_OK;
    return client_fail(client, QC_INVALID,
                       "a local client can only ask for status and queue.list; open another");
}

void client_note_lack_of_memory(qc_client *client)
{
    if (client->unreported_failure.status == QC_OK)
        failure_set(&client->unreported_failure, QC_NO_MEMORY, "out of memory");
}

void client_complete(qc_client *client, qc_done *done, void *context, const qc_result *result)
{
    if (done) {
        bool was_in_callback = client->in_callback;
        client->in_callback = true;
        done(context, result);
        client->in_callback = was_in_callback;
    } else if (result->failure.status != QC_OK && client->unreported_failure.status == QC_OK) {
        client->unreported_failure = result->failure;
    }
}

void client_ignore(void *context, const qc_result *result)
{
    (void)context;
    (void)result;
}

void client_explain_timeout(const qc_client *client, bool was_sent, struct failure *failure)
{
    const struct client_connection *connection = &client->connection;
    const char *last_error = connection->last_error.text;
    if (last_error[0] == '\0')
        last_error = servers_at(&connection->servers, connection->current);
    if (was_sent)
        failure_set(failure, QC_UNKNOWN,
                    "no answer came in time (%s); the request may still take effect, once, so "
                    "check before you repeat it",
                    last_error);
    else
        failure_set(failure, QC_NOT_DONE,
                    "the cluster did not answer in time (%s); nothing changed, so check the "
                    "servers and try again",
                    last_error);
}

static bool has_memory_to_spare(const qc_client *client)
{
    const struct buffer *records = &client->outbox.records, *out = &client->connection.out;
    return records->size + out->size == 0 &&
           (records->capacity > IDLE_BUFFER_SIZE || out->capacity > IDLE_BUFFER_SIZE ||
            client->delivered.bytes > IDLE_BUFFER_SIZE);
}

void client_work(qc_client *client, bool with_listeners)
{
    uint64_t now_ms = client_now(client);
    if (now_ms >= client->worked_ms + IDLE_MS && has_memory_to_spare(client)) {
        buffer_release(&client->outbox.records);
        buffer_release(&client->connection.out);
        message_pool_release(&client->delivered);
    }
    /* The work that these steps add is done later in this turn, so they need not ask for another.
     */
    client->turn_requested = true;
    outbox_sweep(client, now_ms);
    if (with_listeners && !list_empty(&client->listening))
        now_ms = listeners_run(client, now_ms);
    if (client->lifetime != CLIENT_OPEN && !client->in_listener)
        closing_advance(client, now_ms);
    consumers_ask(client);
    client->turn_requested = false;

    queries_check(client, now_ms);
    outbox_stamp(&client->outbox, now_ms);
    connection_work(client, now_ms);
    client->worked_ms = now_ms;
}

uint64_t client_due(const qc_client *client, bool with_listeners)
{
    if (client->lifetime == CLIENT_CLOSED)
        return NEVER_MS;
    if (client->turn_requested || (with_listeners && !list_empty(&client->listening)))
        return 0;
    uint64_t due_ms = lesser(connection_due(client), client->outbox.sweep_ms);
    due_ms = lesser(due_ms, queries_due(&client->queries));
    if (client->lifetime > CLIENT_CLOSE_ASKED)
        due_ms = lesser(due_ms, client->closing.deadline_ms);
    if (has_memory_to_spare(client) || !list_empty(&client->asking))
        due_ms = lesser(due_ms, client->worked_ms + IDLE_MS);
    return due_ms;
}

void client_turn(qc_client *client)
{
    if (client->in_callback || client->in_listener)
        return;
    client_work(client, true);
    client->transport.wake(client->context, client_due(client, true));
}
