#include "tests/sim/cluster.h"

#include "node/gateway/internal.h"
#include "raft/store/files.h"
#include "tests/sim/client_protocol.h"
#include "tests/unit/support/consistency.h"

#include <inttypes.h>
#include <stdio.h>

enum { MEMORY_PAST_ANY_BUDGET = 1 << 30 };

static struct world *world_of(const struct cluster *cluster)
{
    return cluster->history->world;
}

bool node_belongs(const struct sim_node *node)
{
    return node->membership != UNUSED && node->membership != REMOVED;
}

/* A gateway tries its own node first. */
static void open_gateways(struct sim_node *node, struct io *io)
{
    char *end = stpcpy(node->gateway_servers, machine_address(node->machine));
    for (struct sim_node *each = node->cluster->nodes;
         each < node->cluster->nodes + CLUSTER_NODES_MAX; each++)
        if (each != node && node_belongs(each))
            end = stpcpy(stpcpy(end, ","), machine_address(each->machine));
    node->gateways = gateway_open(io, node->server,
                                  (struct embedded_servers){.addresses = node->gateway_servers});
}

static void start(void *context, struct io *io)
{
    struct sim_node *node = context;
    struct cluster *cluster = node->cluster;
    struct replica_peer peers[CLUSTER_NODES_MAX];
    struct server_config config = {
        .replica = {.id = node->id, .peers = peers, .tuning = cluster->tuning},
        .anonymous = true,
        .backlog_bytes = 300,
        .check_state = consistency_fault,
    };
    node->outdated = history_now_ms(cluster->history) < node->upgrade_ms;
    config.replica.command_version = node->outdated ? VERSION_1_0 : VERSION_NEWEST;
    if (cluster->secret)
        config.replica.secret = slice_of("the secret of a simulated cluster");
    for (struct sim_node *each = cluster->nodes; each < cluster->nodes + CLUSTER_NODES_MAX;
         each++) {
        if (!node_belongs(each) && each != node)
            continue;
        struct replica_peer *peer = &peers[config.replica.peer_count++];
        peer->id = each->id;
        snprintf(peer->address, sizeof peer->address, "%s", machine_address(each->machine));
    }
    struct problem problem;
    node->server = server_open(io, &config, &problem);
    if (node->server)
        open_gateways(node, io);
    else
        io_fail(io, "%s", problem.text);
}

/* A machine has one address, so the caller's name stands for the port that it dialled. */
static void accept_stream(void *context, struct io_stream *stream)
{
    struct sim_node *node = context;
    const char *caller = machine_address(net_peer(stream));
    for (size_t i = 0; client_protocols[i]; i++) {
        if (strncmp(caller, client_protocols[i]->name, strlen(client_protocols[i]->name)) == 0) {
            client_protocols[i]->accept(node->gateways, stream);
            return;
        }
    }
    server_accept(node->server, stream);
}

static void stop(void *context)
{
    struct sim_node *node = context;
    struct history *history = node->cluster->history;
    const char *failure = machine_failure(node->machine);
    if (failure && !node->may_fail && node->membership != LEAVING && node->membership != REMOVED)
        history_fail(history, "node %" PRIu32 " stopped for no fault of its disk: %s", node->id,
                     failure);
    gateway_free(node->gateways);
    node->gateways = NULL;
    memset(node->taken_memory, 0, sizeof node->taken_memory);
    if (node->server)
        server_free(node->server);
    node->server = NULL;
    history_disturb(history, DISTURBANCE_OUTAGE, NULL, history_now_ms(history));
    node->paused = node->terminating = false;
    if (node->down_until_ms < history_now_ms(history))
        node->down_until_ms = history_now_ms(history) + world_between(history->world, 1, 300);
}

static uint64_t power_of_two(struct world *world, unsigned low, unsigned high)
{
    return UINT64_C(1) << world_between(world, low, high);
}

