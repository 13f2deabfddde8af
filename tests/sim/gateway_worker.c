/* A worker that comes in through a node's gateway, by any protocol. Each of its processes makes one
 * connection, and exits when that ends. */
#include "tests/sim/actor.h"
#include "tests/sim/client_protocol.h"
#include "wire/base/alloc.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { SUBSCRIPTIONS_AT_ONCE = 3, LOGIN_WITHIN_MS = 2000, RECEIPT_SIZE = 2 * ID_TEXT_SIZE };

const struct client_protocol *const client_protocols[] = {&stomp_client_protocol,
                                                          &openwire_client_protocol, NULL};

enum worker_state { WORKER_LOGGING_IN, WORKER_OPEN, WORKER_LOGGING_OUT, WORKER_ENDED };

struct worker_subscription {
    struct sim_subscription *record;
    enum client_ack_mode mode;
};

struct worker_delivery {
    struct sim_delivery *record;
    char receipt[RECEIPT_SIZE];
    bool cumulative;
    bool forgotten; /* Only a cumulative settlement will end it. */
};

struct gateway_worker {
    struct actor *actor;
    struct history *history;
    struct io_stream *stream;
    struct buffer out;
    enum worker_state state;
    uint64_t reads_again_ms; /* 0 while it reads. */
    /* All that it has had, by id, since messages still come after an unsubscribe. */
    struct buffer subscriptions;
    size_t open_ids[SUBSCRIPTIONS_AT_ONCE]; /* Each is an id plus one, or 0. */
    struct worker_delivery held[ACTOR_HELD_MAX];
    size_t held_count;
    /* Its latest prepared branch, until it ends that. The operator ends any, perhaps first. */
    const struct sim_request *prepared;
};

static struct client_command command_of(struct gateway_worker *worker, bool in_transaction,
                                        uint64_t token)
{
    return (struct client_command){&worker->out, in_transaction, token, NULL};
}

static struct worker_subscription *subscription_at(const struct gateway_worker *worker, size_t id)
{
    struct worker_subscription *all = (void *)worker->subscriptions.data;
    return id < worker->subscriptions.size / sizeof *all ? &all[id] : NULL;
}

/* ---- What the gateway says ---- */

void gateway_worker_logged_in(struct gateway_worker *worker)
{
    if (worker->state == WORKER_LOGGING_IN)
        worker->state = WORKER_OPEN;
}

/* A request's token is the moment at which it began. */
static struct sim_request *request_named(struct gateway_worker *worker, uint64_t token)
{
    struct sim_request *request = worker->history->requests;
    while (request && request->began != token)
        request = request->older;
    if (!request)
        history_fail(worker->history, "a gateway answered a request that nobody made");
    return request;
}

void gateway_worker_confirmed(struct gateway_worker *worker, uint64_t token, bool duplicate)
{
    if (token == LOGOUT_TOKEN) {
        world_count(worker->history->world, "gateway clients: logged out");
        worker->actor->ended_well = true;
        worker->state = WORKER_ENDED;
        return;
    }
    struct sim_request *request = request_named(worker, token);
    if (!request)
        return;
    request_answer(request, QC_REFUSAL_NONE, "");
    if (request->prepares && request->message_count + request->settled_count > 0)
        worker->prepared = request;
    for (size_t i = 0; i < request->message_count && !request->prepares; i++) {
        struct sim_message *message = worker->history->messages[request->first_message + i];
        if (message->dedupe_key == 0 ||
            !(request->commits || worker->actor->protocol->retries_itself))
            message_confirm(message, !request->commits && duplicate);
    }
}

void gateway_worker_refused(struct gateway_worker *worker, uint64_t token, qc_refusal refusal,
                            const char *text)
{
    struct sim_request *request = request_named(worker, token);
    if (request)
        request_answer(request, refusal, text);
}

void gateway_worker_dismissed(struct gateway_worker *worker, bool expected, const char *text)
{
    struct actor *actor = worker->actor;
    world_log(worker->history->world, "%s is dismissed: %s", actor->record->name, text);
    world_count(worker->history->world, "gateway clients: connection ended by the node");
    if (!expected && !(actor->record->was_kicked &&
                       (strstr(text, KICKED_TEXT) || strstr(text, "turned this client away"))))
        history_fail(worker->history, "a valid client of a gateway was told: %s", text);
    actor->ended_well = true;
    worker->state = WORKER_ENDED;
}

void gateway_worker_gives_up(struct gateway_worker *worker, const char *text)
{
    world_log(worker->history->world, "%s gives up: %s", worker->actor->record->name, text);
    worker->state = WORKER_ENDED;
}

