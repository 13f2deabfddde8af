/* What actors send. */
#include "tests/sim/actor.h"
#include "tests/sim/client_protocol.h"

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

static void choose_content(struct actor *actor, struct sim_message *sent)
{
    const struct workload_mix *mix = &actor->workload->mix;
    bool large = actor_pick(actor, 0, 400) == 0;
    sent->body_size = actor_pick(actor, 0, large ? LARGE_BODY : mix->body_max);
    sent->poison = sent->target != ORDERED && actor_pick(actor, 1, 1000) <= mix->poison_per_mille;
    if (actor_chance(actor, mix->priorities))
        sent->priority = (int)actor_pick(actor, 0, 9);
    if (sent->target == GROUPED && actor_chance(actor, 85))
        sent->group = (unsigned)actor_pick(actor, 1, GROUPS);
    sent->closes_group =
        sent->group != 0 && history_upgraded(actor->workload->history) && actor_chance(actor, 15);
    if (sent->closes_group)
        world_count(actor->workload->world, "clients: message that closes its group sent");
    if (sent->target != ORDERED && actor_chance(actor, mix->delays))
        sent->delay_ms = (int64_t)actor_pick(actor, 1, 800);
    bool has_ttl = !actor->protocol || !actor->protocol->retries_itself;
    if (sent->target != COLD && has_ttl && actor_chance(actor, mix->expiry))
        sent->ttl_ms = actor_chance(actor, 15) ? 0 : (int64_t)actor_pick(actor, 1, 800);
    world_log(actor->workload->world,
              "%s: message %zu to %s in request %" PRIu64 " (%zu bytes, priority %d, key %u, "
              "group %u, delay %" PRId64 ", ttl %" PRId64 "%s%s)",
              actor->record->name, sent->serial, traits(sent->target)->name, sent->request->began,
              sent->body_size, sent->priority, sent->dedupe_key, sent->group, sent->delay_ms,
              sent->ttl_ms, sent->poison ? ", poison" : "", sent->resent ? ", resent" : "");
}

struct sim_message *actor_compose(struct actor *actor, struct sim_request *request)
{
    struct sim_message *sent = request_add(request, choose_target(actor));
    if (actor_chance(actor, actor->workload->mix.dedupe))
        sent->dedupe_key = (unsigned)actor_pick(actor, 1, DEDUPE_KEYS);
    choose_content(actor, sent);
    return sent;
}

/* Version 1.0.0 dropped such messages as duplicates. */
bool actor_sends_again(struct actor *actor, const struct sim_delivery *delivery)
{
    const struct workload *workload = actor->workload;
    return delivery->message->dedupe_key != 0 && workload->phase == WORKING &&
           history_upgraded(workload->history) &&
           workload->history->message_count < 2 * workload->mix.message_budget &&
           actor_chance(actor, workload->mix.resends);
}

struct sim_message *actor_compose_again(struct actor *actor, struct sim_request *request,
                                        const struct sim_delivery *delivery)
{
    struct sim_message *sent = request_add(request, delivery->message->target);
    world_count(actor->workload->world, delivery->dead
                                            ? "clients: dead letter sent on"
                                            : "clients: message sent again beside its ack");
    sent->dedupe_key = delivery->message->dedupe_key;
    sent->resent = true;
    choose_content(actor, sent);
    return sent;
}

/* With a NULL `tx` it is sent at once, as its request. */
static void hand_over(struct actor *actor, qc_tx *tx, const struct sim_message *sent,
                      const qc_message *message)
{
    const char *name = traits(sent->target)->name;
    if (tx)
        (sent->target < QUEUES ? qc_tx_send : qc_tx_publish)(tx, name, message);
    else
        request_started(sent->request,
                        (sent->target < QUEUES ? qc_send_async : qc_publish_async)(
                            actor->client, name, message, request_done, sent->request));
}

static void send_new(struct actor *actor, qc_tx *tx, const struct sim_message *sent)
{
    qc_message *message = content_make(sent);
    hand_over(actor, tx, sent, message);
    qc_message_free(message);
}

void actor_send_again(struct actor *actor, struct sim_request *request, qc_tx *tx,
                      struct held_delivery held)
{
    const struct sim_message *sent = actor_compose_again(actor, request, held.delivery);
    content_replace(held.message, sent);
    hand_over(actor, tx, sent, held.message);
}

/* The reply is not followed further: it expires in its queue, or ends with it. */
static void add_reply(struct actor *actor, struct sim_request *request, qc_tx *tx)
{
    request->reply_queue = history_any_temporary_queue(actor->workload->history);
    if (!request->reply_queue)
        return;
    qc_message *reply = qc_message_new(NULL, 0);
    qc_message_set_ttl(reply, (int64_t)actor_pick(actor, 0, 1000));
    qc_tx_send(tx, request->reply_queue->name, reply);
    qc_message_free(reply);
}

/* The budget is spread over the run, so that late faults also meet fresh messages. */
bool workload_may_send(const struct workload *workload)
{
    size_t released = (history_now_ms(workload->history) - workload->work_began_ms + 200) *
                      workload->mix.message_budget / workload->mix.work_ms;
    return workload->phase == WORKING && workload->history->message_count < released;
}

void actor_fill(struct actor *actor, struct sim_request *request, qc_tx *tx)
{
    for (uint64_t left = actor_pick(actor, 0, 4); left > 0 && workload_may_send(actor->workload);
         left--)
        send_new(actor, tx, actor_compose(actor, request));
    if (actor_chance(actor, actor->workload->mix.replies))
        add_reply(actor, request, tx);
}

void actor_send(struct actor *actor)
{
    struct workload *workload = actor->workload;
    for (uint64_t left = actor_pick(actor, 0, workload->mix.burst_max);
         left > 0 && workload_may_send(workload); left--) {
        struct sim_request *request = request_begin(workload->history, actor->record);
        if (!actor_chance(actor, workload->mix.transactions)) {
            send_new(actor, NULL, actor_compose(actor, request));
            continue;
        }
        qc_tx *tx = qc_tx_begin(actor->client);
        actor_fill(actor, request, tx);
        if (!actor_commit_numbered(actor, request, tx))
            actor_commit(actor, request, tx);
    }
}

void actor_fill_again(struct actor *actor, const struct sim_request *request, qc_tx *tx)
{
    for (size_t i = 0; i < request->message_count; i++)
        send_new(actor, tx, request->history->messages[request->first_message + i]);
}

void actor_commit(struct actor *actor, struct sim_request *request, qc_tx *tx)
{
    request->commits = true;
    if (actor_prepare(actor, request, tx))
        return;
    qc_status status = qc_tx_commit_async(tx, request_done, request);
    request_started(request, status);
    if (status == QC_BUSY)
        qc_tx_discard(tx);
}

struct sim_request *actor_send_plain(struct actor *actor, enum sim_destination queue)
{
    struct sim_request *request = request_begin(actor->workload->history, actor->record);
    send_new(actor, NULL, request_add(request, queue));
    return request;
}
