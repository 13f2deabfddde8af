/* What actors do with the messages that they are given. */
#include "tests/sim/actor.h"

enum { WORKER_TAPS = 3 };

static struct request *begin(struct actor *actor)
{
    return request_begin(actor->cast->history, actor->session);
}

/* The library settles for such a listener, and does not say how that went. */
static const char *answer_at_once(struct actor *actor, struct sighting *sighting, qc_tx *tx)
{
    bool fails = actor_chance(actor, actor->cast->habits.rollbacks);
    struct request *request = begin(actor);
    if (tx)
        actor_fill(actor, request, tx);
    request_end(request, fails ? FATE_NOT_DONE : FATE_UNKNOWN);
    sighting_settle(sighting, request, QC_ACK, QC_BY_POLICY);
    return fails ? "the listener failed" : NULL;
}

static const char *arrived(void *context, qc_message *message, qc_tx *tx)
{
    struct tap *tap = context;
    struct actor *actor = tap->actor;
    struct sighting *sighting = history_delivered(actor->cast->history, message);
    if (!sighting)
        return NULL;
    if (tap->odd_only && !is_odd(sighting->message))
        history_fail(actor->cast->history, "message %zu does not match its consumer's selector",
                     sighting->message->serial);
    if (tap->mode != QC_MANUAL)
        return answer_at_once(actor, sighting, tx);
    if (actor->hand_size < ACTOR_HAND)
        actor->hand[actor->hand_size++] = (struct held){sighting, qc_message_keep(message)};
    return NULL;
}

static void tap_ended(void *context, const qc_result *result)
{
    struct tap *tap = context;
    if (qc_result_status(result) == QC_REFUSED && !tap->deletable)
        history_fail(tap->actor->cast->history, "a consumer was ended: %s", qc_result_text(result));
    tap->ended = true;
}

void tap_open(struct tap *tap, struct actor *actor, const char *queue, qc_mode mode)
{
    bool working = actor->cast->stage == WORKING;
    *tap = (struct tap){actor, qc_consumer_new(actor->client, queue, mode), .mode = mode};
    bool free_to_skip = working && place_named(queue) != ORDERED;
    tap->deletable = place_named(queue) == PURGED;
    tap->odd_only = free_to_skip && actor_chance(actor, 25);
    qc_consumer_set_once(tap->consumer, free_to_skip && actor_chance(actor, 10));
    tap->proxy = free_to_skip && actor_chance(actor, 20);
    qc_consumer_set_proxy(tap->consumer, tap->proxy);
    if (free_to_skip && actor_chance(actor, 10))
        qc_consumer_set_limit(tap->consumer, actor_pick(actor, 1, 30));
    if (tap->odd_only)
        qc_consumer_set_selector(tap->consumer, "odd AND serial >= 0", false);
    qc_consumer_set_prefetch(tap->consumer, working ? (uint32_t)actor_pick(actor, 1, 20) : 20);
    world_log(actor->cast->world, "%s consumes %s%s in mode %d", machine_address(actor->machine),
              queue, tap->odd_only ? " with a selector" : "", mode);
    if (qc_listen(tap->consumer, arrived, tap_ended, tap) != QC_OK)
        tap->ended = true;
}

static void open_any(struct tap *tap, struct actor *actor)
{
    enum place queue = (enum place)actor_pick(actor, 0, QUEUES - 1);
    bool dead = actor_chance(actor, 20);
    if (!actor->cast->habits.uses[queue] || queue == COLD || (queue == ORDERED && !dead))
        return;
    qc_mode mode = actor_chance(actor, 70)   ? QC_MANUAL
                   : actor_chance(actor, 50) ? QC_AUTO
                                             : QC_TRANSACTED;
    tap_open(tap, actor, dead ? traits(queue)->dead_letters : traits(queue)->name, mode);
}

static void ignore(void *context, const qc_result *result)
{
    (void)context;
    (void)result;
}