void gateway_worker_delivered(struct gateway_worker *worker, size_t subscription_id,
                              const struct shown_message *shown)
{
    const struct worker_subscription *subscription = subscription_at(worker, subscription_id);
    if (!subscription || (subscription->mode == CLIENT_ACK_AUTO) != (shown->receipt == NULL)) {
        history_fail(worker->history, "a gateway's message does not fit its subscription");
        return;
    }
    struct sim_delivery *record = history_delivered(worker->history, subscription->record, shown);
    if (!machine_running(worker->actor->machine))
        world_count(worker->history->world, "gateway clients: message unread at the client's end");
    world_count(worker->history->world, shown->receipt ? "gateway clients: message received"
                                                       : "gateway clients: message auto-acked");
    if (!record || !shown->receipt || subscription->record->left != 0)
        return;
    if (worker->held_count == ACTOR_HELD_MAX) {
        history_fail(worker->history, "a gateway's client was given far more than its prefetch");
        return;
    }
    struct worker_delivery *held = &worker->held[worker->held_count++];
    *held =
        (struct worker_delivery){record, .cumulative = subscription->mode == CLIENT_ACK_CUMULATIVE};
    snprintf(held->receipt, sizeof held->receipt, "%s", shown->receipt);
}

static size_t on_received(void *context, struct slice bytes)
{
    struct gateway_worker *worker = context;
    struct reader in = reader_of(bytes);
    for (size_t used = 1; used > 0 && in.left > 0; get_raw(&in, used))
        used = worker->actor->protocol->received(worker, (struct slice){in.at, in.left});
    return bytes.size - in.left;
}

static void on_closed(void *context)
{
    struct gateway_worker *worker = context;
    if (worker->state != WORKER_ENDED)
        gateway_worker_dismissed(worker, true, "the connection has closed");
}

/* ---- Subscribing ---- */

static void subscribe(struct gateway_worker *worker, size_t *slot)
{
    struct actor *actor = worker->actor;
    const char *queue = actor_choose_queue(actor);
    if (!queue)
        return;
    struct worker_subscription subscription = {
        history_add_subscription(worker->history, actor->record, queue),
        actor->protocol->retries_itself
            ? CLIENT_ACK_INDIVIDUAL
            : (enum client_ack_mode)actor_pick(actor, CLIENT_ACK_AUTO, CLIENT_ACK_INDIVIDUAL)};
    subscription.record->keeps_leases = true;
    subscription.record->auto_ack = subscription.mode == CLIENT_ACK_AUTO;
    subscription.record->odd_only = actor_chance(actor, 25);
    actor->record->settles |= !subscription.record->auto_ack;
    struct client_subscribe asked = {
        .id = worker->subscriptions.size / sizeof subscription,
        .queue = queue,
        .selector = subscription.record->odd_only ? ODD_SELECTOR : NULL,
        .mode = subscription.mode,
        .prefetch = (uint32_t)actor_pick(actor, 1, 20),
    };
    put_raw(&worker->subscriptions, &subscription, sizeof subscription);
    *slot = asked.id + 1;
    world_log(worker->history->world, "%s subscribes to %s in mode %d", actor->record->name, queue,
              asked.mode);
    actor->protocol->subscribe(command_of(worker, false, 0), &asked);
}

static struct worker_delivery take(struct gateway_worker *worker, size_t index)
{
    struct worker_delivery held = worker->held[index];
    worker->held_count--;
    memmove(&worker->held[index], &worker->held[index + 1],
            (worker->held_count - index) * sizeof held);
    return held;
}

static void leave(struct gateway_worker *worker, size_t *slot)
{
    struct sim_subscription *record = subscription_at(worker, *slot - 1)->record;
    subscription_leave(worker->history, record);
    for (size_t i = worker->held_count; i-- > 0;)
        if (worker->held[i].record->subscription == record)
            take(worker, i);
    *slot = 0;
}

static void manage_subscriptions(struct gateway_worker *worker)
{
    struct actor *actor = worker->actor;
    for (size_t *slot = worker->open_ids; slot < worker->open_ids + SUBSCRIPTIONS_AT_ONCE; slot++) {
        if (*slot == 0) {
            subscribe(worker, slot);
        } else if (actor_chance(actor, actor->workload->mix.reopening)) {
            world_log(worker->history->world, "%s unsubscribes", actor->record->name);
            actor->protocol->unsubscribe(command_of(worker, false, 0), *slot - 1);
            leave(worker, slot);
        }
    }
}

