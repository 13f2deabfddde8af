#include "tests/sim/history.h"

#include "client/message/message.h"
#include "wire/base/alloc.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct history *history_new(struct world *world)
{
    struct history *history = must_alloc(sizeof *history);
    history->world = world;
    return history;
}

void history_free(struct history *history)
{
    for (size_t i = 0; i < history->message_count; i++) {
        for (struct sim_delivery *each = history->messages[i]->deliveries, *next; each;
             each = next) {
            next = each->next;
            free(each);
        }
        free(history->messages[i]);
    }
    for (struct sim_request *each = history->requests, *older; each; each = older) {
        older = each->older;
        free(each);
    }
    free(history);
}

bool history_fail(struct history *history, const char *format, ...)
{
    if (history->failed)
        return false;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(history->failure.text, sizeof history->failure.text, format, arguments);
    va_end(arguments);
    history->failed = true;
    world_log(history->world, "FAILED: %s", history->failure.text);
    return false;
}

uint64_t history_now_ms(const struct history *history)
{
    return world_now_us(history->world) / 1000;
}

struct sim_request *request_begin(struct history *history, unsigned session)
{
    struct sim_request *request = must_alloc(sizeof *request);
    *request = (struct sim_request){
        .older = history->requests,
        .history = history,
        .session = session,
        .began = ++history->moment,
        .began_ms = history_now_ms(history),
        .first_message = history->message_count,
    };
    history->requests = request;
    return request;
}

struct sim_message *request_add(struct sim_request *request, enum sim_destination target)
{
    struct history *history = request->history;
    struct sim_message *message = must_alloc(sizeof *message);
    *message = (struct sim_message){.request = request,
                                    .serial = history->message_count,
                                    .target = target,
                                    .priority = 4,
                                    .ttl_ms = QC_BY_POLICY};
    history->messages[history->message_count++] = message;
    history->cold_tried += target == COLD;
    request->message_count++;
    return message;
}

void request_end(struct sim_request *request, enum request_outcome outcome)
{
    if (request->outcome != REQUEST_PENDING)
        history_fail(request->history, "request %" PRIu64 " completed twice", request->began);
    request->outcome = outcome;
    request->ended = ++request->history->moment;
}

static bool learn_id(struct history *history, struct sim_message *message, const char *text)
{
    uint64_t id = text ? strtoull(text, NULL, 16) : 0;
    if (id == 0 || (message->id != 0 && message->id != id))
        return history_fail(history, "message %zu has two ids, %" PRIx64 " and %" PRIx64,
                            message->serial, message->id, id);
    message->id = id;
    return true;
}

static void confirm(struct history *history, struct sim_message *message, const qc_result *result,
                    size_t index)
{
    const char *id = qc_result_id(result, index);
    message->duplicate = qc_result_duplicate(result, index);
    world_log(history->world, "message %zu confirmed as %s%s", message->serial, id,
              message->duplicate ? ", a duplicate" : "");
    if (message->duplicate) {
        world_count(history->world, "clients: duplicate reported");
        message->original_id = strtoull(id, NULL, 16);
        return;
    }
    world_count(history->world, "clients: message confirmed");
    learn_id(history, message, id);
    history->cold_confirmed += message->target == COLD;
    uint64_t copies = 0;
    for (enum sim_destination queue = 0; queue < QUEUES; queue++)
        copies += destination_routes_to(message->target, queue, is_odd(message));
    if (qc_result_copies(result, index) != copies)
        history_fail(history, "message %zu was reported with %" PRIu64 " copies, not %" PRIu64,
                     message->serial, qc_result_copies(result, index), copies);
}

static const char *refusal_name(qc_refusal refusal)
{
    switch (refusal) {
    case QC_REFUSAL_QUEUE_FULL:
        return "clients: refused, queue full";
    case QC_REFUSAL_DISK_FULL:
        return "clients: refused, disk full";
    case QC_REFUSAL_NOT_HELD:
        return "clients: refused, no longer held";
    default:
        return NULL;
    }
}