static struct replica_tuning shrunken_tuning(struct world *world)
{
    struct replica_tuning tuning = replica_default_tuning();
    tuning.election_ms = (uint32_t)world_between(world, 150, 400);
    tuning.heartbeat_ms = tuning.election_ms / (uint32_t)world_between(world, 3, 6);
    tuning.entry_bytes = (uint32_t)power_of_two(world, 8, 14);
    tuning.backlog_bytes = tuning.entry_bytes * power_of_two(world, 1, 5);
    tuning.cache_bytes = power_of_two(world, 9, 16);
    tuning.segment_bytes = power_of_two(world, 14, 17);
    tuning.snapshot_bytes = power_of_two(world, 12, 17);
    tuning.trailing_bytes = power_of_two(world, 8, 16);
    tuning.chunk_bytes = (uint32_t)power_of_two(world, 9, 14);
    tuning.reserve_bytes = 4 << 20;
    tuning.scrub_bytes_per_s = power_of_two(world, 14, 18);
    return tuning;
}

void cluster_init(struct cluster *cluster, struct history *history, size_t size)
{
    static const struct machine_program program = {start, accept_stream, stop};
    struct world *world = history->world;
    *cluster = (struct cluster){.history = history, .tuning = shrunken_tuning(world)};
    cluster->secret = world_chance(world, 10);
    cluster->starts_outdated = world_chance(world, 15);
    for (uint32_t i = 0; i < CLUSTER_NODES_MAX; i++) {
        struct sim_node *node = &cluster->nodes[i];
        char address[32];
        snprintf(address, sizeof address, "node%" PRIu32 ":7400", i + 1);
        *node = (struct sim_node){cluster, i + 1, .membership = i < size ? MEMBER : UNUSED};
        node->machine = machine_new(world, address, &program, node);
        node->down_until_ms = world_between(world, 0, 100);
        node->upgrade_ms = cluster->starts_outdated && i < size ? SIM_NEVER : 0;
    }
    history->epoch_ms = io_wall_ms(machine_io(cluster->nodes[0].machine));
    cluster->permanent_member = cluster_any(cluster);
}

void cluster_plan_upgrade(struct cluster *cluster, uint64_t within_ms)
{
    uint64_t now_ms = history_now_ms(cluster->history);
    for (struct sim_node *node = cluster->nodes; node < cluster->nodes + CLUSTER_NODES_MAX; node++)
        if (node->upgrade_ms == SIM_NEVER)
            node->upgrade_ms = now_ms + world_between(world_of(cluster), 0, within_ms / 2);
}

static void exit_process(void *context)
{
    struct sim_node *node = context;
    machine_stop(node->machine, STOP_KILL);
}

static void stop_server(void *context)
{
    struct sim_node *node = context;
    server_stop(node->server, exit_process, node);
}

void node_terminate(struct sim_node *node)
{
    if (node->paused || node->terminating)
        return;
    node->terminating = true;
    gateway_stop(node->gateways, stop_server, node);
}

static void take_memory(struct sim_node *node, enum memory_use use, size_t bytes)
{
    memory_budget_charge(server_memory(node->server), use, &node->taken_memory[use], bytes);
}

/* Other uses take all that the node has, and other connections nearly all that is then left to the
 * gateways. */
void node_shorten_memory(struct sim_node *node, size_t bytes, uint64_t until_ms)
{
    struct memory_budget others = {0};
    size_t charged = 0, most = 0;
    take_memory(node, MEMORY_HTTP_BODIES, MEMORY_PAST_ANY_BUDGET);
    memory_budget_charge(&others, MEMORY_HTTP_BODIES, &charged, MEMORY_PAST_ANY_BUDGET);
    for (size_t step = MEMORY_PAST_ANY_BUDGET; step > 0; step /= 2) {
        others.used[MEMORY_GATEWAY_HELD] = most + step;
        most += memory_budget_allows(&others, MEMORY_GATEWAY_HELD) ? step : 0;
    }
    take_memory(node, MEMORY_GATEWAY_HELD, most + 1 - bytes);
    node->memory_short_until_ms = until_ms;
}

void node_restore_memory(struct sim_node *node)
{
    if (node->taken_memory[MEMORY_GATEWAY_HELD] == 0)
        return;
    take_memory(node, MEMORY_HTTP_BODIES, 0);
    take_memory(node, MEMORY_GATEWAY_HELD, 0);
}

