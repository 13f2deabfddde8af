#include "tests/unit/support/toy_cluster.h"

#include "wire/base/alloc.h"

#include <stdio.h>
#include <stdlib.h>

enum { LOAD_IDLE_MS = 50, RECORDS_AT_ONCE = 8, ROT_EVERY_BYTES = 97 };

static void add_load(void *context)
{
    struct toy_node *node = context;
    struct toy_cluster *cluster = node->cluster;
    uint32_t every_ms = cluster->load_every_ms;
    for (uint64_t left = every_ms ? world_between(cluster->world, 1, 4) : 0; left > 0; left--)
        toy_host_submit(&node->host, world_between(cluster->world, 0, TOY_RECORD_BYTES));
    io_timer_set(node->load_timer,
                 io_monotonic_ms(machine_io(node->machine)) + (every_ms ? every_ms : LOAD_IDLE_MS));
}

static void start(void *context, struct io *io)
{
    struct toy_node *node = context;
    struct problem problem;
    node->host.replica =
        replica_open(io, &node->config, &toy_host_callbacks, &node->host, &problem);
    node->load_timer = io_timer_new(io, add_load, node);
    io_timer_set(node->load_timer, IO_SOON);
    if (!node->host.replica)
        io_fail(io, "%s", problem.text);
    else
        replica_set_version(node->host.replica, node->cluster->version);
}

static void accept(void *context, struct io_stream *stream)
{
    replica_accept(((struct toy_node *)context)->host.replica, stream);
}

static void stop(void *context)
{
    struct toy_node *node = context;
    if (node->host.replica)
        replica_free(node->host.replica);
    io_timer_free(node->load_timer);
    buffer_release(&node->host.note);
    node->host = (struct toy_host){.history = node->host.history};
}

static void logged(void *context, struct machine *machine, enum io_level level, const char *line)
{
    struct buffer *warnings = &((struct toy_cluster *)context)->warnings;
    (void)machine;
    if (level < IO_WARNING)
        return;
    warnings->size--;
    put_raw(warnings, line, strlen(line));
    put_raw(warnings, "\n", 2);
}

static struct replica_peer peer_of(uint32_t id)
{
    struct replica_peer peer = {.id = id};
    snprintf(peer.address, sizeof peer.address, "node%u:7400", id);
    return peer;
}

static struct replica_tuning small_tuning(void)
{
    struct replica_tuning tuning = replica_default_tuning();
    tuning.entry_bytes = 4 << 10;
    tuning.backlog_bytes = 32 << 10;
    tuning.cache_bytes = 16 << 10;
    tuning.segment_bytes = 64 << 10;
    tuning.snapshot_bytes = 128 << 10;
    tuning.trailing_bytes = 32 << 10;
    tuning.chunk_bytes = 2 << 10;
    tuning.reserve_bytes = 256 << 10;
    tuning.scrub_bytes_per_s = 64 << 10;
    return tuning;
}

struct toy_cluster *toy_cluster_new(uint64_t seed, uint32_t founders)
{
    static const struct machine_program program = {start, accept, stop};
    struct toy_cluster *cluster = must_alloc(sizeof *cluster);
    cluster->world = world_new(seed);
    cluster->history.keep_every = 5;
    put_u8(&cluster->warnings, 0);
    world_settings(cluster->world)->logged = logged;
    world_settings(cluster->world)->context = cluster;
    for (uint32_t id = 1; id <= TOY_NODES_MAX; id++) {
        struct toy_node *node = &cluster->nodes[id];
        node->cluster = cluster;
        node->host.history = &cluster->history;
        node->machine = machine_new(cluster->world, peer_of(id).address, &program, node);
        node->config = (struct replica_config){.id = id,
                                               .peers = node->peers,
                                               .secret = slice_of("the cluster's secret"),
                                               .command_version = VERSION_NEWEST,
                                               .tuning = small_tuning()};
        for (uint32_t peer = 1; peer <= TOY_NODES_MAX; peer++)
            if (peer <= founders || peer == id)
                node->peers[node->config.peer_count++] = peer_of(peer);
    }
    return cluster;
}

struct toy_cluster *toy_cluster_found(uint64_t seed, uint32_t founders)
{
    struct toy_cluster *cluster = toy_cluster_new(seed, founders);
    for (uint32_t id = 1; id <= founders; id++)
        toy_boot(&cluster->nodes[id]);
    toy_settle(cluster, founders);
    return cluster;
}

void toy_cluster_free(struct toy_cluster *cluster)
{
    world_free(cluster->world);
    buffer_release(&cluster->history.items);
    buffer_release(&cluster->warnings);
    free(cluster);
}

