/* Sessions, which start and complete their operations in order, and the simplest operations. */
#include "node/gateway/internal.h"

#include "client/net/transport.h"
#include "wire/base/text.h"

#include <stdio.h>
#include <stdlib.h>

static struct gateway_operation *operation_at(struct list *link)
{
    return CONTAINER_OF(link, struct gateway_operation, link);
}

/* ---- An operation's requests ---- */

void operation_charge(struct gateway_operation *operation, size_t bytes)
{
    struct gateway_connection *connection = operation->session->connection;
    memory_charge_requests(connection, connection->request_charge - operation->charge + bytes);
    operation->charge = bytes;
}

void *operation_new(struct gateway_session *session, const struct gateway_operation_kind *kind,
                    struct slice token, size_t bytes)
{
    INVARIANT(!session->is_freed && session->connection->phase <= GATEWAY_FINISHING);
    struct gateway_operation *operation = must_alloc(kind->size + token.size);
    uint8_t *token_copy = (uint8_t *)operation + kind->size;
    if (token.size > 0)
        memcpy(token_copy, token.data, token.size);
    list_init(&operation->link);
    operation->kind = kind;
    operation->session = session;
    operation->token = (struct slice){token_copy, token.size};
    operation_charge(operation, kind->size + token.size + bytes);
    session->connection->operation_count++;
    return operation;
}

static void operation_free(struct gateway_operation *operation)
{
    if (operation->kind->release)
        operation->kind->release(operation);
    operation_charge(operation, 0);
    operation->session->connection->operation_count--;
    list_remove(&operation->link);
    free((char *)operation->result.text);
    free(operation);
}

enum gateway_step operation_fail(struct gateway_operation *operation, qc_status status,
                                 qc_refusal refusal, const char *text)
{
    if (operation->result.status != QC_OK)
        return STEP_STARTED;
    operation->result = (struct gateway_result){status, refusal, .text = gateway_copy_text(text)};
    operation->session->failures++;
    return STEP_STARTED;
}

static enum gateway_step fail_with(struct gateway_operation *operation, const qc_result *result)
{
    return operation_fail(operation, qc_result_status(result), qc_result_refusal(result),
                          qc_result_text(result));
}

enum gateway_step operation_fail_last(struct gateway_operation *operation)
{
    return fail_with(operation, qc_last(operation->session->connection->client));
}

void operation_done(void *context, const qc_result *result)
{
    struct gateway_operation *operation = context;
    INVARIANT(operation->requests-- > 0);
    if (qc_result_status(result) != QC_OK)
        fail_with(operation, result);
    else if (qc_result_sent(result) == 1)
        operation->result.duplicate = qc_result_duplicate(result, 0);
    gateway_wake(operation->session->connection);
}

void operation_done_or_missing(void *context, const qc_result *result)
{
    struct gateway_operation *operation = context;
    qc_refusal refusal = qc_result_refusal(result);
    if (refusal != QC_REFUSAL_NOT_FOUND && refusal != QC_REFUSAL_NOT_HELD) {
        operation_done(context, result);
        return;
    }
    INVARIANT(operation->requests-- > 0);
    operation->missing = true;
    gateway_wake(operation->session->connection);
}

enum gateway_step operation_request(struct gateway_operation *operation, qc_status status)
{
    if (status == QC_BUSY)
        return STEP_RETRY;
    if (status != QC_OK)
        return operation_fail_last(operation);
    operation->requests++;
    return STEP_STARTED;
}

enum gateway_step operation_await(struct gateway_operation *operation, qc_status status)
{
    enum gateway_step step = operation_request(operation, status);
    if (status != QC_OK)
        return step;
    operation->stage++;
    return STEP_AWAIT;
}

qc_status operation_verb(struct gateway_operation *operation, const char *verb,
                         const char *const *arguments, qc_done *done)
{
    return qc_admin_step_async(operation->session->connection->client, verb, arguments, NULL, done,
                               operation);
}

/* ---- Order ---- */