static void log_out(struct gateway_worker *worker)
{
    world_log(worker->history->world, "%s logs out", worker->actor->record->name);
    for (size_t *slot = worker->open_ids; slot < worker->open_ids + SUBSCRIPTIONS_AT_ONCE; slot++)
        if (*slot != 0)
            leave(worker, slot);
    worker->actor->protocol->logout(command_of(worker, false, LOGOUT_TOKEN));
    worker->state = WORKER_LOGGING_OUT;
}

/* ---- Sending and settling ---- */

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

/* SIZE_MAX if all that it holds is forgotten. */
static size_t choose_held(const struct gateway_worker *worker)
{
    size_t count = worker->held_count;
    size_t first =
        count == 0 || actor_chance(worker->actor, 70) ? 0 : actor_pick(worker->actor, 0, count - 1);
    for (size_t i = 0; i < count; i++)
        if (!worker->held[(first + i) % count].forgotten)
            return (first + i) % count;
    return SIZE_MAX;
}

/* Returns the delivery that the frame names. */
static struct sim_delivery *settle(struct gateway_worker *worker, struct client_command command,
                                   struct sim_request *request, size_t index)
{
    struct worker_delivery held = take(worker, index);
    qc_settlement how = actor_choose_settlement(worker->actor, held.record);
    if (worker->actor->protocol->retries_itself) {
        how = command.in_transaction ? QC_ACK : how;
        /* The first failure outside a transaction is silent, so the report of one stands for two.
         */
        held.record->retries = how == QC_ROLLBACK ? 2 : request->aborts;
    }
    for (size_t i = index; held.cumulative && i-- > 0;) {
        if (worker->held[i].record->subscription != held.record->subscription)
            continue;
        struct sim_delivery *earlier = take(worker, i).record;
        earlier->implied = true;
        delivery_settle(earlier, request, how, QC_BY_POLICY);
    }
    delivery_settle(held.record, request, how, QC_BY_POLICY);
    held.record->subscription->has_settled |= !request->dropped;
    worker->actor->protocol->settle(command, held.receipt, how);
    return held.record;
}

/* The transaction is committed, prepared or rolled back, or its client logs out first. */
static void transact(struct gateway_worker *worker, uint64_t settlements)
{
    struct actor *actor = worker->actor;
    const struct workload_mix *mix = &actor->workload->mix;
    struct sim_request *request = request_begin(worker->history, actor->record);
    struct client_command command = command_of(worker, true, 0);
    request->dropped = actor_chance(actor, mix->reopening);
    request->aborts = !request->dropped && actor_chance(actor, mix->rollbacks);
    if (actor->protocol->prepare && actor_chooses_terms(actor, 2 * mix->two_phases))
        command.branch = request;
    request->prepares = command.branch && !request->dropped && actor_chance(actor, 80);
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
    if (request->commits)
        command.token = token_for(worker, request);
    else
        request_end(request, REQUEST_NOT_DONE);
    if (request->dropped)
        log_out(worker);
    else if (command.branch && request->prepares)
        actor->protocol->prepare(command);
    else
        actor->protocol->end(command, request->commits);
}

static void resolve_branch(struct gateway_worker *worker)
{
    struct client_command command = command_of(worker, true, 0);
    command.branch = worker->prepared;
    worker->prepared = NULL;
    world_log(worker->history->world, "%s ends the branch of request %" PRIu64,
              worker->actor->record->name, command.branch->began);
    world_count(worker->history->world, command.branch->aborts
                                            ? "gateway clients: branch rolled back"
                                            : "gateway clients: branch committed");
    worker->actor->protocol->resolve(command, !command.branch->aborts);
}

static void send_some(struct gateway_worker *worker)
{
    struct actor *actor = worker->actor;
    for (uint64_t left = actor_pick(actor, 0, actor->workload->mix.burst_max);
         left > 0 && worker->state == WORKER_OPEN && may_send(worker); left--) {
        if (actor_chance(actor, actor->workload->mix.transactions)) {
            transact(worker, 0);
            continue;
        }
        struct sim_request *request = request_begin(worker->history, actor->record);
        actor->protocol->send(command_of(worker, false, token_for(worker, request)),
                              actor_compose(actor, request), NULL);
    }
}

static void settle_alone(struct gateway_worker *worker, size_t index)
{
    struct actor *actor = worker->actor;
    const struct sim_delivery *delivery = worker->held[index].record;
    if (delivery->dead && actor_sends_again(actor, delivery)) {
        struct sim_request *sending = request_begin(worker->history, actor->record);
        send_again(worker, command_of(worker, false, sending->began), sending, delivery);
    }
    struct sim_request *request = request_begin(worker->history, actor->record);
    bool is_answered = !actor->protocol->retries_itself;
    if (!is_answered)
        request_end(request, REQUEST_UNKNOWN);
    settle(worker, command_of(worker, false, is_answered ? token_for(worker, request) : 0), request,
           index);
}

