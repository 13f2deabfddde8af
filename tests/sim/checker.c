#include "tests/sim/checker.h"

#include "wire/base/alloc.h"

#include <inttypes.h>
#include <stdlib.h>

static bool maybe_purged(const struct history *history, const struct sim_message *message)
{
    if (message->target == COLD)
        return history->cold_evicted;
    if (message->target == DURABLE)
        return message->request->began < history->emptied_until;
    return message->target == PURGED &&
           message->request->began < history->purged_until[is_odd(message)];
}

/* A sender that was never answered cannot know whether its message was a duplicate. */
static bool maybe_duplicate(const struct sim_message *message)
{
    return message->dedupe_key != 0 && message->id == 0 && !message->confirmed_new &&
           !message->resent;
}

/* An unknown outcome shows in the end: the request took effect if any of its messages was seen, and
 * did not if one that must have been seen was not. All of it is then held to that. */
static void resolve(struct history *history, struct sim_request *request)
{
    bool seen = false, missed = false;
    for (size_t i = 0; i < request->message_count; i++) {
        const struct sim_message *message = history->messages[request->first_message + i];
        seen |= message->seen;
        missed |= !message->seen && !maybe_duplicate(message) && !maybe_purged(history, message);
    }
    if (request->outcome == REQUEST_PENDING)
        history_fail(history, "request %" PRIu64 " never completed", request->began);
    if (request->outcome == REQUEST_UNKNOWN && (seen || missed)) {
        request->outcome = seen ? REQUEST_DONE : REQUEST_NOT_DONE;
        request->ended = UINT64_MAX;
    }
}

/* What is wrong with one delivery of a copy following another, or NULL. */
static const char *fault_of_step(const struct history *history, const struct sim_delivery *earlier,
                                 const struct sim_delivery *later)
{
    if (later->tag == earlier->tag)
        return "was handed to the application twice in one delivery";
    if (settled(earlier, QC_ACK))
        return "came back after its ack";
    if (settled(earlier, earlier->how) && earlier->settlement->began > later->moment)
        return "was settled by a consumer that no longer held it";
    if (earlier->mended && !later->mended)
        return "came back as it was before its edit";
    if (maybe_redriven(history, later))
        return NULL;
    if (earlier->dead && !later->dead)
        return "left the dead-letter queue by itself";
    if (settled(earlier, QC_REJECT) && !earlier->shared && !later->dead)
        return "was delivered again after it was rejected";
    if (settled(earlier, QC_EXPIRE) && !later->dead)
        return "was delivered again after its consumer found it expired";
    if (earlier->dead != later->dead)
        return NULL;

    if (settled(earlier, QC_ROLLBACK) && earlier->delay_ms > 0 &&
        later->at_ms + history->time_slack_ms <
            earlier->settlement->began_ms + (uint64_t)earlier->delay_ms)
        return "came back before its rollback's delay had passed";
    return NULL;
}

static const char *fault_of_delivery(const struct history *history,
                                     const struct sim_delivery *delivery, bool maybe_rejected)
{
    const struct sim_message *message = delivery->message;
    if (delivery->cause == 'r' && !maybe_rejected)
        return "is dead as rejected, but nobody rejected it";
    if (delivery->cause == 'e' && message->ttl_ms == QC_BY_POLICY)
        return "expired without a time to live";
    if (!delivery->dead && message->ttl_ms == 0 && !maybe_redriven(history, delivery))
        return "was delivered after it had expired";
    if (!delivery->dead && message->emptied_ms != 0 &&
        delivery->subscription->began_ms > message->emptied_ms)
        return "outlasted a change of its subscription";
    uint64_t due_ms = message->request->began_ms + (uint64_t)message->delay_ms;
    if (delivery->cause == 'e')
        due_ms += (uint64_t)message->ttl_ms;
    if (delivery->at_ms + history->time_slack_ms < due_ms)
        return delivery->cause == 'e' ? "expired early" : "came before its delay had passed";
    return NULL;
}

