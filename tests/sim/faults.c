/* Choosing faults, and those of processes, the network and clocks. */
#include "tests/sim/faults.h"

#include "tests/sim/disk_image.h"
#include "wire/base/alloc.h"

enum { HEALTHY_LAG_MS = 30 };

static uint64_t now_ms(const struct faults *faults)
{
    return history_now_ms(faults->cluster->history);
}

uint64_t fault_end_ms(struct faults *faults)
{
    uint64_t longest_ms = UINT64_C(10) << world_between(faults->world, 0, 8);
    return now_ms(faults) + world_between(faults->world, 1, longest_ms);
}

void allow_lag(struct faults *faults, uint64_t until_ms)
{
    struct history *history = faults->cluster->history;
    if (history->time_slack_ms < until_ms - now_ms(faults) + HEALTHY_LAG_MS)
        history->time_slack_ms = until_ms - now_ms(faults) + HEALTHY_LAG_MS;
}

struct sim_node *fault_victim(struct faults *faults)
{
    struct sim_node *leader = cluster_leader(faults->cluster);
    return leader && world_chance(faults->world, 50) ? leader : cluster_any(faults->cluster);
}

void fault_announce(struct faults *faults, const char *name, const struct sim_node *node)
{
    world_count(faults->world, name);
    world_log(faults->world, "%s %s", name, node ? machine_address(node->machine) : "");
}

static enum machine_stop any_stop(struct faults *faults)
{
    return world_chance(faults->world, 60) ? STOP_POWER_CUT : STOP_KILL;
}

static void stop_node(struct faults *faults, struct sim_node *node, enum machine_stop how)
{
    node->down_until_ms = fault_end_ms(faults);
    disk_settings(node->machine)->power_loss =
        world_chance(faults->world, 60) ? LOSE_SOME : LOSE_ALL;
    machine_stop(node->machine, how);
}

static void kill_node(struct faults *faults)
{
    struct sim_node *node = fault_victim(faults);
    fault_announce(faults, "fault: node killed", node);
    stop_node(faults, node, STOP_KILL);
}

static void cut_power(struct faults *faults)
{
    struct sim_node *node = fault_victim(faults);
    fault_announce(faults, "fault: power cut on one node", node);
    stop_node(faults, node, STOP_POWER_CUT);
}

static void cut_power_widely(struct faults *faults)
{
    bool all = world_chance(faults->world, 60);
    fault_announce(
        faults, all ? "fault: power cut on all nodes" : "fault: power cut on several nodes", NULL);
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        if (node_belongs(&faults->cluster->nodes[i]) && (all || world_chance(faults->world, 60)))
            stop_node(faults, &faults->cluster->nodes[i], STOP_POWER_CUT);
}

static void stop_in_disk_work(struct faults *faults)
{
    struct sim_node *node = fault_victim(faults);
    fault_announce(faults, "fault: stop among the next disk changes", node);
    machine_stop_after(node->machine, (unsigned)world_between(faults->world, 1, 20),
                       any_stop(faults));
}

static void stop_in_recovery(struct faults *faults)
{
    struct sim_node *node = fault_victim(faults);
    fault_announce(faults, "fault: stop, and again during recovery", node);
    stop_node(faults, node, any_stop(faults));
    machine_stop_after(node->machine, (unsigned)world_between(faults->world, 1, 6),
                       any_stop(faults));
}

static void terminate_node(struct faults *faults)
{
    struct sim_node *node = fault_victim(faults);
    if (!node->server || node->paused || node->terminating)
        return;
    fault_announce(faults, "fault: node told to stop", node);
    node_terminate(node);
}

static void pause_node(struct faults *faults)
{
    struct sim_node *node = fault_victim(faults);
    if (!node->server)
        return;
    fault_announce(faults, "fault: node paused", node);
    node->paused = true;
    node->paused_until_ms = fault_end_ms(faults);
    allow_lag(faults, node->paused_until_ms);
    machine_pause(node->machine, true);
}

