/* A gateway worker's process, connection and subscriptions. */
#include "tests/sim/gateway_worker.h"

#include "wire/base/alloc.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { LOGIN_WITHIN_MS = 2000 };

const struct client_protocol *const client_protocols[] = {&stomp_client_protocol,
                                                          &openwire_client_protocol, NULL};

struct worker_subscription {
    struct sim_subscription *record; /* Of the present connection. */
    enum client_ack_mode mode;
    size_t delivery_count;
    bool pulls;
    enum { PULL_NONE, PULL_TIMED, PULL_ENDLESS } pull; /* The pull that awaits its answer. */
    char last_seen[RECEIPT_SIZE];                      /* The receipt of its record's. */
};

struct command_tracker *gateway_worker_tracker(struct gateway_worker *worker)
{
    return &worker->tracker;
}

static struct worker_subscription *subscription_at(const struct gateway_worker *worker, size_t id)
{
    struct worker_subscription *all = (void *)worker->subscriptions.data;
    return id < worker->subscriptions.size / sizeof *all ? &all[id] : NULL;
}

static void flush(struct gateway_worker *worker)
{
    struct slice bytes = buffer_slice(&worker->out);
    if (bytes.size > 0)
        io_send(worker->stream, &bytes, 1);
    worker->out.size = 0;
}

static void pull(struct gateway_worker *worker, size_t id)
{
    struct actor *actor = worker->actor;
    struct worker_subscription *subscription = subscription_at(worker, id);
    if (!subscription->pulls || subscription->pull != PULL_NONE)
        return;
    int64_t timeout_ms = (int64_t)actor_pick(actor, 0, actor_chance(actor, 50) ? 2 : 100) - 1;
    if (timeout_ms == 0 && actor_chance(actor, 80))
        timeout_ms = -1;
    subscription->pull = timeout_ms == 0 ? PULL_ENDLESS : PULL_TIMED;
    world_log(worker->history->world, "%s pulls for %" PRId64 " ms", actor->record->name,
              timeout_ms);
    actor->protocol->pull(worker_command(worker, 0), id, timeout_ms);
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
    struct sim_request *request = history_request(worker->history, token);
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
    if (request->aborts && !request->prepares) {
        worker_rolled_back(worker, request);
        return;
    }
    if (request->repeated && request->commits)
        world_count(worker->history->world, "gateway clients: replayed transaction done");
    request_answer(request, QC_REFUSAL_NONE, "");
    request->voted = request->prepares && request->message_count + request->settled_count > 0;
    if (request->voted)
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
    if (!request)
        return;
    if (request->repeated && refusal == QC_REFUSAL_CONFLICT) {
        world_count(worker->history->world, "gateway clients: refused send repeated");
        request_end(request, REQUEST_NOT_DONE);
        return;
    }
    if (request->repeated && request->settled_count > 0)
        world_count(worker->history->world,
                    "gateway clients: transaction replayed without its acks, and refused");
    request_answer(request, refusal, text);
}

/* The worker takes over one of the branches, whichever client has prepared it. */
void gateway_worker_recovered(struct gateway_worker *worker, struct slice listing)
{
    struct history *history = worker->history;
    for (struct sim_request *each = history->requests; each; each = each->older) {
        if (!each->voted || each->decided || each->ended > worker->scan_began)
            continue;
        world_count(history->world, "checks: prepared branch found by a recovery scan");
        if (!worker->actor->protocol->lists(listing, each))
            history_fail(history,
                         "the branch of request %" PRIu64 " is missing from a recovery scan",
                         each->began);
        worker->prepared = each;
    }
    worker->scan_began = 0;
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
    worker->state = actor->record->fails_over && worker->state <= WORKER_OPEN ? WORKER_DISCONNECTED
                                                                              : WORKER_ENDED;
}

void gateway_worker_gives_up(struct gateway_worker *worker, const char *text)
{
    world_log(worker->history->world, "%s gives up: %s", worker->actor->record->name, text);
    worker->state = WORKER_ENDED;
}

static void end_pull(struct gateway_worker *worker, struct worker_subscription *subscription,
                     const char *counter)
{
    world_count(worker->history->world, counter);
    if (subscription->pull == PULL_NONE)
        history_fail(worker->history, "%s had a dispatch that it had not pulled",
                     worker->actor->record->name);
    subscription->pull = PULL_NONE;
}

