/* A gateway worker's sends, settlements and transactions. */
#include "tests/sim/gateway_worker.h"

#include <inttypes.h>

struct worker_delivery worker_take(struct gateway_worker *worker, size_t index)
{
    struct worker_delivery held = worker->held[index];
    worker->held_count--;
    memmove(&worker->held[index], &worker->held[index + 1],
            (worker->held_count - index) * sizeof held);
    return held;
}

/* A request that asks for no answer has an unknown outcome from the start. */
static uint64_t token_for(struct gateway_worker *worker, struct sim_request *request)
{
    if (actor_chance(worker->actor, 75))
        return request->began;
    request_end(request, REQUEST_UNKNOWN);
    return 0;
}

/* The selectors of version 1 read no number in a header without a type. */
static bool may_send(const struct gateway_worker *worker)
{
    return history_upgraded(worker->history) && workload_may_send(worker->actor->workload);
}

static void send_again(struct gateway_worker *worker, struct client_command command,
                       struct sim_request *request, const struct sim_delivery *delivery)
{
    char id[ID_TEXT_SIZE];
    id_format(delivery->message->id, id);
    worker->actor->protocol->send(command, actor_compose_again(worker->actor, request, delivery),
                                  delivery->dead ? id : NULL);
}

static bool may_settle(const struct worker_delivery *held)
{
    return !held->forgotten && !held->rollback;
}

/* Whether the delivery comes right after those of a prepared branch that the worker has yet to end.
 */
static bool follows_branch(const struct gateway_worker *worker, const struct worker_delivery *held)
{
    const struct worker_delivery *first = &worker->branch_first;
    return worker->prepared && first->record && first->record->settlement == worker->prepared &&
           held->record->subscription == first->record->subscription &&
           held->position == first->position + worker->branch_count;
}

/* SIZE_MAX if it may settle nothing. */
static size_t choose_held(const struct gateway_worker *worker)
{
    size_t count = worker->held_count;
    for (size_t i = 0; i < count; i++)
        if (may_settle(&worker->held[i]) && follows_branch(worker, &worker->held[i]))
            return i;
    unsigned oldest_percent = worker->actor->protocol->retries_itself ? 30 : 70;
    size_t first = count == 0 || actor_chance(worker->actor, oldest_percent)
                       ? 0
                       : actor_pick(worker->actor, 0, count - 1);
    for (size_t i = 0; i < count; i++)
        if (may_settle(&worker->held[(first + i) % count]))
            return (first + i) % count;
    return SIZE_MAX;
}

/* STOMP's cumulative settlement covers all earlier deliveries of the subscription. */
static void settle_up_to(struct gateway_worker *worker, struct client_command command,
                         struct sim_request *request, size_t index, qc_settlement how)
{
    struct worker_delivery held = worker_take(worker, index);
    for (size_t i = index; held.cumulative && i-- > 0;) {
        if (worker->held[i].record->subscription != held.record->subscription)
            continue;
        struct sim_delivery *earlier = worker_take(worker, i).record;
        earlier->implied = true;
        delivery_settle(earlier, request, how, QC_BY_POLICY);
    }
    delivery_settle(held.record, request, how, QC_BY_POLICY);
    worker->actor->protocol->settle(command, &(struct client_settle){how, .receipt = held.receipt});
}

/* A JMS client keeps a message that has failed, and often comes to try it again. */
static void settle_in_range(struct gateway_worker *worker, struct sim_request *request,
                            size_t index, qc_settlement how)
{
    struct worker_delivery *held = &worker->held[index];
    /* The first failure outside a transaction is silent, so the report of one stands for two. */
    held->record->retries += how == QC_ROLLBACK ? 2 : request->aborts;
    delivery_settle(held->record, request, how == QC_REJECT ? giving_up(worker->history) : how,
                    QC_BY_POLICY);
    bool failed = how == QC_ROLLBACK || (request->aborts && !request->prepares);
    if (failed && actor_chance(worker->actor, 60))
        held->rollback = request->aborts ? request : NULL;
    else
        worker_take(worker, index);
}

