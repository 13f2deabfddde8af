#include "tests/sim/actor.h"

#include "node/server/embedded_client.h"
#include "tests/sim/client_protocol.h"
#include "wire/base/alloc.h"

#include <stdio.h>

enum { LONG_TIMEOUT_MS = 30000 };

static void closed(void *context, const qc_result *result)
{
    struct actor *actor = context;
    world_log(actor->workload->world, "%s closed: %s", machine_address(actor->machine),
              qc_status_name(qc_result_status(result)));
    actor->closed = true;
    actor->ended_well = qc_result_status(result) == QC_OK;
}

static void close_client(struct actor *actor)
{
    for (const struct sim_consumer *each = actor->consumers;
         each < actor->consumers + ACTOR_CONSUMERS; each++)
        if (each->handle)
            subscription_leave(actor->workload->history, each->record);
    actor_drop_held(actor);
    actor->closing = qc_close_async(actor->client, closed, actor) == QC_OK;
}

/* Version 1.0.0 made an ordinary queue for a late reply. */
static void temporary_queue_made(struct admin_call *call, const qc_result *result)
{
    if (qc_result_status(result) != QC_OK ||
        call->actor->record->began_ms < call->actor->workload->history->upgraded_ms)
        return;
    history_add_temporary_queue(call->actor->workload->history, call->arguments[1]);
    call->actor->may_subscribe = actor_chance(call->actor, 50);
}

static void temporary_queue_name(const struct actor *actor, char name[static 32])
{
    snprintf(name, 32, "temp.%s", strchr(actor->record->name, '#') + 1);
}

/* Nobody reads the replies in this queue, so as a subscription it is ended for its backlog. */
static void subscribe_temporary_queue(struct actor *actor)
{
    char name[32];
    temporary_queue_name(actor, name);
    actor->may_subscribe = false;
    admin_call_start(&actor->call, actor, (struct admin_call){.verb = "subscribe"},
                     QC_ARGS("topic", "unused", "queue", name));
}

static void make_temporary_queue(struct actor *actor)
{
    char name[32];
    temporary_queue_name(actor, name);
    actor->has_temporary_queue = true;
    admin_call_start(&actor->call, actor,
                     (struct admin_call){.verb = "queue.create", .ended = temporary_queue_made},
                     QC_ARGS("queue", name, "temporary", "true"));
}

static void work(struct actor *actor)
{
    const struct workload *workload = actor->workload;
    if (workload->phase > WORKING) {
        qc_set_timeout(actor->client, LONG_TIMEOUT_MS);
        close_client(actor);
        return;
    }
    /* The first worker reads ORDERED, where a clean close would hand messages back out of turn. */
    if (actor != workload->workers && actor_chance(actor, workload->mix.reopening) &&
        actor_chance(actor, 10)) {
        close_client(actor);
        return;
    }
    actor_manage_consumers(actor);
    actor_send(actor);
    actor_settle(actor);
    if (!actor->call.verb && actor->may_subscribe)
        subscribe_temporary_queue(actor);
    else if (!actor->call.verb && actor_chance(actor, workload->mix.reads))
        actor_read(actor);
    else if (!actor->call.verb && !actor->has_temporary_queue &&
             actor_chance(actor, 1 + workload->mix.replies / 5))
        make_temporary_queue(actor);
    admin_call_advance(&actor->call);
}

static void keep_reading(struct actor *actor)
{
    if (!actor->call.verb && actor->workload->phase == WORKING)
        actor_read(actor);
    admin_call_advance(&actor->call);
}

static void watch(struct actor *actor)
{
    if (actor_chance(actor, 3)) {
        actor->closed = true;
        return;
    }
    if (!actor->call.verb && actor_chance(actor, actor->workload->mix.reads))
        admin_call_start(
            &actor->call, actor,
            (struct admin_call){.verb = actor_chance(actor, 70) ? "queue.list" : "status",
                                .ended = admin_call_expect_accepted},
            NULL);
    admin_call_advance(&actor->call);
}