void actor_tend_taps(struct actor *actor)
{
    const struct cast *cast = actor->cast;
    for (struct tap *tap = actor->taps; tap < actor->taps + WORKER_TAPS; tap++) {
        bool keeps_order = tap == cast->workers[0].taps && cast->habits.uses[ORDERED];
        if (!tap->consumer && keeps_order) {
            tap_open(tap, actor, traits(ORDERED)->name, QC_MANUAL);
        } else if (!tap->consumer) {
            open_any(tap, actor);
        } else if (!keeps_order && (tap->ended || actor_chance(actor, cast->habits.reopening))) {
            qc_consumer_close_async(tap->consumer, ignore, NULL);
            tap->consumer = NULL;
        } else if (tap->proxy) {
            qc_consumer_wake(tap->consumer);
        }
    }
}

static struct held take(struct actor *actor)
{
    size_t index = actor_chance(actor, 70) ? 0 : actor_pick(actor, 0, actor->hand_size - 1);
    struct held held = actor->hand[index];
    actor->hand_size--;
    memmove(&actor->hand[index], &actor->hand[index + 1],
            (actor->hand_size - index) * sizeof *actor->hand);
    return held;
}

/* A dead letter that is rejected stays parked, and the run could then never drain. */
static qc_settlement choose_settlement(struct actor *actor, const struct sighting *sighting)
{
    const struct habits *habits = &actor->cast->habits;
    if (actor->cast->stage != WORKING)
        return QC_ACK;
    if (actor_chance(actor, habits->rollbacks))
        return QC_ROLLBACK;
    return !sighting->dead && actor_chance(actor, habits->rejects) ? QC_REJECT : QC_ACK;
}

static int64_t choose_delay(struct actor *actor, qc_settlement how)
{
    return how == QC_ROLLBACK && actor_chance(actor, 40) ? (int64_t)actor_pick(actor, 0, 600)
                                                         : QC_BY_POLICY;
}

static void settle_alone(struct actor *actor, struct held held)
{
    const struct habits *habits = &actor->cast->habits;
    const char *receipt = qc_message_receipt(held.message);
    qc_settlement how = choose_settlement(actor, held.sighting);
    if (actor->cast->stage == WORKING) {
        if (actor_chance(actor, 6))
            qc_settle_async(actor->client, receipt, actor_chance(actor, 50) ? QC_EXTEND : QC_HOLD,
                            NULL, (int64_t)actor_pick(actor, 1, 1000), ignore, NULL);
        if (actor_chance(actor, habits->forgetting))
            return;
        if (held.sighting->home != ORDERED && actor_chance(actor, habits->releases))
            how = QC_RELEASE;
    }
    int64_t delay_ms = choose_delay(actor, how);
    struct request *request = begin(actor);
    sighting_settle(held.sighting, request, how, delay_ms);
    request_started(request, qc_settle_async(actor->client, receipt, how,
                                             how == QC_ROLLBACK ? "it failed" : NULL, delay_ms,
                                             request_done, request));
}

static void settle_in_transaction(struct actor *actor)
{
    struct request *request = begin(actor);
    qc_tx *tx = qc_tx_begin(actor->client);
    for (uint64_t left = actor_pick(actor, 1, 4); left > 0 && actor->hand_size > 0; left--) {
        struct held held = take(actor);
        qc_settlement how = choose_settlement(actor, held.sighting);
        int64_t delay_ms = choose_delay(actor, how);
        sighting_settle(held.sighting, request, how, delay_ms);
        qc_tx_settle(tx, qc_message_receipt(held.message), how, NULL, delay_ms);
        qc_message_free(held.message);
    }
    actor_fill(actor, request, tx);
    if (!actor_chance(actor, actor->cast->habits.rollbacks)) {
        actor_commit(request, tx);
        return;
    }
    request_end(request, FATE_NOT_DONE);
    if (qc_tx_rollback_async(tx, "the transaction failed", ignore, NULL) == QC_BUSY)
        qc_tx_discard(tx);
}

void actor_settle(struct actor *actor)
{
    bool working = actor->cast->stage == WORKING;
    while (actor->hand_size > 0 && (!working || actor_chance(actor, 90))) {
        if (working && actor_chance(actor, actor->cast->habits.transactions)) {
            settle_in_transaction(actor);
        } else {
            struct held held = take(actor);
            settle_alone(actor, held);
            qc_message_free(held.message);
        }
    }
}

void actor_drop_hand(struct actor *actor)
{
    while (actor->hand_size > 0)
        qc_message_free(actor->hand[--actor->hand_size].message);
}