/* A range is the run of deliveries that ends at `index`. Without such a run it is that delivery and
 * an earlier one, as from a client that reorders its messages: those between are not meant. Until
 * a branch has ended, the client begins the range of a later transaction with its messages. */
static void settle_range(struct gateway_worker *worker, struct client_command command,
                         struct sim_request *request, size_t index, qc_settlement how)
{
    struct worker_delivery last = worker->held[index], first = last;
    size_t count = 1;
    bool has_gap = false;
    settle_in_range(worker, request, index, how);
    for (size_t i = index; last.cumulative && !has_gap && i-- > 0;) {
        const struct worker_delivery *each = &worker->held[i];
        if (each->record->subscription != last.record->subscription || !may_settle(each) ||
            actor_chance(worker->actor, 20))
            continue;
        if (count > 1 && each->position + count != last.position)
            break;
        has_gap = each->position + count++ != last.position;
        first = *each;
        settle_in_range(worker, request, i, how);
    }
    if (count > 1)
        world_count(worker->history->world, has_gap ? "gateway clients: range with a gap settled"
                                                    : "gateway clients: range settled");
    if (command.transaction && !has_gap && follows_branch(worker, &first)) {
        world_count(worker->history->world, "gateway clients: prepared messages named again");
        first = worker->branch_first;
        count += worker->branch_count;
    } else if (request->prepares && !has_gap) {
        worker->branch_first = first;
        worker->branch_count = count;
    }
    worker->actor->protocol->settle(
        command, &(struct client_settle){how, last.receipt, first.receipt, count});
}

/* Returns the delivery that the frame names. */
static struct sim_delivery *settle(struct gateway_worker *worker, struct client_command command,
                                   struct sim_request *request, size_t index)
{
    struct sim_delivery *delivery = worker->held[index].record;
    qc_settlement how = actor_choose_settlement(worker->actor, delivery);
    worker_see(worker, &worker->held[index]);
    delivery->subscription->has_settled |= !request->dropped;
    if (worker->actor->protocol->retries_itself)
        settle_range(worker, command, request, index, command.transaction ? QC_ACK : how);
    else
        settle_up_to(worker, command, request, index, how);
    return delivery;
}

void worker_rolled_back(struct gateway_worker *worker, const struct sim_request *rollback)
{
    for (size_t i = 0; i < worker->held_count; i++)
        if (worker->held[i].rollback == rollback)
            worker->held[i].rollback = NULL;
}

/* Only now does the cluster hear of the transaction. A JMS client awaits the answer to a rollback
 * before it tries again, and one that fails over must learn when to stop replaying. */
void worker_end_transaction(struct gateway_worker *worker)
{
    const struct sim_client *client = worker->actor->record;
    struct client_command command = worker->open;
    struct sim_request *request = command.transaction;
    worker->open.transaction = NULL;
    request->dropped = false;
    request->began_ms = history_now_ms(worker->history);
    if (request->commits) {
        command.token = client->fails_over ? request->began : token_for(worker, request);
        worker->last_acking = request->settled_count > 0 ? request : worker->last_acking;
    } else {
        command.token = client->keeps_failed ? request->began : 0;
        request_end(request, REQUEST_NOT_DONE);
    }
    if (request->prepares)
        worker->actor->protocol->prepare(command);
    else
        worker->actor->protocol->end(command, request->commits);
}

/* The transaction is committed, prepared or rolled back, or its client logs out first. A client
 * that fails over may leave it open until its next turn. */
