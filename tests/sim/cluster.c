#include "tests/sim/cluster.h"

#include "tests/unit/support/consistency.h"

#include <inttypes.h>
#include <stdio.h>

static struct world *world_of(const struct cluster *cluster)
{
    return cluster->history->world;
}

bool node_belongs(const struct node *node)
{
    return node->membership != UNUSED && node->membership != REMOVED;
}

static void start(void *context, struct io *io)
{
    struct node *node = context;
    struct cluster *cluster = node->cluster;
    struct replica_peer peers[CLUSTER_NODES_MAX];
    struct server_config config = {
        .replica = {.id = node->id, .peers = peers, .tuning = cluster->tuning},
        .anonymous = true,
        .check_state = consistency_fault,
    };
    if (cluster->secret)
        config.replica.secret = slice_of("the secret of a simulated cluster");
    for (struct node *each = cluster->nodes; each < cluster->nodes + CLUSTER_NODES_MAX; each++) {
        if (!node_belongs(each) && each != node)
            continue;
        struct replica_peer *peer = &peers[config.replica.peer_count++];
        peer->id = each->id;
        snprintf(peer->address, sizeof peer->address, "%s", machine_address(each->machine));
    }
    struct problem problem;
    node->server = server_open(io, &config, &problem);
    if (!node->server)
        io_fail(io, "%s", problem.text);
}

static void accept_stream(void *context, struct io_stream *stream)
{
    struct node *node = context;
    server_accept(node->server, stream);
}

static void stop(void *context)
{
    struct node *node = context;
    struct history *history = node->cluster->history;
    const char *failure = machine_failure(node->machine);
    if (failure && !node->may_fail && node->membership != LEAVING && node->membership != REMOVED)
        history_fail(history, "node %" PRIu32 " stopped for no fault of its disk: %s", node->id,
                     failure);
    if (node->server)
        server_free(node->server);
    node->server = NULL;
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
    for (uint32_t i = 0; i < CLUSTER_NODES_MAX; i++) {
        struct node *node = &cluster->nodes[i];
        char address[32];
        snprintf(address, sizeof address, "node%" PRIu32 ":7400", i + 1);
        *node = (struct node){cluster, i + 1, .membership = i < size ? MEMBER : UNUSED};
        node->machine = machine_new(world, address, &program, node);
        node->down_until_ms = world_between(world, 0, 100);
    }
    cluster->anchor = cluster_any(cluster);
}

static void check_sole_leader(struct cluster *cluster, const struct node *node)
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

static bool disk_will_refuse(struct node *node)
{
    const struct disk_settings *disk = disk_settings(node->machine);
    return disk->fail_write_in || disk->fail_sync_in || disk->fail_read_in ||
           disk->capacity_bytes <
               disk_used_bytes(node->machine) + node->cluster->tuning.reserve_bytes / 2;
}

void cluster_advance(struct cluster *cluster)
{
    uint64_t now_ms = history_now_ms(cluster->history);
    for (struct node *node = cluster->nodes; node < cluster->nodes + CLUSTER_NODES_MAX; node++) {
        if (node->paused && now_ms >= node->paused_until_ms) {
            node->paused = false;
            machine_pause(node->machine, false);
        }
        if (node->server) {
            check_sole_leader(cluster, node);
        } else if (node_belongs(node) && now_ms >= node->down_until_ms &&
                   !machine_running(node->machine)) {
            node->may_fail = node->may_fail && disk_will_refuse(node);
            machine_boot(node->machine);
        }
    }
}

void cluster_compare(struct cluster *cluster, struct node *node)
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

struct node *cluster_any(struct cluster *cluster)
{
    for (;;) {
        struct node *node =
            &cluster->nodes[world_between(world_of(cluster), 0, CLUSTER_NODES_MAX - 1)];
        if (node_belongs(node))
            return node;
    }
}

struct node *cluster_leader(struct cluster *cluster)
{
    struct node *leader = NULL;
    uint64_t highest = 0;
    for (struct node *node = cluster->nodes; node < cluster->nodes + CLUSTER_NODES_MAX; node++) {
        uint64_t term = node->server ? replica_serving_term(server_replica(node->server)) : 0;
        if (term > highest) {
            highest = term;
            leader = node;
        }
    }
    return leader;
}

static struct replica_status status_of(const struct node *node)
{
    struct replica_status status;
    replica_status(server_replica(node->server), &status);
    return status;
}

uint64_t node_last_index(const struct node *node)
{
    return status_of(node).last_index;
}

uint64_t node_snapshot_index(const struct node *node)
{
    return status_of(node).snapshot_index;
}

uint64_t node_applied_index(const struct node *node)
{
    return status_of(node).applied_index;
}

/* A node that was wiped is listed as a voter until its successor has taken that place. */
static bool votes_as_itself(const struct node *node, const struct replica_status *leader)
{
    if (!node->server || node->membership != MEMBER)
        return false;
    struct replica_status own = status_of(node);
    return own.term == leader->term && own.commit_index == leader->commit_index &&
           (strcmp(own.role, "follower") == 0 || strcmp(own.role, "leader") == 0);
}

bool cluster_whole(struct cluster *cluster, uint64_t index)
{
    const struct node *leader = cluster_leader(cluster);
    if (!leader)
        return false;
    struct replica_status status = status_of(leader);
    for (size_t i = 0; i < status.member_count; i++) {
        const struct replica_member *member = &status.members[i];
        if (!member->voter || status.last_index - member->lag < index ||
            !votes_as_itself(&cluster->nodes[member->peer.id - 1], &status))
            return false;
    }
    return status.member_count == cluster_size(cluster) && status.commit_index >= index;
}

bool cluster_converged(struct cluster *cluster)
{
    const struct node *leader = cluster_leader(cluster);
    if (!leader || !cluster_whole(cluster, node_last_index(leader)))
        return false;
    for (struct node *node = cluster->nodes; node < cluster->nodes + CLUSTER_NODES_MAX; node++)
        if (node_belongs(node) && status_of(node).applied_index != node_last_index(leader))
            return false;
    return true;
}

void cluster_describe(struct cluster *cluster)
{
    for (struct node *node = cluster->nodes; node < cluster->nodes + CLUSTER_NODES_MAX; node++) {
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
