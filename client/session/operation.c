#include "client/session/operation.h"

#include "client/session/blocking.h"
#include "client/session/consumer.h"
#include "wire/base/text.h"
#include "wire/name.h"

static qc_status admit_request(qc_client *client, qc_done *done)
{
    qc_status status = client_admit(client, done);
    return status != QC_OK ? status : client_check_session(client);
}

qc_status send_check(qc_client *client, enum frame_type type, struct slice destination,
                     const qc_message *message)
{
    struct problem problem;
    if (message == NULL)
        return client_lack_memory(client);
    if (message->fault != QC_OK)
        return client_fail(client, message->fault, "%s", message->fault_text);
    if (!name_check(destination, type == FRAME_SEND ? "queue name" : "topic name", &problem) ||
        !message_check(&message->parts, &problem))
        return client_refuse(client, QC_REFUSAL_INVALID, &problem);
    return QC_OK;
}

static qc_status send_async(qc_client *client, const char *name, const qc_message *message,
                            const struct order *order)
{
    struct slice destination = slice_of(name);
    qc_status status = admit_request(client, order->done);
    if (status == QC_OK)
        status = send_check(client, order->type, destination, message);
    if (status != QC_OK)
        return status;
    size_t start = outbox_begin(&client->outbox);
    send_put(&client->outbox.records, destination, &message->parts);
    return outbox_end(client, start, order) ? QC_OK : client_lack_memory(client);
}

qc_status qc_send_async(qc_client *client, const char *queue, const qc_message *message,
                        qc_done *done, void *context)
{
    struct order order = {.type = FRAME_SEND, .done = done, .context = context};
    return send_async(client, queue, message, &order);
}

qc_status qc_publish_async(qc_client *client, const char *topic, const qc_message *message,
                           qc_done *done, void *context)
{
    struct order order = {.type = FRAME_PUBLISH, .done = done, .context = context};
    return send_async(client, topic, message, &order);
}

qc_status qc_send(qc_client *client, const char *queue, const qc_message *message)
{
    struct blocked call;
    return BLOCK(&call, client, 1, qc_send_async(client, queue, message, blocked_done, &call));
}

qc_status qc_publish(qc_client *client, const char *topic, const qc_message *message)
{
    struct blocked call;
    return BLOCK(&call, client, 1, qc_publish_async(client, topic, message, blocked_done, &call));
}

qc_status settle_check(qc_client *client, struct settle *settle, qc_settlement how,
                       const char *reason, int64_t time_ms)
{
    if (!settle_set_kind(settle, how))
        return client_fail(client, QC_INVALID,
                           "there is no such settlement; use a value of qc_settlement");
    if (time_ms < QC_BY_POLICY || time_ms > (int64_t)LIMIT_DURATION_MS)
        return client_fail(client, QC_INVALID,
                           "a delay or lease must be from 0 to 100 years, or QC_BY_POLICY");

    settle->has_time = time_ms != QC_BY_POLICY;
    settle->time_ms = settle->has_time ? (uint64_t)time_ms : 0;
    settle->reason = text_cut(slice_of(reason), LIMIT_REASON);
    return QC_OK;
}

qc_status settle_name_message(qc_client *client, struct settle *settle, const qc_message *message)
{
    if (message == NULL)
        return client_lack_memory(client);
    if (message->tag == 0)
        return client_fail(client, QC_INVALID,
                           "only a message that a consumer has received can be settled");
    settle->tag = message->tag;
    settle->id = settle_needs_id(client, message->token) ? message->envelope.id : 0;
    return QC_OK;
}

qc_status settle_name_receipt(qc_client *client, struct settle *settle, const char *receipt)
{
    const char *dash = receipt ? strchr(receipt, '-') : NULL;
    if (dash &&
        id_parse((struct slice){(const uint8_t *)receipt, (size_t)(dash - receipt)},
                 &settle->tag) &&
        id_parse(slice_of(dash + 1), &settle->id) && settle->tag != 0 && settle->id != 0)
        return QC_OK;
    struct problem problem;
    problem_set(&problem, "'%.*s' is no receipt; give the one that came with the message",
                SLICE_ARGS(text_cut(slice_of(receipt), LIMIT_NAME)));
    return client_refuse(client, QC_REFUSAL_INVALID, &problem);
}

bool settle_enqueue(qc_client *client, struct settle *settle, struct order *order)
{
    order->type = FRAME_SETTLE;
    settle->reason = text_cut(settle->reason, LIMIT_REASON);
    size_t start = outbox_begin(&client->outbox);
    settle_put(&client->outbox.records, settle);
    if (!outbox_end(client, start, order))
        return false;
    client->session.has_receipts |= settle->how == SETTLE_HOLD;
    if (settle->how != SETTLE_EXTEND && settle->how != SETTLE_FAIL)
        consumers_settled(client, settle->tag);
    return true;
}

qc_status settle_async(qc_client *client, struct settle *settle, qc_settlement how,
                       const char *reason, int64_t time_ms, qc_done *done, void *context)
{
    qc_status status = admit_request(client, done);
    if (status == QC_OK)
        status = settle_check(client, settle, how, reason, time_ms);
    if (status != QC_OK)
        return status;
    struct order order = {.done = done, .context = context};
    return settle_enqueue(client, settle, &order) ? QC_OK : client_lack_memory(client);
}

static qc_status settle_message_async(qc_client *client, const qc_message *message,
                                      qc_settlement how, const char *reason, int64_t time_ms,
                                      qc_done *done, void *context)
{
    struct settle settle = {0};
    qc_status status = client ? settle_name_message(client, &settle, message) : QC_NO_MEMORY;
    return status != QC_OK ? status
                           : settle_async(client, &settle, how, reason, time_ms, done, context);
}

qc_status qc_settle_async(qc_client *client, const char *receipt, qc_settlement how,
                          const char *reason, int64_t time_ms, qc_done *done, void *context)
{
    struct settle settle = {0};
    qc_status status = client ? settle_name_receipt(client, &settle, receipt) : QC_NO_MEMORY;
    return status != QC_OK ? status
                           : settle_async(client, &settle, how, reason, time_ms, done, context);
}

qc_status qc_ack_async(qc_client *client, const qc_message *message, qc_done *done, void *context)
{
    return settle_message_async(client, message, QC_ACK, NULL, QC_BY_POLICY, done, context);
}

static qc_status settle_message(qc_client *client, const qc_message *message, qc_settlement how,
                                const char *reason, int64_t time_ms)
{
    struct blocked call;
    return BLOCK(&call, client, 0,
                 settle_message_async(client, message, how, reason, time_ms, blocked_done, &call));
}

qc_status qc_ack(qc_client *client, const qc_message *message)
{
    return settle_message(client, message, QC_ACK, NULL, QC_BY_POLICY);
}

qc_status qc_rollback(qc_client *client, const qc_message *message, const char *reason,
                      int64_t delay_ms)
{
    return settle_message(client, message, QC_ROLLBACK, reason, delay_ms);
}

qc_status qc_reject(qc_client *client, const qc_message *message, const char *reason)
{
    return settle_message(client, message, QC_REJECT, reason, QC_BY_POLICY);
}

qc_status qc_extend(qc_client *client, const qc_message *message, int64_t lease_ms)
{
    return settle_message(client, message, QC_EXTEND, NULL, lease_ms);
}

qc_status qc_settle(qc_client *client, const char *receipt, qc_settlement how, const char *reason,
                    int64_t time_ms)
{
    struct blocked call;
    return BLOCK(&call, client, 0,
                 qc_settle_async(client, receipt, how, reason, time_ms, blocked_done, &call));
}