/* On every node, since few have a gateway's client at any time. */
static void shorten_memory(struct faults *faults)
{
    size_t bytes = world_chance(faults->world, 50) ? 0 : world_between(faults->world, 1, 512);
    uint64_t until_ms = fault_end_ms(faults);
    fault_announce(faults, "fault: gateways short of memory", NULL);
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        if (faults->cluster->nodes[i].server)
            node_shorten_memory(&faults->cluster->nodes[i], bytes, until_ms);
}

static struct actor *any_worker(struct faults *faults)
{
    return &faults->workload
                ->workers[world_between(faults->world, 0, faults->workload->worker_count - 1)];
}

/* A node cannot tell a client without power from an idle one, and keeps its temporary queue. */
static void kill_client(struct faults *faults)
{
    struct actor *worker = any_worker(faults);
    fault_announce(faults, "fault: client killed", NULL);
    if (machine_running(worker->machine))
        machine_stop(worker->machine, worker->has_temporary_queue ? STOP_KILL : any_stop(faults));
}

static void pause_client(struct faults *faults)
{
    struct actor *worker = any_worker(faults);
    if (!machine_running(worker->machine))
        return;
    fault_announce(faults, "fault: client paused", NULL);
    worker->paused = true;
    worker->resume_ms = fault_end_ms(faults);
    history_disturb(faults->cluster->history, DISTURBANCE_CLIENT_PAUSE, worker->machine,
                    worker->resume_ms);
    machine_pause(worker->machine, true);
}

static void block(struct faults *faults, struct sim_node *from, struct sim_node *to, bool both_ways)
{
    if (from == to)
        return;
    world_log(faults->world, "blocked: %s %s %s", machine_address(from->machine),
              both_ways ? "<->" : "->", machine_address(to->machine));
    net_block(from->machine, to->machine, true);
    if (both_ways)
        net_block(to->machine, from->machine, true);
    if (faults->partitions_reset)
        net_cut(from->machine, to->machine);
}

static void disturb_network(struct faults *faults, const char *name, const struct sim_node *node)
{
    fault_announce(faults, name, node);
    faults->partitions_reset = world_chance(faults->world, 50);
    faults->heal_network_ms = fault_end_ms(faults) + faults->cluster->tuning.election_ms;
    allow_lag(faults, faults->heal_network_ms);
    history_disturb(faults->cluster->history, DISTURBANCE_NETWORK, NULL, faults->heal_network_ms);
}

/* Clients still reach both sides. With `bridged`, so does one node. */
static void split(struct faults *faults, bool bridged)
{
    struct sim_node *nodes = faults->cluster->nodes, *victim = fault_victim(faults);
    const struct sim_node *bridge = bridged ? cluster_any(faults->cluster) : NULL;
    bool apart[CLUSTER_NODES_MAX];
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        apart[i] = &nodes[i] == victim || world_chance(faults->world, 20);
    disturb_network(faults, bridged ? "fault: partition with a bridge" : "fault: partition",
                    victim);
    for (size_t a = 0; a < CLUSTER_NODES_MAX; a++)
        for (size_t b = 0; b < CLUSTER_NODES_MAX; b++)
            if (apart[a] && !apart[b] && &nodes[a] != bridge && &nodes[b] != bridge &&
                nodes[a].membership != UNUSED && nodes[b].membership != UNUSED)
                block(faults, &nodes[a], &nodes[b], true);
}

static void partition(struct faults *faults)
{
    split(faults, false);
}

static void partition_with_bridge(struct faults *faults)
{
    split(faults, true);
}

static void partition_one_way(struct faults *faults)
{
    struct sim_node *victim = fault_victim(faults);
    bool mute = world_chance(faults->world, 50);
    disturb_network(faults, "fault: one-way partition", victim);
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++) {
        struct sim_node *other = &faults->cluster->nodes[i];
        if (node_belongs(other) && world_chance(faults->world, 80))
            block(faults, mute ? victim : other, mute ? other : victim, false);
    }
}

