/* Verbs: numbered requests for those that change state, and queries for the rest. */
#include "client/admin/password.h"
#include "client/message/message.h"
#include "client/session/blocking.h"

#include <stdlib.h>

/* Between the steps of a verb that only waits for the cluster to reach a goal. */
enum { GOAL_PAUSE_MS = 20 };

qc_status admin_step_fields_async(qc_client *client, const char *verb, struct slice fields,
                                  qc_done *done, void *context)
{
    struct call call = {slice_of(verb), fields};
    qc_status status = client_admit(client, done);
    if (status != QC_OK)
        return status;
    if (call.verb.size == 0 || call.verb.size > LIMIT_NAME)
        return client_fail(client, QC_INVALID, "give a verb, such as queue.list");
    if (fields.size > LIMIT_TRANSACTION_BYTES) {
        struct problem problem;
        problem_set(&problem, "the arguments take %zu bytes; the limit is 32 MiB", fields.size);
        return client_refuse(client, QC_REFUSAL_LIMIT, &problem);
    }
    if (verb_kind_of(call.verb) != VERB_IS_NUMBERED)
        return queries_add(client, QUERY_VERB, 0, &call, done, context);
    status = client_check_session(client);
    if (status != QC_OK)
        return status;
    size_t start = outbox_begin(&client->outbox);
    call_put(&client->outbox.records, &call);
    struct order order = {.type = FRAME_ADMIN, .done = done, .context = context};
    if (!outbox_end(client, start, &order))
        return client_lack_memory(client);
    client->session.has_queues |= field_string(fields, "temporary").size > 0;
    return QC_OK;
}

/* Only a password's hash leaves this process, so no log can come to hold a password. */
static qc_status put_password(qc_client *client, struct buffer *fields, struct slice password)
{
    struct password_hash hash;
    if (password.size == 0 || password.size > LIMIT_PASSWORD)
        return client_fail(client, QC_INVALID, "give a password of 1 to %d bytes", LIMIT_PASSWORD);
    if (!password_hash_new(password, &hash))
        return client_lack_memory(client);
    field_put_bytes(fields, "hash", FIELD_BYTES, password_hash_slice(&hash));
    return QC_OK;
}

qc_status qc_admin_step_async(qc_client *client, const char *verb, const char *const *arguments,
                              const char *cursor, qc_done *done, void *context)
{
    if (client == NULL)
        return QC_NO_MEMORY;
    struct buffer fields = {.recoverable = true};
    bool sets_password = verb_has_flag(slice_of(verb), VERB_TAKES_PASSWORD);
    qc_status status = QC_OK;
    for (; status == QC_OK && arguments && arguments[0]; arguments += 2) {
        if (sets_password && strcmp(arguments[0], "password") == 0)
            status = put_password(client, &fields, slice_of(arguments[1]));
        else if (arguments[1])
            field_put_string(&fields, arguments[0], slice_of(arguments[1]));
    }
    if (cursor)
        field_put_string(&fields, "cursor", slice_of(cursor));
    if (status == QC_OK)
        status = fields.failed
                     ? client_lack_memory(client)
                     : admin_step_fields_async(client, verb, buffer_slice(&fields), done, context);
    buffer_release(&fields);
    return status;
}

qc_status qc_edit_async(qc_client *client, const qc_message *changes, const char *const *arguments,
                        qc_done *done, void *context)
{
    if (client == NULL)
        return QC_NO_MEMORY;
    if (changes && changes->fault != QC_OK)
        return client_fail(client, changes->fault, "%s", changes->fault_text);
    struct buffer fields = {.recoverable = true}, encoded = {.recoverable = true};
    for (; arguments && arguments[0]; arguments += 2)
        if (arguments[1])
            field_put_string(&fields, arguments[0], slice_of(arguments[1]));
    if (changes) {
        message_put(&encoded, &changes->parts);
        field_put_bytes(&fields, "changes", FIELD_BYTES, buffer_slice(&encoded));
    }
    qc_status status =
        fields.failed || encoded.failed
            ? client_lack_memory(client)
            : admin_step_fields_async(client, "edit", buffer_slice(&fields), done, context);
    buffer_release(&encoded);
    buffer_release(&fields);
    return status;
}

qc_status qc_edit(qc_client *client, const qc_message *changes, const char *const *arguments)
{
    struct blocked call;
    return BLOCK(&call, client, 0, qc_edit_async(client, changes, arguments, blocked_done, &call));
}

qc_status admin_step_fields(qc_client *client, const char *verb, struct slice fields)
{
    struct blocked call;
    return BLOCK(&call, client, 0,
                 admin_step_fields_async(client, verb, fields, blocked_done, &call));
}

qc_status qc_admin_step(qc_client *client, const char *verb, const char *const *arguments,
                        const char *cursor)
{
    struct blocked call;
    return BLOCK(&call, client, 0,
                 qc_admin_step_async(client, verb, arguments, cursor, blocked_done, &call));
}

/* "Nothing changed" is no longer true once a step has been taken. */
static void fail_midway(struct failure *failure, struct slice verb)
{
    struct problem cause = failure->problem;
    if (failure->status != QC_REFUSED && verb_kind_of(verb) != VERB_IS_QUERY)
        failure_set(failure, QC_UNKNOWN, "%.*s stopped partway, so run it again; its last step: %s",
                    SLICE_ARGS(verb), cause.text);
}

qc_status qc_admin(qc_client *client, const char *verb, const char *const *arguments)
{
    struct blocked call;
    qc_status status = blocked_begin(&call, client, 0);
    if (status != QC_OK)
        return status;
    /* qc_last stays as it is until the end, since the arguments may be borrowed from it. */
    qc_row *rows = NULL, **end = &rows;
    char *cursor = NULL;
    do {
        call.done = false;
        result_init(&call.result);
        status = blocked_wait(
            &call, qc_admin_step_async(client, verb, arguments, cursor, blocked_done, &call));
        if (status != QC_OK && cursor)
            fail_midway(&call.result.failure, slice_of(verb));
        free(cursor);
        cursor = call.result.cursor;
        for (*end = call.result.rows; *end;)
            end = &(*end)->next;
        if (cursor && verb_has_flag(slice_of(verb), VERB_WAITS))
            blocking_pause(client, GOAL_PAUSE_MS);
    } while (cursor);
    status = client_report(client, &call.result.failure);
    client->last.rows = rows;
    return status;
}

qc_status qc_set_policy(qc_client *client, const char *pattern, const char *key, const char *value)
{
    if (client && (key == NULL || value == NULL))
        return client_fail(client, QC_INVALID, "give a policy's key and its value");
    return qc_admin(client, "policy.set", QC_ARGS("pattern", pattern, key, value));
}

qc_status qc_subscribe(qc_client *client, const char *topic, const char *queue,
                       const char *selector)
{
    return qc_admin(client, "subscribe",
                    QC_ARGS("topic", topic, "queue", queue, "selector", selector));
}