static void transact(struct gateway_worker *worker, uint64_t settlements)
{
    struct actor *actor = worker->actor;
    const struct workload_mix *mix = &actor->workload->mix;
    struct sim_request *request = request_begin(worker->history, actor->record);
    struct client_command command = worker_command(worker, 0);
    request->dropped = actor_chance(actor, mix->reopening);
    request->aborts = !request->dropped && actor_chance(actor, mix->rollbacks);
    command.transaction = request;
    command.is_branch = actor->protocol->prepare && actor_chooses_terms(actor, 2 * mix->two_phases);
    request->prepares = command.is_branch && !request->dropped && actor_chance(actor, 80);
    request->commits = request->prepares || (!request->dropped && !request->aborts);
    actor->protocol->begin(command);
    for (size_t index; settlements > 0 && (index = choose_held(worker)) != SIZE_MAX;
         settlements--) {
        const struct sim_delivery *delivery = settle(worker, command, request, index);
        if (delivery->how == QC_ACK && actor_sends_again(actor, delivery))
            send_again(worker, command, request, delivery);
    }
    for (uint64_t left = actor_pick(actor, 0, 4); left > 0 && may_send(worker); left--)
        actor->protocol->send(command, actor_compose(actor, request), NULL);
    if (request->dropped) {
        request_end(request, REQUEST_NOT_DONE);
        worker_log_out(worker);
        return;
    }
    worker->open = command;
    request->dropped = true;
    if (!actor->record->fails_over || actor_chance(actor, 60))
        worker_end_transaction(worker);
}

void worker_resolve_branch(struct gateway_worker *worker)
{
    struct client_command command = worker_command(worker, 0);
    command.transaction = worker->prepared;
    command.is_branch = command.transaction->decided = true;
    worker->prepared = NULL;
    world_log(worker->history->world, "%s ends the branch of request %" PRIu64,
              worker->actor->record->name, command.transaction->began);
    world_count(worker->history->world, command.transaction->aborts
                                            ? "gateway clients: branch rolled back"
                                            : "gateway clients: branch committed");
    worker->actor->protocol->resolve(command, !command.transaction->aborts);
}

static bool is_free(const struct gateway_worker *worker)
{
    return worker->state == WORKER_OPEN && !worker->open.transaction;
}

void worker_send_some(struct gateway_worker *worker)
{
    struct actor *actor = worker->actor;
    for (uint64_t left = actor_pick(actor, 0, actor->workload->mix.burst_max);
         left > 0 && is_free(worker) && may_send(worker); left--) {
        if (actor_chance(actor, actor->workload->mix.transactions)) {
            transact(worker, 0);
            continue;
        }
        struct sim_request *request = request_begin(worker->history, actor->record);
        actor->protocol->send(worker_command(worker, token_for(worker, request)),
                              actor_compose(actor, request), NULL);
    }
}

static void settle_alone(struct gateway_worker *worker, size_t index)
{
    struct actor *actor = worker->actor;
    const struct sim_delivery *delivery = worker->held[index].record;
    if (delivery->dead && actor_sends_again(actor, delivery)) {
        struct sim_request *sending = request_begin(worker->history, actor->record);
        send_again(worker, worker_command(worker, sending->began), sending, delivery);
    }
    struct sim_request *request = request_begin(worker->history, actor->record);
    bool is_answered = !actor->protocol->retries_itself;
    if (!is_answered)
        request_end(request, REQUEST_UNKNOWN);
    settle(worker, worker_command(worker, is_answered ? token_for(worker, request) : 0), request,
           index);
}

/* A JMS client tells of a message that its application has had, and has not acked. */
static void forget(struct gateway_worker *worker, struct worker_delivery *held)
{
    held->forgotten = true;
    if (!worker->actor->protocol->retries_itself)
        return;
    held->record->reported_seen = true;
    worker_see(worker, held);
    world_count(worker->history->world, "gateway clients: message reported as seen");
    worker->actor->protocol->settle(
        worker_command(worker, 0),
        &(struct client_settle){QC_EXTEND, held->receipt, held->receipt, 1});
}

void worker_settle_some(struct gateway_worker *worker)
{
    struct actor *actor = worker->actor;
    const struct workload_mix *mix = &actor->workload->mix;
    size_t index;
    while (is_free(worker) && (index = choose_held(worker)) != SIZE_MAX &&
           actor_chance(actor, 90)) {
        if (actor_crashes_on(actor, worker->held[index].record))
            worker->state = WORKER_ENDED;
        else if (actor_chance(actor, mix->forgetting))
            forget(worker, &worker->held[index]);
        else if (follows_branch(worker, &worker->held[index]) ||
                 actor_chance(actor, mix->transactions))
            transact(worker, actor_pick(actor, 1, 4));
        else
            settle_alone(worker, index);
    }
}