void gateway_worker_pulled_nothing(struct gateway_worker *worker, size_t subscription_id)
{
    end_pull(worker, subscription_at(worker, subscription_id), "gateway clients: pull timed out");
}

void gateway_worker_delivered(struct gateway_worker *worker, size_t subscription_id,
                              const struct shown_message *shown)
{
    struct worker_subscription *subscription = subscription_at(worker, subscription_id);
    if (!subscription || (subscription->mode == CLIENT_ACK_AUTO) != (shown->receipt == NULL)) {
        history_fail(worker->history, "a gateway's message does not fit its subscription");
        return;
    }
    if (subscription->pulls)
        end_pull(worker, subscription, "gateway clients: message pulled");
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
    *held = (struct worker_delivery){record, subscription_id, subscription->delivery_count++,
                                     .cumulative = subscription->mode == CLIENT_ACK_CUMULATIVE};
    snprintf(held->receipt, sizeof held->receipt, "%s", shown->receipt);
    /* A pull that follows at once can meet the gateway while it is still ending the last one. */
    if (subscription->pulls && worker->state == WORKER_OPEN &&
        machine_running(worker->actor->machine) && actor_chance(worker->actor, 70)) {
        pull(worker, subscription_id);
        flush(worker);
    }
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
    if (worker->state != WORKER_ENDED && worker->state != WORKER_DISCONNECTED)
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
        .mode = (enum client_ack_mode)actor_pick(
            actor, actor->protocol->retries_itself ? CLIENT_ACK_CUMULATIVE : CLIENT_ACK_AUTO,
            CLIENT_ACK_INDIVIDUAL)};
    subscription.record->keeps_leases = true;
    subscription.record->auto_ack = subscription.mode == CLIENT_ACK_AUTO;
    subscription.record->odd_only = actor_chance(actor, 25);
    subscription.pulls = actor->protocol->pull && actor_chance(actor, 20);
    actor->record->settles |= !subscription.record->auto_ack;
    struct client_subscribe asked = {
        .id = worker->subscriptions.size / sizeof subscription,
        .queue = queue,
        .selector = subscription.record->odd_only ? ODD_SELECTOR : NULL,
        .mode = subscription.mode,
        .prefetch = subscription.pulls ? 0 : (uint32_t)actor_pick(actor, 1, 20),
    };
    put_raw(&worker->subscriptions, &subscription, sizeof subscription);
    *slot = asked.id + 1;
    world_log(worker->history->world, "%s subscribes to %s in mode %d", actor->record->name, queue,
              asked.mode);
    actor->protocol->subscribe(worker_command(worker, 0), &asked);
}

static bool is_later(const struct sim_delivery *delivery, const struct sim_delivery *other)
{
    return delivery && (!other || delivery->moment > other->moment);
}

void worker_see(struct gateway_worker *worker, const struct worker_delivery *held)
{
    struct worker_subscription *subscription = subscription_at(worker, held->subscription_id);
    struct sim_subscription *record = held->record->subscription;
    if (record != subscription->record || !is_later(held->record, record->last_seen))
        return;
    record->last_seen = held->record;
    memcpy(subscription->last_seen, held->receipt, RECEIPT_SIZE);
}

/* Ends the subscriptions in `count` slots. Returns what the close says of the last message seen. */
static const char *leave(struct gateway_worker *worker, size_t *slots, size_t count)
{
    struct actor *actor = worker->actor;
    bool tells = actor->protocol->retries_itself && actor_chance(actor, 75);
    struct worker_subscription *named = NULL;
    for (size_t *slot = slots; slot < slots + count; slot++) {
        if (*slot == 0)
            continue;
        struct worker_subscription *subscription = subscription_at(worker, *slot - 1);
        struct sim_subscription *record = subscription->record;
        subscription_leave(worker->history, record);
        record->tells_last_seen = tells;
        for (size_t i = worker->held_count; i-- > 0;) {
            if (worker->held[i].record->subscription != record)
                continue;
            struct worker_delivery held = worker_take(worker, i);
            if (tells && actor_chance(actor, 30))
                worker_see(worker, &held);
        }
        if (is_later(record->last_seen, named ? named->record->last_seen : NULL))
            named = subscription;
        *slot = 0;
    }
    if (!tells || !named)
        return tells ? "" : NULL;
    named->record->names_last_seen = true;
    world_count(worker->history->world, "gateway clients: close named the last message seen");
    return named->last_seen;
}

