/* What actors do with the messages that they are given. */
#include "tests/sim/actor.h"

enum { WORKER_CONSUMERS = 3 };

static struct sim_request *begin(struct actor *actor)
{
    return request_begin(actor->workload->history, actor->session);
}

/* The library settles for such a listener, and does not say how that went. */
static const char *answer_at_once(struct actor *actor, struct sim_delivery *delivery, qc_tx *tx)
{
    bool fails = actor_chance(actor, actor->workload->mix.rollbacks);
    struct sim_request *request = begin(actor);
    if (tx)
        actor_fill(actor, request, tx);
    request_end(request, fails ? REQUEST_NOT_DONE : REQUEST_UNKNOWN);
    delivery_settle(delivery, request, QC_ACK, QC_BY_POLICY);
    return fails ? "the listener failed" : NULL;
}

static const char *arrived(void *context, qc_message *message, qc_tx *tx)
{
    struct sim_consumer *consumer = context;
    struct actor *actor = consumer->actor;
    struct sim_delivery *delivery = history_delivered(actor->workload->history, message);
    if (!delivery)
        return NULL;
    if (consumer->odd_only && !is_odd(delivery->message))
        history_fail(actor->workload->history, "message %zu does not match its consumer's selector",
                     delivery->message->serial);
    if (consumer->mode != QC_MANUAL)
        return answer_at_once(actor, delivery, tx);
    if (actor->held_count < ACTOR_HELD_MAX)
        actor->held[actor->held_count++] =
            (struct held_delivery){delivery, qc_message_keep(message)};
    return NULL;
}

static void consumer_ended(void *context, const qc_result *result)
{
    struct sim_consumer *consumer = context;
    if (qc_result_status(result) == QC_REFUSED && !consumer->deletable)
        history_fail(consumer->actor->workload->history, "a consumer was ended: %s",
                     qc_result_text(result));
    consumer->ended = true;
}

void actor_open_consumer(struct sim_consumer *consumer, struct actor *actor, const char *queue,
                         qc_mode mode)
{
    bool working = actor->workload->phase == WORKING;
    *consumer =
        (struct sim_consumer){actor, qc_consumer_new(actor->client, queue, mode), .mode = mode};
    bool free_to_skip = working && destination_named(queue) != ORDERED;
    consumer->deletable = destination_named(queue) == PURGED;
    consumer->odd_only = free_to_skip && actor_chance(actor, 25);
    qc_consumer_set_once(consumer->handle, free_to_skip && actor_chance(actor, 10));
    consumer->proxy = free_to_skip && actor_chance(actor, 20);
    qc_consumer_set_proxy(consumer->handle, consumer->proxy);
    if (free_to_skip && actor_chance(actor, 10))
        qc_consumer_set_limit(consumer->handle, actor_pick(actor, 1, 30));
    if (consumer->odd_only)
        qc_consumer_set_selector(consumer->handle, "odd AND serial >= 0", false);
    qc_consumer_set_prefetch(consumer->handle, working ? (uint32_t)actor_pick(actor, 1, 20) : 20);
    world_log(actor->workload->world, "%s consumes %s%s in mode %d",
              machine_address(actor->machine), queue, consumer->odd_only ? " with a selector" : "",
              mode);
    if (qc_listen(consumer->handle, arrived, consumer_ended, consumer) != QC_OK)
        consumer->ended = true;
}

static void open_any(struct sim_consumer *consumer, struct actor *actor)
{
    enum sim_destination queue = (enum sim_destination)actor_pick(actor, 0, QUEUES - 1);
    bool dead = actor_chance(actor, 20);
    if (!actor->workload->mix.uses[queue] || queue == COLD || (queue == ORDERED && !dead))
        return;
    qc_mode mode = actor_chance(actor, 70)   ? QC_MANUAL
                   : actor_chance(actor, 50) ? QC_AUTO
                                             : QC_TRANSACTED;
    actor_open_consumer(consumer, actor, dead ? traits(queue)->dead_letters : traits(queue)->name,
                        mode);
}

static void ignore(void *context, const qc_result *result)
{
    (void)context;
    (void)result;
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
            open_any(consumer, actor);
        } else if (!keeps_order &&
                   (consumer->ended || actor_chance(actor, workload->mix.reopening))) {
            qc_consumer_close_async(consumer->handle, ignore, NULL);
            consumer->handle = NULL;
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
static qc_settlement choose_settlement(struct actor *actor, const struct sim_delivery *delivery)
{
    const struct workload_mix *mix = &actor->workload->mix;
    if (actor->workload->phase != WORKING)
        return QC_ACK;
    if (actor_chance(actor, mix->rollbacks))
        return QC_ROLLBACK;
    return !delivery->dead && actor_chance(actor, mix->rejects) ? QC_REJECT : QC_ACK;
}

static int64_t choose_delay(struct actor *actor, qc_settlement how)
{
    return how == QC_ROLLBACK && actor_chance(actor, 40) ? (int64_t)actor_pick(actor, 0, 600)
                                                         : QC_BY_POLICY;
}

static void settle_alone(struct actor *actor, struct held_delivery held)
{
    const struct workload_mix *mix = &actor->workload->mix;
    const char *receipt = qc_message_receipt(held.message);
    qc_settlement how = choose_settlement(actor, held.delivery);
    if (actor->workload->phase == WORKING) {
        if (actor_chance(actor, 6))
            qc_settle_async(actor->client, receipt, actor_chance(actor, 50) ? QC_EXTEND : QC_HOLD,
                            NULL, (int64_t)actor_pick(actor, 1, 1000), ignore, NULL);
        if (actor_chance(actor, mix->forgetting))
            return;
        if (held.delivery->home != ORDERED && actor_chance(actor, mix->releases))
            how = QC_RELEASE;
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
        qc_settlement how = choose_settlement(actor, held.delivery);
        int64_t delay_ms = choose_delay(actor, how);
        delivery_settle(held.delivery, request, how, delay_ms);
        qc_tx_settle(tx, qc_message_receipt(held.message), how, NULL, delay_ms);
        qc_message_free(held.message);
    }
    actor_fill(actor, request, tx);
    if (!actor_chance(actor, actor->workload->mix.rollbacks)) {
        actor_commit(request, tx);
        return;
    }
    request_end(request, REQUEST_NOT_DONE);
    if (qc_tx_rollback_async(tx, "the transaction failed", ignore, NULL) == QC_BUSY)
        qc_tx_discard(tx);
}

void actor_settle(struct actor *actor)
{
    bool working = actor->workload->phase == WORKING;
    while (actor->held_count > 0 && (!working || actor_chance(actor, 90))) {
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
