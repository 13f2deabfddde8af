/* A gateway worker that renews one durable subscription again and again, at times with another
 * selector or no-local flag. It takes no message: the other workers use the subscription's queue
 * as they do any other. Each of its processes has the same client id and never fails over, so the
 * renewals take effect in the order in which they were asked. */
#include "tests/sim/gateway_worker.h"

/* A message that was in the queue before a certain change must be gone. */
static void note_emptied(struct history *history, const struct sim_request *renewal)
{
    world_count(history->world, "gateway clients: durable subscription changed");
    for (size_t i = 0; i < history->message_count; i++) {
        struct sim_message *message = history->messages[i];
        const struct sim_request *sending = message->request;
        if (message->target == DURABLE && message->emptied_ms == 0 && !sending->prepares &&
            sending->outcome == REQUEST_DONE && sending->ended < renewal->began)
            message->emptied_ms = renewal->ended_ms;
    }
}

static void conclude(struct history *history, struct durable_subscription *durable)
{
    if (durable->renewal->outcome != REQUEST_DONE) {
        durable->is_known &= !durable->changes;
    } else if (durable->is_known && !durable->changes) {
        world_count(history->world, "gateway clients: durable subscription renewed unchanged");
    } else {
        if (durable->is_known)
            note_emptied(history, durable->renewal);
        history->emptied_until = durable->renewal->ended;
        durable->is_known = true;
    }
    durable->renewal = NULL;
}

static void renew(struct gateway_worker *worker, struct durable_subscription *durable)
{
    struct actor *actor = worker->actor;
    struct history *history = worker->history;
    durable->changes = durable->is_known && actor_chance(actor, 10);
    if (durable->changes && actor_chance(actor, 50))
        durable->no_local = !durable->no_local;
    else if (durable->changes)
        durable->selector = (durable->selector + actor_pick(actor, 1, 2)) % 3;
    if (durable->changes || !durable->is_known)
        history->emptied_until = UINT64_MAX;
    durable->renewal = request_begin(history, actor->record);
    world_log(history->world, "%s renews its subscription%s", actor->record->name,
              durable->changes ? " with a change" : "");
    static const char *const selectors[] = {NULL, "odd", "NOT odd"};
    actor->protocol->subscribe(worker_command(worker, durable->renewal->began),
                               &(struct client_subscribe){.durable_name = DURABLE_NAME,
                                                          .queue = "news",
                                                          .selector = selectors[durable->selector],
                                                          .no_local = durable->no_local});
    actor->protocol->unsubscribe(worker_command(worker, 0), 0, "");
}

void worker_renew_subscription(struct gateway_worker *worker)
{
    struct durable_subscription *durable = &worker->actor->workload->durable;
    if (durable->renewal && durable->renewal->outcome != REQUEST_PENDING)
        conclude(worker->history, durable);
    if (!durable->renewal && actor_chance(worker->actor, 30))
        renew(worker, durable);
}
