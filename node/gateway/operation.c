/* Sessions, which start and complete their operations in order, and the simplest operations. */
#include "node/gateway/internal.h"

#include <stdlib.h>

/* How long this node may take to learn the cluster's version, as just after its start. */
enum { VERSION_WAIT_MS = 3000 };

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
    free((char *)operation->result.cursor);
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

enum gateway_step operation_refuse_newer(struct gateway_operation *operation, const char *feature)
{
    struct gateway_connection *connection = operation->session->connection;
    if (connection->version_deadline_ms == 0)
        connection->version_deadline_ms = gateway_now_ms(connection) + VERSION_WAIT_MS;
    if (gateway_now_ms(connection) < connection->version_deadline_ms)
        return STEP_RETRY;
    struct problem problem;
    problem_set(&problem, "%s needs every node to run 1.1.0 or later: finish the upgrade", feature);
    return operation_fail(operation, QC_REFUSED, QC_REFUSAL_PROTOCOL, problem.text);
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
    if (qc_result_status(result) != QC_OK) {
        fail_with(operation, result);
    } else if (qc_result_sent(result) == 1) {
        operation->result.duplicate = qc_result_duplicate(result, 0);
        operation->result.no_copy = qc_result_copies(result, 0) == 0;
    }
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
    if (session->connection->abort_text)
        operation_fail(operation, QC_NOT_DONE, QC_REFUSAL_NONE, session->connection->abort_text);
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

static void complete_first(struct gateway_session *session)
{
    struct gateway_operation *operation = operation_at(session->started.next);
    struct gateway_connection *connection = session->connection;
    if (operation->kind->finish)
        operation->kind->finish(operation);
    connection->protocol->completed(connection->self, operation->token, &operation->result);
    session->failures -= operation->result.status != QC_OK;
    list_remove(&operation->link);
    INVARIANT(session->started.next != &operation->link);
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
                complete_first(session);
            start_waiting(session);
        } while (can_complete(session));
        if (!list_empty(&session->started) || !list_empty(&session->waiting))
            continue;
        list_remove(link);
        if (session->is_freed)
            session_free(session);
    }
}

bool operations_are_waiting(const struct gateway_connection *connection)
{
    LIST_EACH(link, &connection->busy_sessions)
    {
        if (!list_empty(&CONTAINER_OF(link, struct gateway_session, busy_link)->waiting))
            return true;
    }
    return false;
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

/* ---- Verbs ---- */

enum { CALL_WORDS_MAX = 8 };

struct gateway_call {
    struct gateway_operation operation;
    const char *verb;
    char *cursor, *arguments[CALL_WORDS_MAX + 1];
};

static void take_rows(void *context, const qc_result *result)
{
    struct gateway_operation *operation = context;
    struct gateway_connection *connection = operation->session->connection;
    const qc_row *row;
    for (size_t i = 0; (row = qc_result_row(result, i)); i++)
        connection->protocol->row(connection->self, operation->token, row);
    if (qc_result_status(result) == QC_OK)
        operation->result.cursor = gateway_copy_text(qc_result_cursor(result));
    operation_done(operation, result);
}

static enum gateway_step run_call(struct gateway_operation *operation)
{
    struct gateway_call *call = CONTAINER_OF(operation, struct gateway_call, operation);
    return operation_request(operation,
                             qc_admin_step_async(operation->session->connection->client, call->verb,
                                                 (const char *const *)call->arguments, call->cursor,
                                                 take_rows, operation));
}

static void release_call(struct gateway_operation *operation)
{
    struct gateway_call *call = CONTAINER_OF(operation, struct gateway_call, operation);
    for (size_t i = 0; i < CALL_WORDS_MAX; i++)
        free(call->arguments[i]);
    free(call->cursor);
}

void gateway_call(struct gateway_session *session, struct slice token, const char *verb,
                  const char *const *arguments, const char *cursor)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_call), run_call,
                                                       .release = release_call};
    struct gateway_call *call = operation_new(session, &kind, token, 0);
    call->verb = verb;
    call->cursor = gateway_copy_text(cursor);
    for (size_t i = 0; arguments && arguments[i]; i += 2) {
        INVARIANT(i < CALL_WORDS_MAX);
        call->arguments[i] = gateway_copy_text(arguments[i]);
        call->arguments[i + 1] = gateway_copy_text(arguments[i + 1]);
        operation_charge(&call->operation,
                         call->operation.charge + slice_of(arguments[i + 1]).size);
    }
    operation_submit(&call->operation);
}
