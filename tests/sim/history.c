#include "tests/sim/history.h"

#include "wire/base/alloc.h"
#include "wire/limits.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { RECENT_DISTURBANCES = 4 };

struct history *history_new(struct world *world)
{
    struct history *history = must_alloc(sizeof *history);
    history->world = world;
    history->upgraded_ms = SIM_NEVER;
    return history;
}

static void add_pointer(struct buffer *pointers, void *item)
{
    put_raw(pointers, (const void *)&item, sizeof item);
}

static size_t count_pointers(const struct buffer *pointers)
{
    return pointers->size / sizeof(void *);
}

static void *pointer_at(const struct buffer *pointers, size_t index)
{
    return ((void **)(void *)pointers->data)[index];
}

static void free_pointers(struct buffer *pointers)
{
    for (size_t i = 0; i < count_pointers(pointers); i++)
        free(pointer_at(pointers, i));
    buffer_release(pointers);
}

static void free_deliveries(struct sim_delivery *first)
{
    for (struct sim_delivery *each = first, *next; each; each = next) {
        next = each->next;
        free(each->attempts);
        free(each);
    }
}

void history_free(struct history *history)
{
    for (size_t i = 0; i < history->message_count; i++) {
        free_deliveries(history->messages[i]->deliveries);
        free_deliveries(history->messages[i]->untagged);
        free(history->messages[i]);
    }
    for (struct sim_request *each = history->requests, *older; each; each = older) {
        older = each->older;
        free(each);
    }
    free_pointers(&history->clients);
    free_pointers(&history->subscriptions);
    free_pointers(&history->temporary_queues);
    buffer_release(&history->disturbances);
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

void history_disturb(struct history *history, enum disturbance_kind kind,
                     const struct machine *client, uint64_t until_ms)
{
    struct disturbance disturbance = {kind, client, history_now_ms(history), until_ms};
    struct disturbance *all = (void *)history->disturbances.data;
    size_t count = history->disturbances.size / sizeof *all;
    /* A lasting state is reported at every step of the run, and is kept as one record. */
    for (size_t i = count; i-- > 0 && i + RECENT_DISTURBANCES >= count;) {
        if (all[i].kind == kind && all[i].client == client &&
            all[i].until_ms + SIM_STEP_MS >= disturbance.from_ms) {
            all[i].until_ms = greater(all[i].until_ms, until_ms);
            return;
        }
    }
    put_raw(&history->disturbances, &disturbance, sizeof disturbance);
}

/* ---- Clients ---- */

struct sim_client *history_add_client(struct history *history, const struct machine *machine)
{
    struct sim_client *client = must_alloc(sizeof *client);
    *client = (struct sim_client){
        .machine = machine, .began_ms = history_now_ms(history), .died_ms = SIM_NEVER};
    snprintf(client->name, sizeof client->name, "%s#%zu", machine_address(machine),
             count_pointers(&history->clients));
    add_pointer(&history->clients, client);
    return client;
}

struct sim_client *history_client(const struct history *history, size_t number)
{
    return number < count_pointers(&history->clients) ? pointer_at(&history->clients, number)
                                                      : NULL;
}

struct sim_subscription *history_add_subscription(struct history *history,
                                                  struct sim_client *client, const char *queue)
{
    struct sim_subscription *subscription = must_alloc(sizeof *subscription);
    *subscription = (struct sim_subscription){client, queue, .began_ms = history_now_ms(history),
                                              .left_ms = SIM_NEVER};
    add_pointer(&history->subscriptions, subscription);
    return subscription;
}

void subscription_leave(struct history *history, struct sim_subscription *subscription)
{
    if (subscription->left != 0)
        return;
    subscription->left = ++history->moment;
    subscription->left_ms = history_now_ms(history);
}

void history_add_temporary_queue(struct history *history, const char *name)
{
    struct sim_temporary_queue *queue = must_alloc(sizeof *queue);
    snprintf(queue->name, sizeof queue->name, "%s", name);
    add_pointer(&history->temporary_queues, queue);
}

struct sim_temporary_queue *history_any_temporary_queue(const struct history *history)
{
    size_t count = count_pointers(&history->temporary_queues);
    return count > 0
               ? pointer_at(&history->temporary_queues, world_between(history->world, 0, count - 1))
               : NULL;
}

/* ---- Requests ---- */

struct sim_request *request_begin(struct history *history, struct sim_client *client)
{
    struct sim_request *request = must_alloc(sizeof *request);
    *request = (struct sim_request){
        .older = history->requests,
        .history = history,
        .client = client,
        .began = ++history->moment,
        .began_ms = history_now_ms(history),
        .first_message = history->message_count,
    };
    history->requests = request;
    return request;
}

struct sim_request *history_request(const struct history *history, uint64_t began)
{
    struct sim_request *request = history->requests;
    while (request && request->began != began)
        request = request->older;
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
    request->outcome = request->aborts ? REQUEST_NOT_DONE : outcome;
    request->ended = ++request->history->moment;
    request->ended_ms = history_now_ms(request->history);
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

bool message_learn_edited_id(struct sim_message *message, const char *text)
{
    struct history *history = message->request->history;
    uint64_t id = text ? strtoull(text, NULL, 16) : 0;
    if (message->edit == EDIT_NONE)
        return history_fail(history, "message %zu was mended by an edit that was not done",
                            message->serial);
    if (id == 0 || id == message->id || (message->edited_id != 0 && message->edited_id != id))
        return history_fail(history, "the edit of message %zu did not give it one new id",
                            message->serial);
    message->edited_id = id;
    return true;
}

void message_confirm(struct sim_message *message, bool duplicate)
{
    struct history *history = message->request->history;
    world_count(history->world,
                duplicate ? "clients: duplicate reported" : "clients: message confirmed");
    message->duplicate = duplicate;
    message->confirmed_new = !duplicate;
    history->cold_confirmed += !duplicate && message->target == COLD;
}

static void confirm(struct history *history, struct sim_message *message, const qc_result *result,
                    size_t index)
{
    const char *id = qc_result_id(result, index);
    message_confirm(message, qc_result_duplicate(result, index));
    world_log(history->world, "message %zu confirmed as %s%s", message->serial, id,
              message->duplicate ? ", a duplicate" : "");
    if (message->duplicate) {
        message->original_id = strtoull(id, NULL, 16);
        return;
    }
    learn_id(history, message, id);
    uint64_t copies = 0;
    for (enum sim_destination queue = 0; queue < QUEUES; queue++)
        copies += destination_routes_to(message->target, queue, is_odd(message));
    if (qc_result_copies(result, index) != copies)
        history_fail(history, "message %zu was reported with %" PRIu64 " copies, not %" PRIu64,
                     message->serial, qc_result_copies(result, index), copies);
}

static void confirm_reply(struct sim_request *request, uint64_t copies)
{
    struct history *history = request->history;
    struct sim_temporary_queue *queue = request->reply_queue;
    world_count(history->world, copies > 0 ? "clients: reply stored" : "clients: reply too late");
    if (copies == 0 && queue->gone == 0)
        queue->gone = request->ended;
    if (copies > 0 && queue->gone != 0 && queue->gone < request->began)
        history_fail(history, "a reply was stored in %s, which had ended", queue->name);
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

void request_answer(struct sim_request *request, qc_refusal refusal, const char *text)
{
    struct history *history = request->history;
    world_log(history->world, "request %" PRIu64 ": %s", request->began,
              refusal == QC_REFUSAL_NONE ? "done" : text);
    request->answered = true;
    request_end(request, refusal == QC_REFUSAL_NONE ? REQUEST_DONE : REQUEST_NOT_DONE);
    if (refusal_name(refusal))
        world_count(history->world, refusal_name(refusal));
    else if (refusal != QC_REFUSAL_NONE)
        history_fail(history, "a valid request failed: %s", text);
    if (request->commits && refusal != QC_REFUSAL_NONE)
        world_count(history->world, "clients: commit refused");
}

static void give_up(struct sim_request *request, const qc_result *result)
{
    struct history *history = request->history;
    bool unknown = qc_result_status(result) == QC_UNKNOWN;
    world_log(history->world, "request %" PRIu64 ": %s", request->began, qc_result_text(result));
    world_count(history->world, unknown ? "clients: outcome unknown" : "clients: not done");
    request_end(request, unknown ? REQUEST_UNKNOWN : REQUEST_NOT_DONE);
    request->timed_out = true;
    if (!unknown && qc_result_status(result) != QC_NOT_DONE &&
        !is_told_of_kick(request->client, result))
        history_fail(history, "a valid request failed: %s", qc_result_text(result));
}

void request_done(void *context, const qc_result *result)
{
    struct sim_request *request = context;
    struct history *history = request->history;
    qc_status status = qc_result_status(result);
    size_t sends = request->message_count + (request->reply_queue != NULL);
    if (status == QC_OK || (status == QC_REFUSED && !is_told_of_kick(request->client, result)))
        request_answer(request, qc_result_refusal(result), qc_result_text(result));
    else
        give_up(request, result);
    if (status != QC_OK)
        return;
    if (qc_result_sent(result) != sends) {
        history_fail(history, "%zu sends were confirmed as %zu", sends, qc_result_sent(result));
        return;
    }
    for (size_t i = 0; i < request->message_count; i++)
        confirm(history, history->messages[request->first_message + i], result, i);
    if (request->reply_queue)
        confirm_reply(request, qc_result_copies(result, request->message_count));
}

void request_started(struct sim_request *request, qc_status status)
{
    if (status == QC_OK)
        return;
    request->dropped = true;
    request_end(request, REQUEST_NOT_DONE);
    if (status != QC_BUSY)
        history_fail(request->history, "a valid call returned %s", qc_status_name(status));
}

/* ---- Messages that clients are shown ---- */

struct shown_message shown_by_library(const qc_message *message)
{
    return (struct shown_message){
        .content = message,
        .queue = qc_message_queue(message),
        .id = qc_message_id(message),
        .dead_origin = qc_message_dead_origin(message),
        .dead_cause = qc_message_dead_cause(message),
        .receipt = qc_message_receipt(message),
        .count = qc_message_deliveries(message),
        .redelivered = qc_message_redelivered(message),
    };
}

static enum sim_destination home_of(const struct shown_message *shown)
{
    return destination_named(shown->dead_origin ? shown->dead_origin : shown->queue);
}

struct sim_message *history_saw(struct history *history, const struct shown_message *shown)
{
    size_t serial = content_serial(shown->content);
    if (serial >= history->message_count) {
        history_fail(history, "%s holds a message that nobody sent", shown->queue);
        return NULL;
    }
    struct sim_message *sent = history->messages[serial];
    const char *difference = content_difference(sent, shown->content);
    enum sim_destination home = home_of(shown);
    sent->seen = true;
    if (difference)
        history_fail(history, "message %zu came with another %s", sent->serial, difference);
    else if (home >= QUEUES || !destination_routes_to(sent->target, home, is_odd(sent)) ||
             (shown->dead_origin && strcmp(shown->queue, traits(home)->dead_letters) != 0))
        history_fail(history, "message %zu does not belong in %s", sent->serial, shown->queue);
    else if (content_is_mended(sent, shown->content) ? message_learn_edited_id(sent, shown->id)
                                                     : learn_id(history, sent, shown->id))
        return sent;
    return NULL;
}

static void copy_attempts(struct history *history, struct sim_delivery *delivery,
                          const qc_message *message)
{
    size_t count = 0;
    while (qc_message_attempt(message, count))
        count++;
    delivery->history_is_full = count == LIMIT_HISTORY;
    delivery->attempts = count > 0 ? must_alloc(count * sizeof *delivery->attempts) : NULL;
    for (size_t i = 0; i < count; i++) {
        const qc_row *row = qc_message_attempt(message, i);
        if (strcmp(qc_row_string(row, "outcome"), outcome_name(OUTCOME_EDITED)) == 0)
            continue;
        const char *consumer = qc_row_string(row, "consumer"), *number = strchr(consumer, '#');
        struct sim_attempt attempt = {
            .time_ms = (uint64_t)qc_row_integer(row, "time_ms"),
            .client = number ? strtoul(number + 1, NULL, 10) : SIZE_MAX,
            .outcome = OUTCOME_ROLLED_BACK,
            .max_hold = strstr(qc_row_string(row, "reason"), "max-hold") != NULL,
            .by_close = strstr(qc_row_string(row, "reason"), "closed without settling") != NULL,
        };
        while (attempt.outcome < OUTCOME_LEASE_LAPSED &&
               strcmp(outcome_name(attempt.outcome), qc_row_string(row, "outcome")) != 0)
            attempt.outcome++;
        world_log(history->world, "message %zu failed at %" PRId64 " ms, held by %s: %s",
                  delivery->message->serial, (int64_t)(attempt.time_ms - history->epoch_ms),
                  consumer, qc_row_string(row, "reason"));
        if (history_client(history, attempt.client))
            delivery->attempts[delivery->attempt_count++] = attempt;
        else
            history_fail(history, "an attempt names '%s', which is no client", consumer);
    }
}

struct sim_delivery *history_delivered(struct history *history,
                                       struct sim_subscription *subscription,
                                       const struct shown_message *shown)
{
    struct sim_message *sent = history_saw(history, shown);
    if (!sent)
        return NULL;
    struct sim_delivery *delivery = must_alloc(sizeof *delivery);
    *delivery = (struct sim_delivery){
        .message = sent,
        .subscription = subscription,
        .home = home_of(shown),
        .dead = shown->dead_cause != NULL,
        .redelivered = shown->redelivered,
        .mended = content_is_mended(sent, shown->content),
        .cause = (shown->dead_cause ? shown->dead_cause : "")[0],
        .tag = shown->receipt ? strtoull(shown->receipt, NULL, 16) : 0,
        .count = shown->count,
        .moment = ++history->moment,
        .at_ms = history_now_ms(history),
        .time_slack_ms = history->time_slack_ms,
        .lease_ms = history->shortest_lease_ms,
    };
    struct sim_delivery **link = shown->receipt ? &sent->deliveries : &sent->untagged;
    while (*link && (*link)->tag <= delivery->tag)
        link = &(*link)->next;
    delivery->next = *link;
    *link = delivery;
    history->delivery_count++;
    if (subscription->first_tag == 0)
        subscription->first_tag = delivery->tag;
    world_count(history->world,
                delivery->dead ? "clients: dead letter received" : "clients: message received");
    world_log(
        history->world, "message %zu delivered to %s from %s, tag %" PRIu64 ", delivery %" PRIu64,
        sent->serial, subscription->client->name, shown->queue, delivery->tag, delivery->count);
    copy_attempts(history, delivery, shown->content);
    if (subscription->odd_only && !is_odd(sent))
        history_fail(history, "message %zu does not match its consumer's selector", sent->serial);
    return delivery;
}

void delivery_settle(struct sim_delivery *delivery, struct sim_request *request, qc_settlement how,
                     int64_t delay_ms)
{
    static const char *const names[] = {
        [QC_ACK] = "ack",         [QC_ROLLBACK] = "rollback", [QC_REJECT] = "reject",
        [QC_RELEASE] = "release", [QC_GIVE_UP] = "giving up", [QC_EXPIRE] = "expiry"};
    delivery->settlement = request;
    request->settled_count++;
    request->fails |= how != QC_ACK;
    delivery->how = how;
    delivery->delay_ms = delay_ms;
    world_log(request->history->world, "message %zu, tag %" PRIu64 ": %s in request %" PRIu64,
              delivery->message->serial, delivery->tag, names[how], request->began);
}