/* A gateway acks such a delivery once the client's host has it. Its place among the others is not
 * known, but it cannot follow an ack that was confirmed before its client connected. */
static const char *fault_of_auto_acked(const struct history *history,
                                       const struct sim_delivery *delivery,
                                       const struct sim_delivery *last, bool maybe_rejected)
{
    if (last && settled(last, QC_ACK) && last->settlement->answered &&
        last->settlement->ended_ms < delivery->subscription->client->began_ms)
        return "came back after its ack";
    return fault_of_delivery(history, delivery, maybe_rejected);
}

static void check_copy(struct history *history, const struct sim_message *message,
                       enum sim_destination home)
{
    const struct sim_delivery *last = NULL;
    const char *fault = NULL;
    bool maybe_rejected = false;
    for (const struct sim_delivery *each = next_in(message->deliveries, home); each && !fault;
         last = each, each = next_in(each->next, home)) {
        fault = last ? fault_of_step(history, last, each) : NULL;
        fault = fault ? fault : fault_of_delivery(history, each, maybe_rejected);
        /* Only a copy that has failed before can be in isolation, and die of a shared failure. */
        maybe_rejected |=
            maybe_settled(each, QC_REJECT) && (!each->shared || each->attempt_count > 0 ||
                                               each->redelivered || maybe_redriven(history, each));
    }
    const struct sim_delivery *auto_acked = next_in(message->untagged, home);
    for (const struct sim_delivery *each = auto_acked; each && !fault;
         each = next_in(each->next, home))
        fault = fault_of_auto_acked(history, each, last, maybe_rejected);
    bool stored = message->request->outcome == REQUEST_DONE && !message->duplicate &&
                  !maybe_duplicate(message) && !maybe_purged(history, message);
    if (!fault && stored && !auto_acked && !(last && maybe_settled(last, QC_ACK)))
        fault = "was lost";
    if (!fault && stored && message->edit == EDIT_DONE && !auto_acked && !(last && last->mended))
        fault = "was not replaced by its confirmed edit";
    if (fault)
        history_fail(history, "message %zu in %s %s", message->serial, traits(home)->name, fault);
}

static void check_message(struct history *history, const struct sim_message *message)
{
    if (message->seen && message->request->outcome == REQUEST_NOT_DONE)
        history_fail(history, "message %zu was stored, though its send was not done",
                     message->serial);
    if (message->resent && message->duplicate)
        history_fail(history, "message %zu was sent on, and was dropped as a duplicate",
                     message->serial);
    if (message->seen && message->duplicate)
        history_fail(history, "message %zu was stored, though it was a duplicate", message->serial);
    for (enum sim_destination queue = 0; queue < QUEUES; queue++)
        if (destination_routes_to(message->target, queue, is_odd(message)))
            check_copy(history, message, queue);
}

static bool same_dedupe_id(const struct sim_message *a, const struct sim_message *b)
{
    return a != b && a->dedupe_key != 0 && a->dedupe_key == b->dedupe_key && a->target == b->target;
}

/* A resent dead letter is no repeat, nor is a message whose transaction acks one with its id. */
static bool is_sent_again(const struct history *history, const struct sim_message *message)
{
    if (message->resent)
        return true;
    for (size_t i = 0; i < history->message_count; i++)
        for (const struct sim_delivery *each = history->messages[i]->deliveries; each;
             each = each->next)
            if (each->settlement == message->request && each->how == QC_ACK &&
                each->message->dedupe_key == message->dedupe_key)
                return true;
    return false;
}

