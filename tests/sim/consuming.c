/* What actors do with the messages that they are given. */
#include "tests/sim/actor.h"

#include "client/net/transport.h"
#include "wire/base/alloc.h"

#include <inttypes.h>

enum { WORKER_CONSUMERS = 3 };

static struct sim_request *begin(struct actor *actor)
{
    return request_begin(actor->workload->history, actor->record);
}

/* The operator and the readers of dead letters are immune, or the run could never drain. */
bool actor_crashes_on(struct actor *actor, const struct sim_delivery *delivery)
{
    if (!delivery->message->poison || delivery->dead || actor == &actor->workload->admin)
        return false;
    world_log(actor->workload->world, "%s crashes on message %zu", actor->record->name,
              delivery->message->serial);
    world_count(actor->workload->world, "clients: crashed on a poison");
    return true;
}

/* The library settles for such a listener, and does not say how that went. */
static const char *answer_at_once(struct actor *actor, struct held_delivery held, qc_tx *tx)
{
    if (actor_crashes_on(actor, held.delivery)) {
        machine_stop(actor->machine, STOP_KILL);
        return NULL;
    }
    struct sim_request *request = begin(actor);
    request->aborts = actor_chance(actor, actor->workload->mix.rollbacks);
    request->commits = tx && !request->aborts;
    if (tx && actor_sends_again(actor, held.delivery))
        actor_send_again(actor, request, tx, held);
    if (tx)
        actor_fill(actor, request, tx);
    request_end(request, request->aborts ? REQUEST_NOT_DONE : REQUEST_UNKNOWN);
    delivery_settle(held.delivery, request, QC_ACK, QC_BY_POLICY);
    return request->aborts ? "the listener failed" : NULL;
}

static const char *arrived(void *context, qc_message *message, qc_tx *tx)
{
    struct sim_consumer *consumer = context;
    struct actor *actor = consumer->actor;
    if (!machine_running(actor->machine))
        return NULL;
    struct shown_message shown = shown_by_library(message);
    struct sim_delivery *delivery =
        history_delivered(actor->workload->history, consumer->record, &shown);
    if (!delivery)
        return NULL;
    if (consumer->mode != QC_MANUAL)
        return answer_at_once(actor, (struct held_delivery){delivery, message}, tx);
    if (actor->held_count < ACTOR_HELD_MAX)
        actor->held[actor->held_count++] =
            (struct held_delivery){delivery, qc_message_keep(message)};
    return NULL;
}

static void consumer_ended(void *context, const qc_result *result)
{
    struct sim_consumer *consumer = context;
    struct history *history = consumer->actor->workload->history;
    bool held_too_long = qc_result_refusal(result) == QC_REFUSAL_LIMIT && history->max_hold_ms > 0;
    if (held_too_long)
        world_count(history->world, "clients: consumer ended by max-hold");
    else if (qc_result_status(result) == QC_REFUSED && !consumer->deletable &&
             !is_told_of_kick(consumer->actor->record, result))
        history_fail(history, "a consumer was ended: %s", qc_result_text(result));
    consumer->record->ended_by_cluster = held_too_long;
    consumer->ended = true;
}

void actor_open_consumer(struct sim_consumer *consumer, struct actor *actor, const char *queue,
                         qc_mode mode)
{
    bool working = actor->workload->phase == WORKING;
    *consumer =
        (struct sim_consumer){actor, qc_consumer_new(actor->client, queue, mode), .mode = mode};
    struct sim_subscription *record =
        history_add_subscription(actor->workload->history, actor->record, queue);
    consumer->record = record;
    record->keeps_leases = working && history_upgraded(actor->workload->history) &&
                           actor_chance(actor, actor->workload->mix.keep_leases);
    qc_consumer_set_keep_leases(consumer->handle, record->keeps_leases);
    bool free_to_skip = working && destination_named(queue) != ORDERED;
    consumer->deletable = may_be_deleted(destination_named(queue));
    record->odd_only = free_to_skip && actor_chance(actor, 25);
    qc_consumer_set_once(consumer->handle, free_to_skip && actor_chance(actor, 10));
    consumer->proxy = free_to_skip && actor_chance(actor, 20);
    qc_consumer_set_proxy(consumer->handle, consumer->proxy);
    if (free_to_skip && history_upgraded(actor->workload->history)) {
        record->exclusive = actor_chance(actor, actor->workload->mix.exclusive);
        qc_consumer_set_exclusive(consumer->handle, record->exclusive);
        consumer_set_whole_groups(consumer->handle, actor->workload->history->whole_groups &&
                                                        actor_chance(actor, 70));
    }
    if (free_to_skip && actor_chance(actor, 10))
        qc_consumer_set_limit(consumer->handle, actor_pick(actor, 1, 30));
    if (record->odd_only)
        qc_consumer_set_selector(consumer->handle, ODD_SELECTOR, false);
    qc_consumer_set_prefetch(consumer->handle, working ? (uint32_t)actor_pick(actor, 1, 20) : 20);
    world_log(actor->workload->world, "%s consumes %s%s%s%s in mode %d", actor->record->name, queue,
              record->exclusive ? " exclusively" : "", record->odd_only ? " with a selector" : "",
              record->keeps_leases ? " with kept leases" : "", mode);
    if (qc_listen(consumer->handle, arrived, consumer_ended, consumer) != QC_OK)
        consumer->ended = true;
}