/* The client has no timer of its own, so it hangs if the gateway never ends a timed pull. */
static bool awaits_timed_pull(const struct gateway_worker *worker)
{
    for (size_t i = 0; i < SUBSCRIPTIONS_AT_ONCE; i++)
        if (worker->open_ids[i] != 0 &&
            subscription_at(worker, worker->open_ids[i] - 1)->pull == PULL_TIMED)
            return true;
    return false;
}

/* A JMS client puts off the close of a consumer until the transaction that acked for it has ended.
 * The gateway relies on that to tell whether a replayed transaction can have lost acks. */
static void manage_subscriptions(struct gateway_worker *worker)
{
    struct actor *actor = worker->actor;
    bool may_close = !actor->record->fails_over || !worker->last_acking ||
                     worker->last_acking->outcome != REQUEST_PENDING;
    for (size_t *slot = worker->open_ids; slot < worker->open_ids + SUBSCRIPTIONS_AT_ONCE; slot++) {
        if (*slot == 0) {
            subscribe(worker, slot);
        } else if (may_close && actor_chance(actor, actor->workload->mix.reopening)) {
            world_log(worker->history->world, "%s unsubscribes", actor->record->name);
            size_t id = *slot - 1;
            actor->protocol->unsubscribe(worker_command(worker, 0), id, leave(worker, slot, 1));
        } else {
            pull(worker, *slot - 1);
        }
    }
}

void worker_log_out(struct gateway_worker *worker)
{
    world_log(worker->history->world, "%s logs out", worker->actor->record->name);
    worker->actor->protocol->logout(worker_command(worker, LOGOUT_TOKEN),
                                    leave(worker, worker->open_ids, SUBSCRIPTIONS_AT_ONCE));
    worker->state = WORKER_LOGGING_OUT;
}

/* ---- Connecting and failing over ---- */

static void connect_to_any(struct gateway_worker *worker, bool reconnects)
{
    static const struct io_handler handler = {.received = on_received, .closed = on_closed};
    struct actor *actor = worker->actor;
    const char *address = machine_address(cluster_any(actor->workload->cluster)->machine);
    worker->stream = io_connect(machine_io(actor->machine), address, &handler, worker);
    worker->state = WORKER_LOGGING_IN;
    worker->connected_ms = history_now_ms(worker->history);
    worker->out.size = 0;
    worker->scan_began = 0;
    worker->reads_again_ms = 0;
    world_log(worker->history->world, "%s connects to %s", actor->record->name, address);
    actor->protocol->login(worker_command(worker, 0), reconnects);
}

static size_t ignore_bytes(void *context, struct slice bytes)
{
    (void)context;
    return bytes.size;
}

static void ignore_close(void *context)
{
    (void)context;
}

/* The old node need not hear of it: the stream is left open until the next failover. */
static void abandon_stream(struct gateway_worker *worker)
{
    static const struct io_handler handler = {.received = ignore_bytes, .closed = ignore_close};
    if (worker->abandoned)
        io_close(worker->abandoned);
    worker->abandoned = actor_chance(worker->actor, 50) ? worker->stream : NULL;
    if (worker->abandoned)
        io_set_handler(worker->stream, &handler, NULL);
    else
        io_close(worker->stream);
}

/* To the cluster they are new consumers. The application may still ack what the old ones had. */
static void renew_subscriptions(struct gateway_worker *worker)
{
    for (size_t *slot = worker->open_ids; slot < worker->open_ids + SUBSCRIPTIONS_AT_ONCE; slot++) {
        if (*slot == 0)
            continue;
        struct worker_subscription *subscription = subscription_at(worker, *slot - 1);
        const struct sim_subscription *old = subscription->record;
        subscription->record = history_add_subscription(worker->history, old->client, old->queue);
        subscription->record->keeps_leases = true;
        subscription->record->odd_only = old->odd_only;
        subscription->pull = PULL_NONE;
    }
    worker->held_count = actor_pick(worker->actor, 0, lesser(worker->held_count, 3));
}