static void isolate(struct faults *faults)
{
    struct sim_node *node = world_chance(faults->world, 70) ? fault_victim(faults) : NULL;
    disturb_network(faults, node ? "fault: node isolated" : "fault: client isolated", node);
    net_isolate(node ? node->machine : any_worker(faults)->machine, true);
}

static void slow_network(struct faults *faults)
{
    disturb_network(faults, "fault: slow network", NULL);
    world_settings(faults->world)->latency_max_us =
        (uint32_t)world_between(faults->world, 5000, 150000);
}

static void cut_connections(struct faults *faults)
{
    struct sim_node *node = world_chance(faults->world, 40) ? fault_victim(faults) : NULL;
    fault_announce(faults, "fault: connections cut", node);
    history_disturb(faults->cluster->history, DISTURBANCE_NETWORK, NULL, now_ms(faults));
    if (node)
        net_cut(node->machine, NULL);
    else
        net_cut_one(faults->world);
}

static void stall_connection(struct faults *faults)
{
    fault_announce(faults, "fault: connection stalled", NULL);
    uint64_t end_ms = fault_end_ms(faults);
    allow_lag(faults, end_ms);
    history_disturb(faults->cluster->history, DISTURBANCE_NETWORK, NULL, end_ms);
    net_stall_one(faults->world, end_ms - now_ms(faults));
}

static void jump_clock(struct faults *faults)
{
    struct sim_node *node = fault_victim(faults);
    uint64_t reach_ms = UINT64_C(100) << world_between(faults->world, 0, 14);
    fault_announce(faults, "fault: clock jumped", node);
    allow_lag(faults, now_ms(faults) + 2 * reach_ms);
    machine_set_clock(node->machine,
                      (int64_t)world_between(faults->world, 0, 2 * reach_ms) - (int64_t)reach_ms);
}

/* Lasts long enough for the leader to give way. */
static void slow_leader_disk(struct faults *faults)
{
    struct sim_node *node = cluster_leader(faults->cluster);
    if (!node)
        return;
    struct disk_settings *disk = disk_settings(node->machine);
    fault_announce(faults, "fault: leader's disk slow for long", node);
    disk->job_min_us = 20000;
    disk->job_max_us = (uint32_t)world_between(faults->world, 400000, 3000000);
    faults->heal_disk_ms[node->id - 1] = fault_end_ms(faults) + 4000;
}

/* Either the limit falls to about what the state needs, or something else uses the memory. */
static void squeeze_memory(struct faults *faults)
{
    struct sim_node *node = fault_victim(faults);
    uint64_t limit = UINT64_C(1) << world_between(faults->world, 16, 22);
    fault_announce(faults, "fault: little memory", node);
    machine_set_memory(node->machine,
                       (struct io_memory){limit, world_chance(faults->world, 30) ? limit : 0});
    faults->heal_memory_ms = fault_end_ms(faults) + faults->cluster->tuning.election_ms;
}

static void heal_memory(struct faults *faults)
{
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        machine_set_memory(faults->cluster->nodes[i].machine, (struct io_memory){0});
    faults->heal_memory_ms = 0;
}

static uint64_t members_of(const struct cluster *cluster)
{
    uint64_t members = 0;
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        members = members * (REMOVED + 1) + cluster->nodes[i].membership;
    return members;
}

/* A rollback stays within the promise only if the other nodes have all that it forgets, and if it
 * brings back no older list of members. */
static void restore_image(struct faults *faults)
{
    struct sim_node *node = faults->imaged;
    uint64_t last = node_last_index(cluster_leader(faults->cluster));
    if (!cluster_whole(faults->cluster, last)) {
        faults->damage = (struct planned_damage){restore_image, .index = last};
        return;
    }
    if (faults->imaged_members != members_of(faults->cluster))
        return;
    fault_announce(faults, "fault: disk rolled back", node);
    stop_node(faults, node, STOP_POWER_CUT);
    struct disk_settings settings = *disk_settings(node->machine);
    *disk_settings(node->machine) = faults->healthy_disk;
    machine_stop_after(node->machine, 0, STOP_KILL);
    disk_image_restore(&faults->image, node->machine);
    *disk_settings(node->machine) = settings;
    node->may_have_forgotten = true;
}

