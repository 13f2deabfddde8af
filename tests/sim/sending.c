/* What actors send. */
#include "tests/sim/actor.h"

#include <inttypes.h>

enum { LARGE_BODY = 40000, DEDUPE_KEYS = 12, GROUPS = 4 };

static enum place choose_target(struct actor *actor)
{
    for (;;) {
        enum place place = (enum place)actor_pick(actor, 0, PLACES - 1);
        if (actor->cast->habits.uses[place] && traits(place)->takes_sends)
            return place;
    }
}

static struct sent *compose(struct actor *actor, struct request *request)
{
    const struct habits *habits = &actor->cast->habits;
    struct sent *sent = request_add(request, choose_target(actor));
    bool large = actor_pick(actor, 0, 400) == 0;
    sent->body_size = actor_pick(actor, 0, large ? LARGE_BODY : habits->body_max);
    if (actor_chance(actor, habits->priorities))
        sent->priority = (int)actor_pick(actor, 0, 9);
    if (actor_chance(actor, habits->dedupe))
        sent->dedupe_key = (unsigned)actor_pick(actor, 1, DEDUPE_KEYS);
    if (sent->target == GROUPED && actor_chance(actor, 85))
        sent->group = (unsigned)actor_pick(actor, 1, GROUPS);
    if (sent->target != ORDERED && actor_chance(actor, habits->delays))
        sent->delay_ms = (int64_t)actor_pick(actor, 1, 800);
    if (sent->target != COLD && actor_chance(actor, habits->expiry))
        sent->ttl_ms = actor_chance(actor, 15) ? 0 : (int64_t)actor_pick(actor, 1, 800);
    world_log(actor->cast->world,
              "%s: message %zu to %s in request %" PRIu64 " (%zu bytes, priority %d, key %u, "
              "group %u, delay %" PRId64 ", ttl %" PRId64 ")",
              machine_address(actor->machine), sent->serial, traits(sent->target)->name,
              request->began, sent->body_size, sent->priority, sent->dedupe_key, sent->group,
              sent->delay_ms, sent->ttl_ms);
    return sent;
}

static void send_alone(struct actor *actor, const struct sent *sent)
{
    qc_message *message = content_make(sent);
    request_started(sent->request, (sent->target < QUEUES ? qc_send_async : qc_publish_async)(
                                       actor->client, traits(sent->target)->name, message,
                                       request_done, sent->request));
    qc_message_free(message);
}

/* The budget is spread over the run, so that late faults also meet fresh messages. */
static bool may_send(const struct cast *cast)
{
    size_t released = (history_now_ms(cast->history) - cast->work_began_ms + 200) *
                      cast->habits.message_budget / cast->habits.work_ms;
    return cast->stage == WORKING && cast->history->message_count < released;
}

void actor_fill(struct actor *actor, struct request *request, qc_tx *tx)
{
    for (uint64_t left = actor_pick(actor, 0, 4); left > 0 && may_send(actor->cast); left--) {
        const struct sent *sent = compose(actor, request);
        qc_message *message = content_make(sent);
        (sent->target < QUEUES ? qc_tx_send : qc_tx_publish)(tx, traits(sent->target)->name,
                                                             message);
        qc_message_free(message);
    }
}

void actor_send(struct actor *actor)
{
    struct cast *cast = actor->cast;
    for (uint64_t left = actor_pick(actor, 0, cast->habits.burst_max); left > 0 && may_send(cast);
         left--) {
        struct request *request = request_begin(cast->history, actor->session);
        if (!actor_chance(actor, cast->habits.transactions)) {
            send_alone(actor, compose(actor, request));
            continue;
        }
        qc_tx *tx = qc_tx_begin(actor->client);
        actor_fill(actor, request, tx);
        actor_commit(request, tx);
    }
}

void actor_commit(struct request *request, qc_tx *tx)
{
    qc_status status = qc_tx_commit_async(tx, request_done, request);
    request_started(request, status);
    if (status == QC_BUSY)
        qc_tx_discard(tx);
}

struct request *actor_send_plain(struct actor *actor, enum place queue)
{
    struct request *request = request_begin(actor->cast->history, actor->session);
    send_alone(actor, request_add(request, queue));
    return request;
}