/* The tracker replays all that is pending, except for commits in one phase. */
static void note_pending_requests(struct gateway_worker *worker)
{
    struct history *history = worker->history;
    for (struct sim_request *each = history->requests; each; each = each->older) {
        if (each->client != worker->actor->record || each->outcome != REQUEST_PENDING)
            continue;
        if (each->commits && !each->prepares && each != worker->open.transaction) {
            request_end(each, REQUEST_UNKNOWN);
            continue;
        }
        each->repeated = true;
        if (!each->commits && !each->aborts)
            world_count(history->world, history->messages[each->first_message]->seen
                                            ? "gateway clients: send repeated after its delivery"
                                            : "gateway clients: send repeated");
    }
}

/* A client that leaves a connection which its node has not ended has met a fault of the network. */
static void fail_over(struct gateway_worker *worker)
{
    struct history *history = worker->history;
    world_count(history->world, "gateway clients: failed over");
    if (worker->state != WORKER_DISCONNECTED || worker->abandoned)
        history_disturb(history, DISTURBANCE_NETWORK, worker->actor->machine,
                        history_now_ms(history));
    worker->actor->ended_well = false;
    abandon_stream(worker);
    renew_subscriptions(worker);
    note_pending_requests(worker);
    connect_to_any(worker, true);
    tracker_replay(&worker->tracker, &worker->out);
}

static void review_connection(struct gateway_worker *worker)
{
    struct actor *actor = worker->actor;
    bool may_fail_over = actor->record->fails_over && actor->workload->phase == WORKING;
    bool is_lost = worker->state == WORKER_DISCONNECTED ||
                   (worker->state == WORKER_LOGGING_IN &&
                    history_now_ms(worker->history) > worker->connected_ms + LOGIN_WITHIN_MS);
    unsigned percent = actor->workload->mix.failovers * (worker->open.transaction ? 5 : 1);
    if (may_fail_over &&
        (is_lost || (worker->state <= WORKER_OPEN && actor_chance(actor, percent))))
        fail_over(worker);
    else if (is_lost)
        worker->state = WORKER_ENDED;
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
    if (worker->open.transaction) {
        worker_end_transaction(worker);
        return;
    }
    if (is_over && awaits_timed_pull(worker))
        return;
    if (is_over ||
        (actor_chance(actor, actor->workload->mix.reopening) && actor_chance(actor, 30))) {
        if (actor_chance(actor, 70))
            worker_log_out(worker);
        else
            worker->state = WORKER_ENDED;
        return;
    }
    if (actor->record->is_durable_subscriber) {
        worker_renew_subscription(worker);
        return;
    }
    if (worker->prepared && actor_chance(actor, worker->prepared->settled_count > 0 ? 20 : 60))
        worker_resolve_branch(worker);
    if (actor->protocol->recover && worker->scan_began == 0 &&
        actor_chooses_terms(actor, actor->workload->mix.two_phases / 2)) {
        worker->scan_began = ++worker->history->moment;
        actor->protocol->recover(worker_command(worker, 0));
    }
    manage_subscriptions(worker);
    worker_send_some(worker);
    if (!actor_chance(actor, actor->workload->mix.idling))
        worker_settle_some(worker);
}

void gateway_worker_act(struct actor *actor)
{
    struct gateway_worker *worker = actor->gateway_worker;
    review_connection(worker);
    pace_reading(worker);
    if (worker->state == WORKER_OPEN)
        work(worker);
    flush(worker);
    if (worker->state == WORKER_ENDED)
        machine_stop(actor->machine, STOP_KILL);
}

void gateway_worker_start(struct actor *actor)
{
    struct gateway_worker *worker = must_alloc(sizeof *worker);
    worker->actor = actor;
    worker->history = actor->workload->history;
    actor->gateway_worker = worker;
    actor->record->uses_gateway = true;
    actor->record->keeps_failed = actor->protocol->retries_itself;
    actor->record->is_durable_subscriber = actor == actor->workload->durable_subscriber;
    actor->record->fails_over = actor->protocol->retries_itself &&
                                !actor->record->is_durable_subscriber && actor_chance(actor, 60);
    connect_to_any(worker, false);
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
            request_end(each, each->dropped ? REQUEST_NOT_DONE : REQUEST_UNKNOWN);
    io_close(worker->stream);
    /* Its login may have arrived last, and displaced the connection that the client was using. */
    if (worker->abandoned) {
        history_disturb(worker->history, DISTURBANCE_NETWORK, actor->machine,
                        history_now_ms(worker->history));
        io_close(worker->abandoned);
    }
    tracker_release(&worker->tracker);
    buffer_release(&worker->out);
    buffer_release(&worker->subscriptions);
    free(worker);
}