static void take_turn(void *context)
{
    struct actor *actor = context;
    struct workload *workload = actor->workload;
    if (actor->closed) {
        machine_stop(actor->machine, STOP_KILL);
        return;
    }
    if (!actor->closing)
        actor->act(actor);
    io_timer_set(actor->timer, io_monotonic_ms(machine_io(actor->machine)) +
                                   actor_pick(actor, 1, 2 * (uint64_t)workload->mix.pace_ms));
}

/* Some know only one node, and are relayed whenever another leads. */
static void choose_servers(struct actor *actor, struct buffer *servers)
{
    struct cluster *cluster = actor->workload->cluster;
    bool only_one = actor_chance(actor, 35);
    uint64_t first = actor_pick(actor, 0, CLUSTER_NODES_MAX - 1);
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++) {
        const struct sim_node *node = &cluster->nodes[(first + i) % CLUSTER_NODES_MAX];
        if (node != cluster->permanent_member && (only_one || !node_belongs(node)))
            continue;
        const char *address = machine_address(node->machine);
        put_raw(servers, address, strlen(address));
        put_u8(servers, ',');
    }
    servers->data[servers->size - 1] = '\0';
}

static void open_client(struct actor *actor, struct io *io)
{
    struct buffer servers = {0};
    choose_servers(actor, &servers);
    qc_options *options = qc_options_new();
    qc_options_set_name(options, actor->record->name);
    qc_options_set_local(options, actor == &actor->workload->watcher);
    actor->client = embedded_client_open(
        io, (struct embedded_servers){.addresses = (const char *)servers.data}, options);

    qc_set_timeout(actor->client, actor->workload->mix.timeout_ms);
    world_log(actor->workload->world, "%s knows %s", actor->record->name, servers.data);
    qc_options_free(options);
    buffer_release(&servers);
}

static void start(void *context, struct io *io)
{
    struct actor *actor = context;
    actor->record = history_add_client(actor->workload->history, actor->machine);
    if (actor->protocol)
        gateway_worker_start(actor);
    else
        open_client(actor, io);
    actor->timer = io_timer_new(io, take_turn, actor);
    io_timer_set(actor->timer, IO_SOON);
}

static void stop(void *context)
{
    struct actor *actor = context;
    struct workload *workload = actor->workload;
    if (!actor->ended_well)
        actor->record->died_ms = history_now_ms(workload->history);
    if (actor->gateway_worker)
        gateway_worker_stop(actor);
    qc_free(actor->client);
    io_timer_free(actor->timer);
    actor_drop_held(actor);
    admin_call_drop(&actor->call);
    if (actor == &workload->admin)
        admin_call_drop(&workload->membership_change);
    *actor =
        (struct actor){workload, actor->machine, actor->act, actor->protocol,
                       .resume_ms = history_now_ms(workload->history) + actor_pick(actor, 1, 500)};
}

/* Off in about one run in three, so that no behaviour hides the effects of another. */
static unsigned some(struct world *world, unsigned most)
{
    return world_chance(world, 30) ? 0 : (unsigned)world_between(world, 1, most);
}

static void choose_mix(struct world *world, struct workload_mix *mix)
{
    uint64_t length = world_chance(world, 3) ? 6 : 1;
    mix->message_budget = length * world_between(world, 100, 500);
    mix->work_ms = length * world_between(world, 2000, 8000);
    mix->body_max = (size_t)1 << world_between(world, 4, 11);
    mix->pace_ms = (unsigned)world_between(world, 10, 60);
    mix->burst_max = (unsigned)world_between(world, 1, 8);
    mix->timeout_ms = (unsigned)world_between(world, 100, world_chance(world, 50) ? 800 : 8000);
    mix->transactions = some(world, 50);
    mix->dedupe = some(world, 50);
    mix->priorities = some(world, 60);
    mix->delays = some(world, 30);
    mix->expiry = some(world, 30);
    mix->rollbacks = some(world, 50);
    mix->rejects = some(world, 15);
    mix->releases = some(world, 15);
    mix->forgetting = some(world, 8);
    mix->reads = some(world, 50);
    mix->administration = some(world, 30);
    mix->reopening = some(world, 8);
    mix->slow_reading = some(world, 6);
    mix->failovers = some(world, 8);
    mix->idling = some(world, 90);
    mix->only_gateways_consume = world_chance(world, 15);
    mix->replies = some(world, 30);
    mix->resends = some(world, 50);
    mix->keep_leases = some(world, 60);
    mix->two_phases = some(world, 40);
    mix->sequences = some(world, 40);
    mix->own_retries = some(world, 40);
    mix->exclusive = world_chance(world, 25) ? 30 : 0;
    mix->retention = some(world, 20);
    mix->poison_per_mille = world_chance(world, 40) ? (unsigned)world_between(world, 1, 20) : 0;
    mix->membership_changes = world_chance(world, 30) ? 3 : 0;
    for (enum sim_destination destination = 0; destination < DESTINATIONS; destination++)
        mix->uses[destination] =
            destination == WORK || world_chance(world, destination == COLD ? 85 : 50);
    mix->uses[SUB_ALL] = mix->uses[SUB_ODD] = mix->uses[EVENTS];
    mix->uses[VIRTUAL] = mix->uses[VIRTUAL_TOPIC];
}