/* False while the operation has more to do. */
static bool try_to_start(struct gateway_operation *operation)
{
    struct gateway_session *session = operation->session;
    if (operation->is_awaiting && operation->requests > 0)
        return false;
    if (session->connection->aborted)
        operation_fail(operation, QC_NOT_DONE, QC_REFUSAL_NONE, "the connection was closed first");
    if (operation->result.status != QC_OK)
        return true;
    /* The protocol hears of a failure first, since it may want nothing more to take effect. */
    if (session->failures > 0)
        return false;
    enum gateway_step step = operation->kind->run(operation);
    operation->is_awaiting = step == STEP_AWAIT;
    session->connection->must_poll |= step == STEP_RETRY;
    return step == STEP_STARTED;
}

static void start_waiting(struct gateway_session *session)
{
    while (!list_empty(&session->waiting) && try_to_start(operation_at(session->waiting.next))) {
        struct gateway_operation *operation = operation_at(session->waiting.next);
        struct gateway_transaction *transaction = operation->transaction;
        if (transaction && operation->result.status != QC_OK && !transaction->failure.text) {
            transaction->failure = operation->result;
            transaction->failure.text = gateway_copy_text(operation->result.text);
        }
        list_append(&session->started, &operation->link);
    }
}

void operation_submit(struct gateway_operation *operation)
{
    struct gateway_session *session = operation->session;
    bool is_next = list_empty(&session->waiting);
    list_append(&session->waiting, &operation->link);
    if (list_empty(&session->busy_link))
        list_append(&session->connection->busy_sessions, &session->busy_link);
    if (is_next)
        start_waiting(session);
    gateway_wake(session->connection);
}

static bool can_complete(const struct gateway_session *session)
{
    return !list_empty(&session->started) && operation_at(session->started.next)->requests == 0;
}

static void complete(struct gateway_operation *operation)
{
    struct gateway_connection *connection = operation->session->connection;
    if (operation->kind->finish)
        operation->kind->finish(operation);
    connection->protocol->completed(connection->self, operation->token, &operation->result);
    operation->session->failures -= operation->result.status != QC_OK;
    operation_free(operation);
}

static void session_free(struct gateway_session *session)
{
    list_splice(&session->started, &session->waiting);
    LIST_EACH(link, &session->started)
    {
        operation_free(operation_at(link));
    }
    list_remove(&session->link);
    list_remove(&session->busy_link);
    free(session);
}

void operations_advance(struct gateway_connection *connection)
{
    LIST_EACH(link, &connection->busy_sessions)
    {
        struct gateway_session *session = CONTAINER_OF(link, struct gateway_session, busy_link);
        do {
            while (can_complete(session))
                complete(operation_at(session->started.next));
            start_waiting(session);
        } while (can_complete(session));
        if (!list_empty(&session->started) || !list_empty(&session->waiting))
            continue;
        list_remove(link);
        if (session->is_freed)
            session_free(session);
    }
}

void operations_free(struct gateway_connection *connection)
{
    LIST_EACH(link, &connection->sessions)
    {
        session_free(CONTAINER_OF(link, struct gateway_session, link));
    }
}

struct gateway_session *gateway_session_new(struct gateway_connection *connection)
{
    struct gateway_session *session = must_alloc(sizeof *session);
    session->connection = connection;
    list_init(&session->link);
    list_init(&session->busy_link);
    list_init(&session->started);
    list_init(&session->waiting);
    list_append(&connection->sessions, &session->link);
    return session;
}

void gateway_session_free(struct gateway_session *session)
{
    session->is_freed = true;
    if (list_empty(&session->busy_link))
        list_append(&session->connection->busy_sessions, &session->busy_link);
    gateway_wake(session->connection);
}

/* ---- Operations that ask nothing of the cluster ---- */

static enum gateway_step run_nothing(struct gateway_operation *operation)
{
    (void)operation;
    return STEP_STARTED;
}

void gateway_sync(struct gateway_session *session, struct slice token)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_operation),
                                                       .run = run_nothing};
    operation_submit(operation_new(session, &kind, token, 0));
}

struct gateway_refusal {
    struct gateway_operation operation;
    qc_refusal refusal;
    struct problem problem;
};

/* A refusal fails only in its turn, since a failure holds up the operations that have not started.
 */
static enum gateway_step run_refusal(struct gateway_operation *operation)
{
    struct gateway_refusal *refusal = CONTAINER_OF(operation, struct gateway_refusal, operation);
    return operation_fail(operation, QC_REFUSED, refusal->refusal, refusal->problem.text);
}