/* Takes an image of a disk now, and goes back to it some entries later. */
static void roll_disk_back(struct faults *faults)
{
    const struct sim_node *leader = cluster_leader(faults->cluster);
    if (!leader || faults->damage.inject)
        return;
    faults->imaged = faults->lossy_node ? faults->lossy_node : fault_victim(faults);
    faults->imaged_members = members_of(faults->cluster);
    disk_image_take(&faults->image, faults->imaged->machine);
    faults->damage = (struct planned_damage){
        restore_image, .index = node_last_index(leader) + world_between(faults->world, 0, 100)};
}

static const struct fault_kind {
    fault *inject;
    bool destroys, stays_hidden;
} kinds[] = {
    {.inject = kill_node},
    {.inject = cut_power},
    {.inject = cut_power_widely},
    {.inject = stop_in_disk_work},
    {.inject = stop_in_recovery},
    {.inject = terminate_node},
    {.inject = pause_node},
    {.inject = shorten_memory},
    {.inject = kill_client},
    {.inject = pause_client},
    {.inject = partition},
    {.inject = partition_with_bridge},
    {.inject = partition_one_way},
    {.inject = isolate},
    {.inject = slow_network},
    {.inject = cut_connections},
    {.inject = stall_connection},
    {.inject = jump_clock},
    {.inject = shift_clocks_by_a_year},
    {.inject = fail_disk_call},
    {.inject = slow_disk},
    {.inject = stall_disk},
    {.inject = fill_disk},
    {.inject = squeeze_memory},
    {.inject = wipe_disk, .destroys = true},
    {.inject = slow_leader_disk},
    {.inject = roll_disk_back, .destroys = true},
    {.inject = plan_corruption, .destroys = true, .stays_hidden = true},
    {.inject = plan_corruption_everywhere, .destroys = true, .stays_hidden = true},
    {.inject = fail_read, .destroys = true, .stays_hidden = true},
};

_Static_assert(COUNT_OF(kinds) <= FAULT_KINDS_MAX, "each kind has a weight");

/* A node that wrongly took itself for rolled back would heal, and so would go unnoticed. */
static void check_alarm(struct faults *faults, const struct machine *machine, const char *name)
{
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++) {
        const struct sim_node *node = &faults->cluster->nodes[i];
        if (node->machine != machine)
            continue;
        if (strcmp(name, "leader lacks a committed entry") == 0 ||
            (strcmp(name, "rolled-back directory recognised") == 0 && !node->may_have_forgotten &&
             node != faults->lossy_node))
            history_fail(faults->cluster->history, "node %u raised an alarm: %s", node->id, name);
    }
}

/* The evicted connection stands for the holder of the memory that was taken. */
static void note_eviction(struct faults *faults, const struct machine *machine)
{
    history_disturb(faults->cluster->history, DISTURBANCE_OUTAGE, NULL, now_ms(faults));
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        if (faults->cluster->nodes[i].machine == machine)
            node_restore_memory(&faults->cluster->nodes[i]);
}

/* Stops a node just after it has entered a rare path: in a snapshot, a compaction, a transfer. */
static void stop_in_rare_path(void *context, struct machine *machine, const char *name)
{
    struct faults *faults = context;
    check_alarm(faults, machine, name);
    if (strcmp(name, "gateway connection evicted") == 0)
        note_eviction(faults, machine);
    if (strcmp(name, "relay closed while its frames waited") == 0)
        history_disturb(faults->cluster->history, DISTURBANCE_OUTAGE, NULL, now_ms(faults));
    if (!faults->active || !world_chance(faults->world, faults->rare_path_stop_percent))
        return;
    world_count(faults->world, "fault: stop inside a rare path");
    world_log(faults->world, "fault: %s will stop soon after '%s'", machine_address(machine), name);
    machine_stop_after(machine, (unsigned)world_between(faults->world, 1, 8), any_stop(faults));
}