static void check_sole_leader(struct cluster *cluster, const struct sim_node *node)
{
    uint64_t term = replica_serving_term(server_replica(node->server));
    size_t slot = term % CLUSTER_TERMS;
    if (term == 0)
        return;
    if (cluster->leaders[slot].term == term && cluster->leaders[slot].id != node->id)
        history_fail(cluster->history, "nodes %" PRIu32 " and %" PRIu32 " both led term %" PRIu64,
                     cluster->leaders[slot].id, node->id, term);
    cluster->leaders[slot].term = term;
    cluster->leaders[slot].id = node->id;
}

static bool disk_will_refuse(struct sim_node *node)
{
    const struct disk_settings *disk = disk_settings(node->machine);
    return disk->fail_write_in || disk->fail_sync_in || disk->fail_read_in ||
           disk->capacity_bytes <
               disk_used_bytes(node->machine) + node->cluster->tuning.reserve_bytes / 2;
}

/* A node that loses the leader, as a removed one does, cuts off the clients that it relays. */
static void note_lost_leader(struct sim_node *node)
{
    struct history *history = node->cluster->history;
    bool knows_leader = replica_leader(server_replica(node->server)) != NULL;
    if (node->knew_leader && !knows_leader)
        history_disturb(history, DISTURBANCE_OUTAGE, NULL, history_now_ms(history));
    node->knew_leader = knows_leader;
}

static void note_leader(struct cluster *cluster)
{
    struct history *history = cluster->history;
    const struct sim_node *leader = cluster_leader(cluster);
    uint64_t term = leader ? replica_serving_term(server_replica(leader->server)) : 0;
    if (term != cluster->serving_term)
        history_disturb(history, DISTURBANCE_OUTAGE, NULL, history_now_ms(history));
    cluster->serving_term = term;
    if (history_upgraded(history) || !leader || server_version(leader->server) == VERSION_1_0)
        return;
    history->upgraded_ms = history_now_ms(history);
    if (cluster->starts_outdated)
        world_count(history->world, "fault: cluster upgraded under load");
    for (struct sim_node *node = cluster->nodes; node < cluster->nodes + CLUSTER_NODES_MAX; node++)
        if (node->outdated && node->membership == MEMBER)
            history_fail(history, "the version was raised before node %" PRIu32 " was upgraded",
                         node->id);
}

void cluster_advance(struct cluster *cluster)
{
    uint64_t now_ms = history_now_ms(cluster->history);
    for (struct sim_node *node = cluster->nodes; node < cluster->nodes + CLUSTER_NODES_MAX;
         node++) {
        if (node->paused && now_ms >= node->paused_until_ms) {
            node->paused = false;
            machine_pause(node->machine, false);
        }
        if (node->paused || (node_belongs(node) && machine_powerless(node->machine)))
            history_disturb(cluster->history, DISTURBANCE_SILENT_NODE, NULL, now_ms);
        if (node->server) {
            check_sole_leader(cluster, node);
            note_lost_leader(node);
            if (now_ms >= node->memory_short_until_ms)
                node_restore_memory(node);
            if (node->terminating)
                history_disturb(cluster->history, DISTURBANCE_OUTAGE, NULL, now_ms);
            if (node->outdated && now_ms >= node->upgrade_ms)
                node_terminate(node);
        } else if (node_belongs(node) && now_ms >= node->down_until_ms &&
                   !machine_running(node->machine)) {
            /* A directory cannot be set up on a full disk, and its metadata comes last. */
            bool is_new = !disk_file(node->machine, NAME_META);
            node->may_fail = (node->may_fail || is_new) && disk_will_refuse(node);
            machine_boot(node->machine);
        }
    }
    note_leader(cluster);
}

void cluster_compare(struct cluster *cluster, struct sim_node *node)
{
    if (!node->server)
        return;
    uint64_t index, digest = server_digest(node->server, &index);
    size_t slot = index % CLUSTER_DIGESTS;
    if (index != 0 && cluster->digests[slot].index == index) {
        world_count(world_of(cluster), "checks: replicas compared");
        if (cluster->digests[slot].digest != digest)
            history_fail(cluster->history,
                         "node %" PRIu32 " differs from another replica at index %" PRIu64,
                         node->id, index);
    }
    cluster->digests[slot].index = index;
    cluster->digests[slot].digest = digest;
}