const char *actor_choose_queue(struct actor *actor)
{
    enum sim_destination queue = (enum sim_destination)actor_pick(actor, 0, QUEUES - 1);
    bool dead = actor_chance(actor, 20);
    if (!actor->workload->mix.uses[queue] || queue == COLD || (queue == ORDERED && !dead))
        return NULL;
    return dead ? traits(queue)->dead_letters : traits(queue)->name;
}

static void open_any(struct sim_consumer *consumer, struct actor *actor)
{
    const char *queue = actor_choose_queue(actor);
    qc_mode mode = actor_chance(actor, 70)   ? QC_MANUAL
                   : actor_chance(actor, 50) ? QC_AUTO
                                             : QC_TRANSACTED;
    if (queue)
        actor_open_consumer(consumer, actor, queue, mode);
}

static void ignore(void *context, const qc_result *result)
{
    (void)context;
    (void)result;
}

void actor_close_consumer(struct sim_consumer *consumer)
{
    subscription_leave(consumer->actor->workload->history, consumer->record);
    qc_consumer_close_async(consumer->handle, ignore, NULL);
    consumer->handle = NULL;
}

void actor_manage_consumers(struct actor *actor)
{
    const struct workload *workload = actor->workload;
    for (struct sim_consumer *consumer = actor->consumers;
         consumer < actor->consumers + WORKER_CONSUMERS; consumer++) {
        bool keeps_order =
            consumer == workload->workers[0].consumers && workload->mix.uses[ORDERED];
        if (!consumer->handle && keeps_order) {
            actor_open_consumer(consumer, actor, traits(ORDERED)->name, QC_MANUAL);
        } else if (!consumer->handle) {
            if (!workload->mix.only_gateways_consume)
                open_any(consumer, actor);
        } else if (!keeps_order &&
                   (consumer->ended || actor_chance(actor, workload->mix.reopening))) {
            actor_close_consumer(consumer);
        } else if (consumer->proxy) {
            qc_consumer_wake(consumer->handle);
        }
    }
}

static struct held_delivery take(struct actor *actor)
{
    size_t index = actor_chance(actor, 70) ? 0 : actor_pick(actor, 0, actor->held_count - 1);
    struct held_delivery held = actor->held[index];
    actor->held_count--;
    memmove(&actor->held[index], &actor->held[index + 1],
            (actor->held_count - index) * sizeof *actor->held);
    return held;
}

/* A dead letter that is rejected stays parked, and the run could then never drain. */
qc_settlement actor_choose_settlement(struct actor *actor, const struct sim_delivery *delivery)
{
    const struct workload_mix *mix = &actor->workload->mix;
    if (actor->workload->phase != WORKING)
        return QC_ACK;
    if (actor_chance(actor, mix->rollbacks))
        return QC_ROLLBACK;
    /* Gateways show no attempts. As a dead letter, the message brings them to a client that sees
     * them. */
    if (actor->protocol && !delivery->dead && delivery->count > 1 && actor_chance(actor, 70))
        return QC_REJECT;
    return !delivery->dead && actor_chance(actor, mix->rejects) ? QC_REJECT : QC_ACK;
}

static int64_t choose_delay(struct actor *actor, qc_settlement how)
{
    return how == QC_ROLLBACK && actor_chance(actor, 40) ? (int64_t)actor_pick(actor, 0, 600)
                                                         : QC_BY_POLICY;
}

static void change_lease(struct actor *actor, struct held_delivery held)
{
    uint64_t lease_ms = actor_pick(actor, 1, 1000);
    held.delivery->by_receipt = actor_chance(actor, 50);
    held.delivery->lease_ms = lesser(held.delivery->lease_ms, lease_ms);
    world_log(actor->workload->world, "message %zu is %s for %" PRIu64 " ms",
              held.delivery->message->serial,
              held.delivery->by_receipt ? "held by receipt" : "extended", lease_ms);
    qc_settle_async(actor->client, qc_message_receipt(held.message),
                    held.delivery->by_receipt ? QC_HOLD : QC_EXTEND, NULL, (int64_t)lease_ms,
                    ignore, NULL);
}

static bool has_expired(const struct actor *actor, const struct sim_delivery *delivery)
{
    int64_t ttl_ms = delivery->message->ttl_ms;
    return !delivery->dead && ttl_ms >= 0 &&
           delivery->at_ms + (uint64_t)ttl_ms <= history_now_ms(actor->workload->history);
}

