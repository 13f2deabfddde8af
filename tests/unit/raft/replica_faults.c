/* Faults by chance, under load. The toy hosts check every record as it is applied; at the end the
 * cluster must be whole again. `replica_faults FIRST COUNT` plays other seeds. */
#include "tests/unit/support/toy_cluster.h"

#include <inttypes.h>
#include <stdlib.h>

enum { NODES = 5, FAULTS = 30 };

static uint64_t first_seed = 1, seed_count = 20;

static struct toy_node *any_node(struct toy_cluster *cluster)
{
    struct toy_node *leader = toy_serving(cluster);
    struct toy_node *node = &cluster->nodes[world_between(cluster->world, 1, NODES)];
    return leader && world_chance(cluster->world, 40) ? leader : node;
}

static void mend(struct toy_cluster *cluster)
{
    net_heal(cluster->world);
    for (struct toy_node *node = &cluster->nodes[1]; node <= &cluster->nodes[NODES]; node++) {
        const char *failure = machine_failure(node->machine);
        if (failure)
            fail_msg("node %u stopped: %s", node->config.id, failure);
        machine_stop_after(node->machine, 0, STOP_KILL);
        machine_pause(node->machine, false);
        if (!machine_running(node->machine))
            toy_boot(node);
    }
}

static void make_whole(struct toy_cluster *cluster)
{
    mend(cluster);
    cluster->load_every_ms = 0;
    for (uint32_t id = 1; id <= NODES; id++)
        assert_int_equal(toy_add(&cluster->nodes[id], NULL), CHANGE_DONE);
    toy_settle(cluster, NODES);
}

static void change_members(struct toy_cluster *cluster, struct toy_node *node)
{
    struct toy_node *leader = toy_serving(cluster);
    const struct replica_peer *peer = &node->peers[node->config.peer_count - 1];
    if (!leader)
        return;
    if (node->config.id < peer->id)
        peer = &node->peers[node->config.id - 1];
    uint64_t choice = world_between(cluster->world, 0, 2);
    if (choice == 0)
        replica_transfer(leader->host.replica, peer->id, NULL);
    else if (choice == 1)
        replica_remove_member(leader->host.replica, peer->id, NULL);
    else
        replica_add_member(leader->host.replica, peer, NULL);
}

static void strike(struct toy_cluster *cluster)
{
    struct world *world = cluster->world;
    struct toy_node *node = any_node(cluster);
    enum machine_stop how = world_chance(world, 50) ? STOP_KILL : STOP_POWER_CUT;
    switch (world_between(world, 0, 12)) {
    case 0:
        machine_stop(node->machine, how);
        break;
    case 1:
        machine_stop_after(node->machine, (unsigned)world_between(world, 1, 20), how);
        break;
    case 2:
        machine_pause(node->machine, machine_running(node->machine));
        break;
    case 3:
        net_isolate(node->machine, true);
        break;
    case 4:
        net_block(node->machine, any_node(cluster)->machine, true);
        break;
    case 5:
        net_cut_one(world);
        net_stall_one(world, world_between(world, 10, 1000));
        break;
    case 6:
    case 7:
    case 8:
    case 9:
        change_members(cluster, node);
        break;
    default:
        mend(cluster);
    }
}

/* Only one disk is lost at a time, and never while a removal could leave it in the majority. */
static void lose_a_disk(struct toy_cluster *cluster)
{
    make_whole(cluster);
    struct toy_node *node = any_node(cluster);
    machine_stop(node->machine, STOP_POWER_CUT);
    if (world_chance(cluster->world, 50))
        disk_wipe(node->machine);
    else
        toy_ruin(node);
    toy_boot(node);
    TOY_AWAIT(cluster, toy_status(node).last_index > 0);
}

static void play(uint64_t seed)
{
    struct toy_cluster *cluster = toy_cluster_found(seed, seed % 2 ? 3 : NODES);
    struct world *world = cluster->world;
    world_settings(world)->latency_max_us += (uint32_t)world_between(world, 0, 5000);
    EACH_NODE(node, cluster)
    {
        disk_settings(node->machine)->job_max_us += (uint32_t)world_between(world, 0, 10000);
    }
    mend(cluster);
    for (int fault = 0; fault < FAULTS; fault++) {
        if (fault == FAULTS / 2)
            lose_a_disk(cluster);
        cluster->load_every_ms = 20;
        strike(cluster);
        world_run_for(world, world_between(world, 0, world_chance(world, 50) ? 20 : 1500));
    }
    make_whole(cluster);
    toy_write(cluster, 10);
    toy_settle(cluster, NODES);
    toy_read_all(any_node(cluster));
    toy_cluster_free(cluster);
}

static void replicas_agree_through_any_faults(void **state)
{
    (void)state;
    for (uint64_t seed = first_seed; seed < first_seed + seed_count; seed++) {
        print_message("seed %" PRIu64 "\n", seed);
        play(seed);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(replicas_agree_through_any_faults)};
    if (argc == 3) {
        first_seed = strtoull(argv[1], NULL, 10);
        seed_count = strtoull(argv[2], NULL, 10);
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