void request_done(void *context, const qc_result *result)
{
    struct sim_request *request = context;
    struct history *history = request->history;
    qc_status status = qc_result_status(result);
    world_log(history->world, "request %" PRIu64 ": %s %s", request->began, qc_status_name(status),
              qc_result_text(result));
    request_end(request, status == QC_OK        ? REQUEST_DONE
                         : status == QC_UNKNOWN ? REQUEST_UNKNOWN
                                                : REQUEST_NOT_DONE);
    const char *refusal = refusal_name(qc_result_refusal(result));
    if (status == QC_UNKNOWN || status == QC_NOT_DONE)
        world_count(history->world,
                    status == QC_UNKNOWN ? "clients: outcome unknown" : "clients: not done");
    else if (refusal)
        world_count(history->world, refusal);
    else if (status != QC_OK)
        history_fail(history, "a valid request failed: %s", qc_result_text(result));
    else if (qc_result_sent(result) != request->message_count)
        history_fail(history, "%zu sends were confirmed as %zu", request->message_count,
                     qc_result_sent(result));
    else
        for (size_t i = 0; i < request->message_count; i++)
            confirm(history, history->messages[request->first_message + i], result, i);
}

void request_started(struct sim_request *request, qc_status status)
{
    if (status == QC_OK)
        return;
    request_end(request, REQUEST_NOT_DONE);
    if (status != QC_BUSY)
        history_fail(request->history, "a valid call returned %s", qc_status_name(status));
}

static enum sim_destination home_of(const qc_message *message)
{
    const char *origin = qc_message_dead_origin(message);
    return destination_named(origin ? origin : qc_message_queue(message));
}

struct sim_message *history_saw(struct history *history, const qc_message *message)
{
    const qc_row *properties = qc_message_properties(message);
    uint64_t serial = (uint64_t)qc_row_integer(properties, "serial");
    const char *queue = qc_message_queue(message);
    if (qc_row_type(properties, "serial") != QC_INTEGER || serial >= history->message_count) {
        history_fail(history, "%s holds a message that nobody sent", queue);
        return NULL;
    }
    struct sim_message *sent = history->messages[serial];
    const char *difference = content_difference(sent, message);
    enum sim_destination home = home_of(message);
    sent->seen = true;
    if (difference)
        history_fail(history, "message %zu came with another %s", sent->serial, difference);
    else if (home >= QUEUES || !destination_routes_to(sent->target, home, is_odd(sent)) ||
             (qc_message_dead_origin(message) && strcmp(queue, traits(home)->dead_letters) != 0))
        history_fail(history, "message %zu does not belong in %s", sent->serial, queue);
    else if (learn_id(history, sent, qc_message_id(message)))
        return sent;
    return NULL;
}

struct sim_delivery *history_delivered(struct history *history, const qc_message *message)
{
    struct sim_message *sent = history_saw(history, message);
    if (!sent)
        return NULL;
    const char *cause = qc_message_dead_cause(message);
    struct sim_delivery *delivery = must_alloc(sizeof *delivery);
    *delivery = (struct sim_delivery){
        .message = sent,
        .home = home_of(message),
        .dead = cause != NULL,
        .returned = message->envelope.returned,
        .cause = (cause ? cause : "")[0],
        .tag = strtoull(qc_message_receipt(message), NULL, 16),
        .count = qc_message_deliveries(message),
        .moment = ++history->moment,
        .at_ms = history_now_ms(history),
    };
    struct sim_delivery **link = &sent->deliveries;
    while (*link && (*link)->tag <= delivery->tag)
        link = &(*link)->next;
    delivery->next = *link;
    *link = delivery;
    history->delivery_count++;
    world_count(history->world,
                cause ? "clients: dead letter received" : "clients: message received");
    world_log(history->world, "message %zu delivered from %s, tag %" PRIu64 ", delivery %" PRIu64,
              sent->serial, qc_message_queue(message), delivery->tag, delivery->count);
    return delivery;
}

void delivery_settle(struct sim_delivery *delivery, struct sim_request *request, qc_settlement how,
                     int64_t delay_ms)
{
    static const char *const names[] = {[QC_ACK] = "ack",
                                        [QC_ROLLBACK] = "rollback",
                                        [QC_REJECT] = "reject",
                                        [QC_RELEASE] = "release"};
    delivery->settlement = request;
    delivery->how = how;
    delivery->delay_ms = delay_ms;
    world_log(request->history->world, "message %zu, tag %" PRIu64 ": %s in request %" PRIu64,
              delivery->message->serial, delivery->tag, names[how], request->began);
}
