#include "tests/sim/actor.h"

#include "node/server/embedded_client.h"

#include <stdio.h>

enum { PATIENT_MS = 30000 };

static void closed(void *context, const qc_result *result)
{
    struct actor *actor = context;
    world_log(actor->cast->world, "%s closed: %s", machine_address(actor->machine),
              qc_status_name(qc_result_status(result)));
    actor->closed = true;
}

static void close_client(struct actor *actor)
{
    actor_drop_hand(actor);
    actor->closing = qc_close_async(actor->client, closed, actor) == QC_OK;
}

static void make_temporary_queue(struct actor *actor)
{
    char name[32];
    snprintf(name, sizeof name, "temp.%u", actor->session);
    actor->has_temporary_queue = true;
    errand_start(&actor->errand, actor, (struct errand){.verb = "queue.create"},
                 QC_ARGS("queue", name, "temporary", "true"));
}

static void work(struct actor *actor)
{
    const struct cast *cast = actor->cast;
    if (cast->stage > WORKING) {
        qc_set_timeout(actor->client, PATIENT_MS);
        close_client(actor);
        return;
    }
    /* The first worker reads ORDERED, where a clean close would hand messages back out of turn. */
    if (actor != cast->workers && actor_chance(actor, cast->habits.reopening) &&
        actor_chance(actor, 10)) {
        close_client(actor);
        return;
    }
    actor_tend_taps(actor);
    actor_send(actor);
    actor_settle(actor);
    if (!actor->errand.verb && actor_chance(actor, cast->habits.reads))
        actor_read(actor);
    else if (!actor->errand.verb && !actor->has_temporary_queue && actor_chance(actor, 1))
        make_temporary_queue(actor);
    errand_tend(&actor->errand);
}

static void keep_reading(struct actor *actor)
{
    if (!actor->errand.verb && actor->cast->stage == WORKING)
        actor_read(actor);
    errand_tend(&actor->errand);
}

static void watch(struct actor *actor)
{
    if (actor_chance(actor, 3)) {
        actor->closed = true;
        return;
    }
    if (!actor->errand.verb && actor_chance(actor, actor->cast->habits.reads))
        errand_start(&actor->errand, actor,
                     (struct errand){.verb = actor_chance(actor, 70) ? "queue.list" : "status",
                                     .ended = errand_unrefused},
                     NULL);
    errand_tend(&actor->errand);
}

static void take_turn(void *context)
{
    struct actor *actor = context;
    struct cast *cast = actor->cast;
    if (actor->closed) {
        machine_stop(actor->machine, STOP_KILL);
        return;
    }
    if (!actor->closing)
        actor->act(actor);
    io_timer_set(actor->timer, io_monotonic_ms(machine_io(actor->machine)) +
                                   actor_pick(actor, 1, 2 * (uint64_t)cast->habits.pace_ms));
}

/* Some know only one node, and are relayed whenever another leads. */
static void choose_servers(struct actor *actor, struct buffer *servers)
{
    struct cluster *cluster = actor->cast->cluster;
    bool only_one = actor_chance(actor, 35);
    uint64_t first = actor_pick(actor, 0, CLUSTER_NODES_MAX - 1);
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++) {
        const struct node *node = &cluster->nodes[(first + i) % CLUSTER_NODES_MAX];
        if (node != cluster->anchor && (only_one || !node_belongs(node)))
            continue;
        const char *address = machine_address(node->machine);
        put_raw(servers, address, strlen(address));
        put_u8(servers, ',');
    }
    servers->data[servers->size - 1] = '\0';
}

static void start(void *context, struct io *io)
{
    struct actor *actor = context;
    struct buffer servers = {0};
    choose_servers(actor, &servers);
    qc_options *options = qc_options_new();
    qc_options_set_name(options, machine_address(actor->machine));
    qc_options_set_local(options, actor == &actor->cast->watcher);
    actor->client = embedded_client_open(
        io, (struct embedded_servers){.addresses = (const char *)servers.data}, options);
    actor->session = ++actor->cast->sessions;
    qc_set_timeout(actor->client, actor->cast->habits.timeout_ms);
    world_log(actor->cast->world, "%s knows %s", machine_address(actor->machine), servers.data);
    qc_options_free(options);
    buffer_release(&servers);
    actor->timer = io_timer_new(io, take_turn, actor);
    io_timer_set(actor->timer, IO_SOON);
}