static void settle_some(struct gateway_worker *worker)
{
    struct actor *actor = worker->actor;
    const struct workload_mix *mix = &actor->workload->mix;
    size_t index;
    while (worker->state == WORKER_OPEN && (index = choose_held(worker)) != SIZE_MAX &&
           actor_chance(actor, 90)) {
        if (actor_crashes_on(actor, worker->held[index].record))
            worker->state = WORKER_ENDED;
        else if (actor_chance(actor, mix->forgetting))
            worker->held[index].forgotten = true;
        else if (actor_chance(actor, mix->transactions))
            transact(worker, actor_pick(actor, 1, 4));
        else
            settle_alone(worker, index);
    }
}

/* ---- The process ---- */

/* Its host goes on taking bytes until the window is full, and the gateway then holds the rest. */
static void pace_reading(struct gateway_worker *worker)
{
    struct actor *actor = worker->actor;
    uint64_t now_ms = history_now_ms(worker->history);
    if (worker->reads_again_ms != 0 && now_ms >= worker->reads_again_ms) {
        worker->reads_again_ms = 0;
        io_pause(worker->stream, false);
    } else if (worker->reads_again_ms == 0 && worker->state == WORKER_OPEN &&
               actor_chance(actor, actor->workload->mix.slow_reading)) {
        worker->reads_again_ms = now_ms + actor_pick(actor, 1, 1500);
        history_disturb(worker->history, DISTURBANCE_CLIENT_PAUSE, actor->machine,
                        worker->reads_again_ms + 2 * (uint64_t)actor->workload->mix.pace_ms);
        io_pause(worker->stream, true);
    }
}

static void work(struct gateway_worker *worker)
{
    struct actor *actor = worker->actor;
    bool is_over = actor->workload->phase > WORKING;
    if (is_over ||
        (actor_chance(actor, actor->workload->mix.reopening) && actor_chance(actor, 30))) {
        if (actor_chance(actor, 70))
            log_out(worker);
        else
            worker->state = WORKER_ENDED;
        return;
    }
    if (worker->prepared && actor_chance(actor, 60))
        resolve_branch(worker);
    manage_subscriptions(worker);
    send_some(worker);
    if (!actor_chance(actor, actor->workload->mix.idling))
        settle_some(worker);
}

void gateway_worker_act(struct actor *actor)
{
    struct gateway_worker *worker = actor->gateway_worker;
    if (worker->state == WORKER_LOGGING_IN &&
        history_now_ms(worker->history) > actor->record->began_ms + LOGIN_WITHIN_MS)
        worker->state = WORKER_ENDED;
    pace_reading(worker);
    if (worker->state == WORKER_OPEN)
        work(worker);
    struct slice bytes = buffer_slice(&worker->out);
    if (bytes.size > 0)
        io_send(worker->stream, &bytes, 1);
    worker->out.size = 0;
    if (worker->state == WORKER_ENDED)
        machine_stop(actor->machine, STOP_KILL);
}

void gateway_worker_start(struct actor *actor, struct io *io)
{
    static const struct io_handler handler = {.received = on_received, .closed = on_closed};
    struct gateway_worker *worker = must_alloc(sizeof *worker);
    const char *address = machine_address(cluster_any(actor->workload->cluster)->machine);
    worker->actor = actor;
    worker->history = actor->workload->history;
    worker->stream = io_connect(io, address, &handler, worker);
    actor->gateway_worker = worker;
    actor->record->uses_gateway = true;
    actor->record->keeps_failed = actor->protocol->retries_itself;
    world_log(worker->history->world, "%s connects to %s", actor->record->name, address);
    actor->protocol->login(command_of(worker, false, 0), actor->record->name);
}

/* What the client's host had received counts as delivered: with auto_ack it may be lost with the
 * client, and nothing else may. */
void gateway_worker_stop(struct actor *actor)
{
    struct gateway_worker *worker = actor->gateway_worker;
    bool ended_well = actor->ended_well;
    on_received(worker, net_unread(worker->stream));
    actor->ended_well = ended_well;
    for (struct sim_request *each = worker->history->requests; each; each = each->older)
        if (each->client == actor->record && each->outcome == REQUEST_PENDING)
            request_end(each, REQUEST_UNKNOWN);
    io_close(worker->stream);
    buffer_release(&worker->out);
    buffer_release(&worker->subscriptions);
    free(worker);
}