void toy_wait(struct toy_cluster *cluster, unsigned *waited_ms, const char *condition)
{
    if (++*waited_ms > TOY_PATIENCE_MS)
        fail_msg("waited in vain for %s; the warnings were:\n%s", condition,
                 (const char *)cluster->warnings.data);
    world_run_for(cluster->world, 1);
}

void toy_boot(struct toy_node *node)
{
    if (!machine_boot(node->machine))
        fail_msg("node %u did not start: %s", node->config.id, machine_failure(node->machine));
}

void toy_wipe(struct toy_node *node)
{
    machine_stop(node->machine, STOP_KILL);
    disk_wipe(node->machine);
    toy_boot(node);
}

void toy_ruin(struct toy_node *node)
{
    const char *name;
    for (size_t i = 0; (name = disk_file_name(node->machine, i)); i++)
        for (size_t at = 32; at < disk_file(node->machine, name)->size; at += ROT_EVERY_BYTES)
            disk_corrupt(node->machine, name, at);
}

struct replica_status toy_status(const struct toy_node *node)
{
    struct replica_status status;
    assert_non_null(node->host.replica);
    replica_status(node->host.replica, &status);
    return status;
}

bool toy_has_role(const struct toy_node *node, const char *role)
{
    return node->host.replica && strcmp(toy_status(node).role, role) == 0;
}

bool toy_warned(const struct toy_cluster *cluster, const char *words)
{
    return strstr((const char *)cluster->warnings.data, words) != NULL;
}

struct toy_node *toy_serving(struct toy_cluster *cluster)
{
    struct toy_node *best = NULL;
    uint64_t best_term = 0;
    EACH_NODE(node, cluster)
    {
        if (node->host.replica && replica_serving_term(node->host.replica) > best_term) {
            best = node;
            best_term = replica_serving_term(node->host.replica);
        }
    }
    return best;
}

struct toy_node *toy_await_leader(struct toy_cluster *cluster)
{
    TOY_AWAIT(cluster, toy_serving(cluster));
    return toy_serving(cluster);
}

struct toy_node *toy_other(struct toy_cluster *cluster, const struct toy_node *a,
                           const struct toy_node *b)
{
    struct toy_node *node = &cluster->nodes[1];
    while (node == a || node == b || !node->host.replica)
        assert_true(++node <= &cluster->nodes[TOY_NODES_MAX]);
    return node;
}

static bool has_written(struct toy_cluster *cluster, size_t goal)
{
    struct toy_node *leader = toy_serving(cluster);
    size_t count = toy_history_count(&cluster->history);
    if (leader && (cluster->load_every_ms || replica_in_flight(leader->host.replica) == 0))
        for (size_t i = count; i < goal && i < count + RECORDS_AT_ONCE; i++)
            toy_host_submit(&leader->host, TOY_RECORD_BYTES);
    return count >= goal;
}

void toy_write(struct toy_cluster *cluster, size_t count)
{
    size_t goal = toy_history_count(&cluster->history) + count;
    TOY_AWAIT(cluster, has_written(cluster, goal));
}

static bool is_settled(struct toy_cluster *cluster, size_t members)
{
    const struct toy_node *leader = toy_serving(cluster);
    if (!leader)
        return false;
    struct replica_status status = toy_status(leader);
    for (size_t i = 0; i < status.member_count; i++) {
        const struct replica_member *member = &status.members[i];
        const struct toy_node *node = &cluster->nodes[member->peer.id];
        if (!member->voter || !member->reachable || !node->host.replica ||
            toy_has_role(node, "joining") || toy_status(node).applied_index != status.last_index ||
            node->host.count != toy_history_count(&cluster->history))
            return false;
    }
    return status.member_count == members && replica_in_flight(leader->host.replica) == 0;
}

void toy_settle(struct toy_cluster *cluster, size_t members)
{
    cluster->load_every_ms = 0;
    TOY_AWAIT(cluster, is_settled(cluster, members));
}

void toy_read_all(struct toy_node *node)
{
    for (size_t i = 0; i < node->host.count; i++)
        TOY_AWAIT(node->cluster, toy_host_has_record(&node->host, i));
}

enum replica_change toy_add(struct toy_node *node, struct problem *problem)
{
    struct replica_peer peer = peer_of(node->config.id);
    enum replica_change change;
    TOY_AWAIT(node->cluster,
              (change = replica_add_member(toy_await_leader(node->cluster)->host.replica, &peer,
                                           problem)) != CHANGE_PENDING);
    return change;
}

enum replica_change toy_remove(struct toy_node *node, struct problem *problem)
{
    enum replica_change change;
    TOY_AWAIT(node->cluster,
              (change = replica_remove_member(toy_await_leader(node->cluster)->host.replica,
                                              node->config.id, problem)) != CHANGE_PENDING);
    return change;
}