static void check_dedupe(struct history *history, const struct sim_message *message)
{
    bool has_original = false;
    for (size_t i = 0; i < history->message_count; i++) {
        const struct sim_message *other = history->messages[i];
        if (!same_dedupe_id(message, other))
            continue;
        if (message->id != 0 && other->id != 0 && message->target != WORK &&
            !may_be_deleted(message->target) && !is_sent_again(history, message) &&
            !is_sent_again(history, other))
            history_fail(history, "messages %zu and %zu were both stored under one dedupe id",
                         message->serial, other->serial);
        has_original |=
            (other->id != 0 && (other->id == message->original_id || message->original_id == 0)) ||
            (other->id == 0 && other->request->outcome != REQUEST_NOT_DONE && !other->duplicate &&
             maybe_purged(history, other));
    }
    if (message->duplicate && !has_original)
        history_fail(history, "message %zu was called a duplicate of one that was never stored",
                     message->serial);
}

/* `b` has the higher serial number. */
static bool arrived_before(const struct sim_message *a, const struct sim_message *b)
{
    if (a->request->prepares)
        return false;
    return a->request->client == b->request->client ||
           (a->request->outcome == REQUEST_DONE && a->request->ended < b->request->began);
}

static uint64_t first_tag(const struct sim_message *message)
{
    return message->deliveries && !message->deliveries->dead ? message->deliveries->tag : 0;
}

static uint64_t last_living_tag(const struct sim_message *message)
{
    uint64_t tag = 0;
    for (const struct sim_delivery *each = message->deliveries; each && !each->dead;
         each = each->next)
        tag = each->tag;
    return tag;
}

static bool overtook(const struct sim_message *a, const struct sim_message *b)
{
    if (a->target != b->target || first_tag(a) == 0 || first_tag(b) == 0 || !arrived_before(a, b))
        return false;
    if (a->target == ORDERED)
        return a->priority >= b->priority && !a->deliveries->redelivered &&
               first_tag(b) < first_tag(a);
    if (a->group == 0 || a->group != b->group)
        return false;
    /* A consumer that holds both may fail the first, and keep the second. */
    if (a->request->history->whole_groups)
        return !a->deliveries->redelivered && first_tag(b) < first_tag(a);
    return first_tag(b) < last_living_tag(a);
}

static void check_order(struct history *history, const struct sim_message *message)
{
    for (size_t i = message->serial + 1; i < history->message_count; i++)
        if (overtook(message, history->messages[i]))
            history_fail(history, "message %zu overtook %zu in %s", i, message->serial,
                         traits(message->target)->name);
}

static int compare_numbers(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static void check_distinct(struct history *history, uint64_t *numbers, size_t count,
                           const char *what)
{
    qsort(numbers, count, sizeof *numbers, compare_numbers);
    for (size_t i = 1; i < count; i++)
        if (numbers[i] != 0 && numbers[i] == numbers[i - 1])
            history_fail(history, "the %s %" PRIx64 " was given out twice", what, numbers[i]);
}

static void check_unique_ids(struct history *history)
{
    size_t count = 0;
    uint64_t *numbers =
        must_alloc((history->message_count + history->delivery_count + 1) * sizeof *numbers);
    for (size_t i = 0; i < history->message_count; i++)
        numbers[i] = history->messages[i]->id;
    check_distinct(history, numbers, history->message_count, "message id");
    for (size_t i = 0; i < history->message_count; i++)
        for (const struct sim_delivery *each = history->messages[i]->deliveries; each;
             each = each->next)
            numbers[count++] = each->tag;
    check_distinct(history, numbers, count, "delivery tag");
    free(numbers);
}

void history_check(struct history *history)
{
    for (struct sim_request *request = history->requests; request; request = request->older)
        resolve(history, request);
    for (size_t i = 0; i < history->message_count; i++) {
        const struct sim_message *message = history->messages[i];
        check_message(history, message);
        if (message->dedupe_key != 0)
            check_dedupe(history, message);
        if (message->target == ORDERED || message->group != 0)
            check_order(history, message);
    }
    check_unique_ids(history);
    check_charges(history);
    check_exclusive_consumers(history);
}
