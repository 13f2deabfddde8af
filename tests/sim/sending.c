/* What actors send. */
#include "tests/sim/actor.h"

#include <inttypes.h>

enum { LARGE_BODY = 40000, DEDUPE_KEYS = 12, GROUPS = 4 };

static enum sim_destination choose_target(struct actor *actor)
{
    for (;;) {
        enum sim_destination destination =
            (enum sim_destination)actor_pick(actor, 0, DESTINATIONS - 1);
        if (actor->workload->mix.uses[destination] && traits(destination)->takes_sends)
            return destination;
    }
}

static struct sim_message *compose(struct actor *actor, struct sim_request *request)
{
    const struct workload_mix *mix = &actor->workload->mix;
    struct sim_message *sent = request_add(request, choose_target(actor));
    bool large = actor_pick(actor, 0, 400) == 0;
    sent->body_size = actor_pick(actor, 0, large ? LARGE_BODY : mix->body_max);
    if (actor_chance(actor, mix->priorities))
        sent->priority = (int)actor_pick(actor, 0, 9);
    if (actor_chance(actor, mix->dedupe))
        sent->dedupe_key = (unsigned)actor_pick(actor, 1, DEDUPE_KEYS);
    if (sent->target == GROUPED && actor_chance(actor, 85))
        sent->group = (unsigned)actor_pick(actor, 1, GROUPS);
    if (sent->target != ORDERED && actor_chance(actor, mix->delays))
        sent->delay_ms = (int64_t)actor_pick(actor, 1, 800);
    if (sent->target != COLD && actor_chance(actor, mix->expiry))
        sent->ttl_ms = actor_chance(actor, 15) ? 0 : (int64_t)actor_pick(actor, 1, 800);
    world_log(actor->workload->world,
              "%s: message %zu to %s in request %" PRIu64 " (%zu bytes, priority %d, key %u, "
              "group %u, delay %" PRId64 ", ttl %" PRId64 ")",
              machine_address(actor->machine), sent->serial, traits(sent->target)->name,
              request->began, sent->body_size, sent->priority, sent->dedupe_key, sent->group,
              sent->delay_ms, sent->ttl_ms);
    return sent;
}

static void send_alone(struct actor *actor, const struct sim_message *sent)
{
    qc_message *message = content_make(sent);
    request_started(sent->request, (sent->target < QUEUES ? qc_send_async : qc_publish_async)(
                                       actor->client, traits(sent->target)->name, message,
                                       request_done, sent->request));
    qc_message_free(message);
}

/* The budget is spread over the run, so that late faults also meet fresh messages. */
static bool may_send(const struct workload *workload)
{
    size_t released = (history_now_ms(workload->history) - workload->work_began_ms + 200) *
                      workload->mix.message_budget / workload->mix.work_ms;
    return workload->phase == WORKING && workload->history->message_count < released;
}

void actor_fill(struct actor *actor, struct sim_request *request, qc_tx *tx)
{
    for (uint64_t left = actor_pick(actor, 0, 4); left > 0 && may_send(actor->workload); left--) {
        const struct sim_message *sent = compose(actor, request);
        qc_message *message = content_make(sent);
        (sent->target < QUEUES ? qc_tx_send : qc_tx_publish)(tx, traits(sent->target)->name,
                                                             message);
        qc_message_free(message);
    }
}

void actor_send(struct actor *actor)
{
    struct workload *workload = actor->workload;
    for (uint64_t left = actor_pick(actor, 0, workload->mix.burst_max);
         left > 0 && may_send(workload); left--) {
        struct sim_request *request = request_begin(workload->history, actor->session);
        if (!actor_chance(actor, workload->mix.transactions)) {
            send_alone(actor, compose(actor, request));
            continue;
        }
        qc_tx *tx = qc_tx_begin(actor->client);
        actor_fill(actor, request, tx);
        actor_commit(request, tx);
    }
}

void actor_commit(struct sim_request *request, qc_tx *tx)
{
    qc_status status = qc_tx_commit_async(tx, request_done, request);
    request_started(request, status);
    if (status == QC_BUSY)
        qc_tx_discard(tx);
}

struct sim_request *actor_send_plain(struct actor *actor, enum sim_destination queue)
{
    struct sim_request *request = request_begin(actor->workload->history, actor->session);
    send_alone(actor, request_add(request, queue));
    return request;
}