static void actor_init(struct actor *actor, struct workload *workload, const char *name,
                       void (*act)(struct actor *))
{
    static const struct machine_program program = {.start = start, .stop = stop};
    *actor =
        (struct actor){workload, machine_new(workload->world, name, &program, actor), .act = act};
}

static void add_workers(struct workload *workload, const struct client_protocol *protocol,
                        uint64_t count)
{
    for (; count > 0 && workload->worker_count < COUNT_OF(workload->workers); count--) {
        struct actor *worker = &workload->workers[workload->worker_count++];
        char name[24];
        snprintf(name, sizeof name, "%s%zu", protocol ? protocol->name : "worker",
                 workload->worker_count);
        actor_init(worker, workload, name, protocol ? gateway_worker_act : work);
        worker->protocol = protocol;
    }
}

void workload_init(struct workload *workload, struct cluster *cluster)
{
    struct history *history = cluster->history;
    struct world *world = history->world;
    *workload = (struct workload){world, history, .cluster = cluster};
    choose_mix(world, &workload->mix);
    history->max_deliveries = (unsigned)world_between(world, 1, 5);
    history->whole_groups = world_chance(world, 50);
    history->retries_in_cluster = !cluster->starts_outdated && world_chance(world, 30);
    history->shortest_lease_ms = world_between(world, 200, 1000);
    history->max_hold_ms = world_chance(world, 30) ? world_between(world, 300, 2000) : 0;
    workload->dedupe_window.state = world_chance(world, 3) ? WINDOW_TO_FILL : WINDOW_CHECKED;
    actor_init(&workload->admin, workload, "operator", operator_act);
    actor_init(&workload->reader, workload, "reader", keep_reading);
    actor_init(&workload->watcher, workload, "watcher", watch);
    add_workers(workload, NULL, world_between(world, 2, LIBRARY_WORKERS_MAX));
    for (size_t i = 0; client_protocols[i]; i++)
        if (history->whole_groups || !client_protocols[i]->retries_itself)
            add_workers(workload, client_protocols[i],
                        world_between(world, 0, GATEWAY_WORKERS_MAX));
    workload->mix.uses[DURABLE] &= history->whole_groups;
    if (workload->mix.uses[DURABLE]) {
        workload->durable_subscriber = &workload->workers[workload->worker_count];
        add_workers(workload, &openwire_client_protocol, 1);
    }
}

static void advance_actor(struct actor *actor, bool may_start)
{
    if (history_now_ms(actor->workload->history) < actor->resume_ms)
        return;
    if (actor->paused)
        machine_pause(actor->machine, false);
    actor->paused = false;
    if (may_start && !machine_running(actor->machine))
        machine_boot(actor->machine);
}

void workload_advance(struct workload *workload)
{
    advance_actor(&workload->admin, true);
    advance_actor(&workload->reader, workload->mix.reads > 0);
    advance_actor(&workload->watcher, workload->mix.reads > 0);
    for (size_t i = 0; i < workload->worker_count; i++)
        advance_actor(&workload->workers[i], workload->phase == WORKING);
}

bool workload_workers_closed(const struct workload *workload)
{
    for (size_t i = 0; i < workload->worker_count; i++)
        if (workload->workers[i].record)
            return false;
    return true;
}