static void stop(void *context)
{
    struct actor *actor = context;
    struct cast *cast = actor->cast;
    qc_free(actor->client);
    io_timer_free(actor->timer);
    actor_drop_hand(actor);
    errand_drop(&actor->errand);
    if (actor == &cast->admin)
        errand_drop(&cast->regrouping);
    *actor = (struct actor){cast, actor->machine, actor->act,
                            .resume_ms = history_now_ms(cast->history) + actor_pick(actor, 1, 500)};
}

/* Off in about one run in three, so that no habit hides the effects of another. */
static unsigned some(struct world *world, unsigned most)
{
    return world_chance(world, 30) ? 0 : (unsigned)world_between(world, 1, most);
}

static void choose_habits(struct world *world, struct habits *habits)
{
    uint64_t length = world_chance(world, 3) ? 6 : 1;
    habits->message_budget = length * world_between(world, 100, 500);
    habits->work_ms = length * world_between(world, 2000, 8000);
    habits->body_max = (size_t)1 << world_between(world, 4, 11);
    habits->pace_ms = (unsigned)world_between(world, 10, 60);
    habits->burst_max = (unsigned)world_between(world, 1, 8);
    habits->timeout_ms = (unsigned)world_between(world, 100, world_chance(world, 50) ? 800 : 8000);
    habits->transactions = some(world, 50);
    habits->dedupe = some(world, 50);
    habits->priorities = some(world, 60);
    habits->delays = some(world, 30);
    habits->expiry = some(world, 30);
    habits->rollbacks = some(world, 50);
    habits->rejects = some(world, 15);
    habits->releases = some(world, 15);
    habits->forgetting = some(world, 8);
    habits->reads = some(world, 50);
    habits->administration = some(world, 30);
    habits->reopening = some(world, 8);
    habits->regrouping = world_chance(world, 30) ? 3 : 0;
    for (enum place place = 0; place < PLACES; place++)
        habits->uses[place] = place == WORK || world_chance(world, place == COLD ? 85 : 50);
    habits->uses[SUB_ALL] = habits->uses[SUB_ODD] = habits->uses[EVENTS];
    habits->uses[VIRTUAL] = habits->uses[VIRTUAL_TOPIC];
}

static void actor_init(struct actor *actor, struct cast *cast, const char *name,
                       void (*act)(struct actor *))
{
    static const struct machine_program program = {.start = start, .stop = stop};
    *actor = (struct actor){cast, machine_new(cast->world, name, &program, actor), .act = act};
}

void cast_init(struct cast *cast, struct cluster *cluster)
{
    *cast = (struct cast){cluster->history->world, cluster->history, .cluster = cluster};
    choose_habits(cast->world, &cast->habits);
    cast->history->max_deliveries = (unsigned)world_between(cast->world, 1, 5);
    cast->worker_count = world_between(cast->world, 2, WORKERS_MAX);
    actor_init(&cast->admin, cast, "operator", operator_act);
    actor_init(&cast->reader, cast, "reader", keep_reading);
    actor_init(&cast->watcher, cast, "watcher", watch);
    for (size_t i = 0; i < cast->worker_count; i++) {
        char name[32];
        snprintf(name, sizeof name, "worker%zu", i + 1);
        actor_init(&cast->workers[i], cast, name, work);
    }
}

static void tend(struct actor *actor, bool may_start)
{
    if (history_now_ms(actor->cast->history) < actor->resume_ms)
        return;
    if (actor->paused)
        machine_pause(actor->machine, false);
    actor->paused = false;
    if (may_start && !machine_running(actor->machine))
        machine_boot(actor->machine);
}

void cast_tend(struct cast *cast)
{
    tend(&cast->admin, true);
    tend(&cast->reader, cast->habits.reads > 0);
    tend(&cast->watcher, cast->habits.reads > 0);
    for (size_t i = 0; i < cast->worker_count; i++)
        tend(&cast->workers[i], cast->stage == WORKING);
}

bool cast_workers_retired(const struct cast *cast)
{
    for (size_t i = 0; i < cast->worker_count; i++)
        if (cast->workers[i].client)
            return false;
    return true;
}