/* Settles as a JMS client does. A failure and a release come to a rollback, and a failure that is
 * then given up to what `giving_up` says. Neither request times out, so only a death comes between
 * them. */
static void settle_after_failing(struct actor *actor, struct held_delivery held, qc_settlement how)
{
    const char *receipt = qc_message_receipt(held.message);
    struct sim_request *request = begin(actor);
    bool rolls_back = how == QC_ROLLBACK;
    delivery_settle(held.delivery, request, how == QC_REJECT ? giving_up(request->history) : how,
                    QC_BY_POLICY);
    held.delivery->retries = 1;
    held.delivery->shared = actor_chance(actor, 30);
    qc_settlement flags = held.delivery->shared ? QC_SHARED : 0;
    world_count(actor->workload->world,
                flags ? "clients: failed with others, and kept" : "clients: failed and kept");
    qc_set_timeout(actor->client, QC_FOREVER);
    qc_status failed = qc_settle_async(actor->client, receipt, QC_FAIL | flags, "it failed",
                                       QC_BY_POLICY, rolls_back ? request_done : ignore, request);
    qc_settlement last = rolls_back      ? QC_RELEASE
                         : how == QC_ACK ? QC_ACK
                                         : QC_GIVE_UP | QC_SAME_ATTEMPT | flags;
    qc_status ended = qc_settle_async(actor->client, receipt, last, NULL, QC_BY_POLICY,
                                      rolls_back ? ignore : request_done, request);
    qc_set_timeout(actor->client, actor->workload->mix.timeout_ms);
    request_started(request, rolls_back ? failed : ended);
}

static void settle_alone(struct actor *actor, struct held_delivery held)
{
    const struct workload_mix *mix = &actor->workload->mix;
    const char *receipt = qc_message_receipt(held.message);
    qc_settlement how = actor_choose_settlement(actor, held.delivery);
    if (actor->workload->phase == WORKING) {
        if (actor_chance(actor, 6))
            change_lease(actor, held);
        if (held.delivery->dead && actor_sends_again(actor, held.delivery))
            actor_send_again(actor, begin(actor), NULL, held);
        if (actor_chance(actor, mix->forgetting))
            return;
        bool upgraded = history_upgraded(actor->workload->history);
        if (upgraded && actor_chance(actor, mix->own_retries)) {
            settle_after_failing(actor, held, how);
            return;
        }
        if (held.delivery->home != ORDERED && actor_chance(actor, mix->releases))
            how = QC_RELEASE;
        if (upgraded && has_expired(actor, held.delivery)) {
            world_count(actor->workload->world, "clients: expired while held");
            how = QC_EXPIRE;
        }
    }
    int64_t delay_ms = choose_delay(actor, how);
    struct sim_request *request = begin(actor);
    delivery_settle(held.delivery, request, how, delay_ms);
    request_started(request, qc_settle_async(actor->client, receipt, how,
                                             how == QC_ROLLBACK ? "it failed" : NULL, delay_ms,
                                             request_done, request));
}

static void settle_in_transaction(struct actor *actor)
{
    struct sim_request *request = begin(actor);
    qc_tx *tx = qc_tx_begin(actor->client);
    for (uint64_t left = actor_pick(actor, 1, 4); left > 0 && actor->held_count > 0; left--) {
        struct held_delivery held = take(actor);
        qc_settlement how = actor_choose_settlement(actor, held.delivery);
        int64_t delay_ms = choose_delay(actor, how);
        delivery_settle(held.delivery, request, how, delay_ms);
        if (how == QC_ACK && actor_sends_again(actor, held.delivery)) {
            qc_tx_ack(tx, held.message);
            actor_send_again(actor, request, tx, held);
        } else {
            qc_tx_settle(tx, qc_message_receipt(held.message), how, NULL, delay_ms);
        }
        qc_message_free(held.message);
    }
    actor_fill(actor, request, tx);
    if (!actor_chance(actor, actor->workload->mix.rollbacks)) {
        actor_commit(actor, request, tx);
        return;
    }
    request_end(request, REQUEST_NOT_DONE);
    request->aborts = true;
    request->dropped = qc_tx_rollback_async(tx, "the transaction failed", ignore, NULL) == QC_BUSY;
    if (request->dropped)
        qc_tx_discard(tx);
}

void actor_settle(struct actor *actor)
{
    bool working = actor->workload->phase == WORKING;
    while (actor->held_count > 0 && (!working || actor_chance(actor, 90))) {
        if (actor_crashes_on(actor, actor->held[0].delivery)) {
            machine_stop(actor->machine, STOP_KILL);
            return;
        }
        if (working && actor_chance(actor, actor->workload->mix.transactions)) {
            settle_in_transaction(actor);
        } else {
            struct held_delivery held = take(actor);
            settle_alone(actor, held);
            qc_message_free(held.message);
        }
    }
}

void actor_drop_held(struct actor *actor)
{
    while (actor->held_count > 0)
        qc_message_free(actor->held[--actor->held_count].message);
}