size_t cluster_size(const struct cluster *cluster)
{
    size_t size = 0;
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        size += node_belongs(&cluster->nodes[i]);
    return size;
}

struct sim_node *cluster_any(struct cluster *cluster)
{
    for (;;) {
        struct sim_node *node =
            &cluster->nodes[world_between(world_of(cluster), 0, CLUSTER_NODES_MAX - 1)];
        if (node_belongs(node))
            return node;
    }
}

struct sim_node *cluster_leader(struct cluster *cluster)
{
    struct sim_node *leader = NULL;
    uint64_t highest = 0;
    for (struct sim_node *node = cluster->nodes; node < cluster->nodes + CLUSTER_NODES_MAX;
         node++) {
        uint64_t term = node->server ? replica_serving_term(server_replica(node->server)) : 0;
        if (term > highest) {
            highest = term;
            leader = node;
        }
    }
    return leader;
}

static struct replica_status status_of(const struct sim_node *node)
{
    struct replica_status status;
    replica_status(server_replica(node->server), &status);
    return status;
}

uint64_t node_last_index(const struct sim_node *node)
{
    return status_of(node).last_index;
}

uint64_t node_snapshot_index(const struct sim_node *node)
{
    return status_of(node).snapshot_index;
}

uint64_t node_applied_index(const struct sim_node *node)
{
    return status_of(node).applied_index;
}

/* A node that was wiped is listed as a voter until its successor has taken that place. */
static bool votes_as_itself(const struct sim_node *node, const struct replica_status *leader)
{
    if (!node->server || node->membership != MEMBER)
        return false;
    struct replica_status own = status_of(node);
    return own.term == leader->term && own.commit_index == leader->commit_index &&
           (strcmp(own.role, "follower") == 0 || strcmp(own.role, "leader") == 0);
}

bool cluster_whole(struct cluster *cluster, uint64_t index)
{
    const struct sim_node *leader = cluster_leader(cluster);
    if (!leader)
        return false;
    struct replica_status status = status_of(leader);
    for (size_t i = 0; i < status.member_count; i++) {
        const struct replica_member *member = &status.members[i];
        if (!member->voter || status.last_index - member->lag < index ||
            !votes_as_itself(&cluster->nodes[member->peer.id - 1], &status))
            return false;
    }
    /* A leader shows no lag for itself, though it can commit ahead of its own disk. */
    return status.member_count == cluster_size(cluster) && status.commit_index >= index &&
           status.synced_index >= index;
}

bool cluster_gateways_idle(const struct cluster *cluster)
{
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++) {
        if (!cluster->nodes[i].gateways)
            continue;
        LIST_EACH(link, &cluster->nodes[i].gateways->connections)
        {
            if (CONTAINER_OF(link, struct gateway_connection, link)->operation_count > 0)
                return false;
        }
    }
    return true;
}

bool cluster_converged(struct cluster *cluster)
{
    const struct sim_node *leader = cluster_leader(cluster);
    if (!leader || !cluster_whole(cluster, node_last_index(leader)))
        return false;
    for (struct sim_node *node = cluster->nodes; node < cluster->nodes + CLUSTER_NODES_MAX; node++)
        if (node_belongs(node) && status_of(node).applied_index != node_last_index(leader))
            return false;
    return true;
}

void cluster_describe(struct cluster *cluster)
{
    for (struct sim_node *node = cluster->nodes; node < cluster->nodes + CLUSTER_NODES_MAX;
         node++) {
        if (!node->server)
            continue;
        struct replica_status status = status_of(node);
        world_log(world_of(cluster),
                  "node %" PRIu32 ": %s in term %" PRIu64 ", last %" PRIu64 ", committed %" PRIu64
                  ", applied %" PRIu64 ", snapshot %" PRIu64,
                  node->id, status.role, status.term, status.last_index, status.commit_index,
                  status.applied_index, status.snapshot_index);
        for (size_t i = 0; i < status.member_count; i++)
            world_log(world_of(cluster), "    member %" PRIu32 ": %s, %s, lag %" PRIu64,
                      status.members[i].peer.id, status.members[i].voter ? "voter" : "no vote",
                      status.members[i].reachable ? "reachable" : "unreachable",
                      status.members[i].lag);
    }
}