void gateway_refuse(struct gateway_session *session, struct slice token, qc_refusal refusal,
                    const char *text)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_refusal),
                                                       .run = run_refusal};
    struct gateway_refusal *operation = operation_new(session, &kind, token, 0);
    operation->refusal = refusal;
    problem_set(&operation->problem, "%s", text);
    operation_submit(&operation->operation);
}

/* ---- Logging in ---- */

static enum gateway_step run_login(struct gateway_operation *operation)
{
    qc_client *client = operation->session->connection->client;
    return operation_request(operation, qc_connect_async(client, operation_done, operation));
}

/* A failed login leaves the connection unable to read, so it is the one failure that ends it. */
static void finish_login(struct gateway_operation *operation)
{
    struct gateway_connection *connection = operation->session->connection;
    if (operation->result.status != QC_OK)
        gateway_close(connection, GATEWAY_SERVER_CLOSED);
    else if (connection->phase == GATEWAY_LOGGING_IN)
        connection->phase = GATEWAY_OPEN;
}

void gateway_login(struct gateway_session *session, struct slice token,
                   const struct gateway_login *login)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_operation), run_login,
                                                       .finish = finish_login};
    struct gateway_connection *connection = session->connection;
    INVARIANT(connection->phase == GATEWAY_GREETING);
    connection->phase = GATEWAY_LOGGING_IN;
    struct gateway_operation *operation = operation_new(session, &kind, token, 0);

    char name[LIMIT_CLIENT_NAME + 1];
    struct slice who = slice_of(login->client_id ? login->client_id : connection->id);
    snprintf(name, sizeof name, "%s:%.*s", connection->protocol->short_name,
             SLICE_ARGS(text_cut(who, 100)));
    text_make_printable(name);
    qc_options *options = qc_options_new();
    INVARIANT(options != NULL);
    bool has_user = login->user && *login->user;
    const char *password = login->password ? login->password : "";
    if (qc_options_set_name(options, name) != QC_OK ||
        (has_user && qc_options_set_user(options, login->user, password) != QC_OK)) {
        operation_fail(operation, QC_REFUSED, QC_REFUSAL_LOGIN, qc_options_error(options));
    } else {
        connection->client =
            embedded_client_open(connection->core->io, connection->core->servers, options);
        INVARIANT(connection->client != NULL);
        embedded_client_set_source(connection->client, &connection->core->servers,
                                   connection->protocol->short_name, io_source(connection->stream));
        client_stay_attached(connection->client, closing_kicked, connection);
        qc_set_timeout(connection->client, GATEWAY_CLUSTER_TIMEOUT_MS);
    }
    qc_options_free(options);
    operation_submit(operation);
}

/* ---- Creating and deleting queues ---- */

struct gateway_queue_change {
    struct gateway_operation operation;
    bool creates;
    char queue[LIMIT_NAME + 2]; /* A name that is too long stays too long. */
};

/* The answer is awaited: a send that followed a failed creation would make a durable queue. */
static enum gateway_step run_queue_change(struct gateway_operation *operation)
{
    struct gateway_queue_change *change =
        CONTAINER_OF(operation, struct gateway_queue_change, operation);
    if (operation->stage > 0)
        return STEP_STARTED;
    return operation_await(
        operation, operation_verb(operation, change->creates ? "queue.create" : "queue.delete",
                                  QC_ARGS("queue", change->queue, "temporary",
                                          change->creates ? "true" : NULL),
                                  operation_done));
}

static void change_queue(struct gateway_session *session, struct slice token, const char *queue,
                         bool creates)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_queue_change),
                                                       .run = run_queue_change};
    struct gateway_queue_change *change = operation_new(session, &kind, token, 0);
    change->creates = creates;
    snprintf(change->queue, sizeof change->queue, "%s", queue);
    operation_submit(&change->operation);
}

void gateway_create_temporary(struct gateway_session *session, struct slice token,
                              const char *queue)
{
    change_queue(session, token, queue, true);
}

void gateway_delete_queue(struct gateway_session *session, struct slice token, const char *queue)
{
    change_queue(session, token, queue, false);
}