static void choose_healthy_conditions(struct faults *faults)
{
    struct world *world = faults->world;
    struct world_settings *network = world_settings(world);
    network->latency_max_us = UINT32_C(100) << world_between(world, 0, 6);
    network->split_percent = (uint32_t)world_between(world, 0, 30);
    network->window_bytes = UINT32_C(4096) << world_between(world, 0, 6);
    network->give_up_ms = (uint32_t)world_between(world, 1000, 10000);
    network->reached = stop_in_rare_path;
    network->context = faults;
    faults->healthy_network = *network;
    faults->healthy_disk = *disk_settings(faults->cluster->nodes[0].machine);
    faults->healthy_disk.job_min_us = 20;
    if (world_chance(world, 10))
        faults->healthy_disk.sector_bytes = 4 * IO_BLOCK;
    faults->healthy_disk.job_max_us = UINT32_C(200) << world_between(world, 0, 6);
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        *disk_settings(faults->cluster->nodes[i].machine) = faults->healthy_disk;
}

void faults_init(struct faults *faults, struct workload *workload)
{
    struct world *world = workload->world;
    struct cluster *cluster = workload->cluster;
    *faults = (struct faults){world, cluster, .workload = workload};
    choose_healthy_conditions(faults);
    workload->history->time_slack_ms = HEALTHY_LAG_MS;
    cluster->size_min = 1;
    faults->gap_ms = 60U << world_between(world, 0, 4);
    faults->rare_path_stop_percent =
        world_chance(world, 40) ? (unsigned)world_between(world, 1, 10) : 0;
    unsigned variety = (unsigned)world_between(world, 10, 60);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!world_chance(world, variety) || (kinds[i].destroys && cluster_size(cluster) < 3))
            continue;
        faults->weights[i] = (unsigned)world_between(world, 1, 10);
        faults->total_weight += faults->weights[i];
        if (kinds[i].destroys)
            cluster->size_min = 3;
        if (kinds[i].stays_hidden && !faults->lossy_node)
            faults->lossy_node = cluster_any(cluster);
    }
}

static void heal_network(struct faults *faults)
{
    world_log(faults->world, "the network heals");
    net_heal(faults->world);
    *world_settings(faults->world) = faults->healthy_network;
    faults->heal_network_ms = 0;
}

static void heal_disk(struct faults *faults, size_t node)
{
    *disk_settings(faults->cluster->nodes[node].machine) = faults->healthy_disk;
    faults->heal_disk_ms[node] = 0;
}

static void inject(struct faults *faults)
{
    uint64_t draw = world_between(faults->world, 0, faults->total_weight - 1);
    size_t kind = 0;
    while (draw >= faults->weights[kind])
        draw -= faults->weights[kind++];
    kinds[kind].inject(faults);
}

void faults_advance(struct faults *faults)
{
    uint64_t now = now_ms(faults);
    if (faults->heal_network_ms != 0 && now >= faults->heal_network_ms)
        heal_network(faults);
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        if (faults->heal_disk_ms[i] != 0 && now >= faults->heal_disk_ms[i])
            heal_disk(faults, i);
    if (faults->heal_memory_ms != 0 && now >= faults->heal_memory_ms)
        heal_memory(faults);
    clocks_advance(faults);
    if (!faults->active || faults->total_weight == 0)
        return;
    destroy_when_safe(faults);
    if (now < faults->next_ms)
        return;
    faults->next_ms = now + world_between(faults->world, 0, 2 * (uint64_t)faults->gap_ms);
    do
        inject(faults);
    while (world_chance(faults->world, 15));
}

void faults_heal(struct faults *faults)
{
    faults->active = false;
    buffer_release(&faults->image);
    if (faults->damage.inject == restore_image)
        faults->damage.inject = NULL;
    clocks_heal(faults);
    heal_memory(faults);
    heal_network(faults);
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++) {
        struct sim_node *node = &faults->cluster->nodes[i];
        heal_disk(faults, i);
        machine_stop_after(node->machine, 0, STOP_KILL);
        node->down_until_ms = node->paused_until_ms = node->memory_short_until_ms = 0;
    }
}
