/* Wall clocks that are a year wrong for a moment, and the checks that time heals afterwards. */
#include "tests/sim/faults.h"

#include "wire/version.h"

#include <stdlib.h>

#define DAY_MS INT64_C(86400000)

/* A cluster of version 1.0 follows its clocks forward for good. */
static bool has_offset(const struct sim_node *leader)
{
    struct replica_status status;
    replica_status(server_replica(leader->server), &status);
    return status.cluster_version >= VERSION_1_1;
}

static int64_t true_ms(const struct faults *faults)
{
    return (int64_t)io_wall_ms(machine_io(faults->workload->admin.machine));
}

void shift_clocks_by_a_year(struct faults *faults)
{
    const struct sim_node *leader = cluster_leader(faults->cluster);
    if (!leader || !has_offset(leader))
        return;
    int64_t skew_ms = (world_chance(faults->world, 70) ? 365 : -365) * DAY_MS;
    fault_announce(faults, "fault: most clocks a year wrong", NULL);
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        if (world_chance(faults->world, 85))
            machine_set_clock(faults->cluster->nodes[i].machine, skew_ms);
    faults->heal_clocks_ms =
        fault_end_ms(faults) + 2 * (uint64_t)faults->cluster->tuning.election_ms;
    /* A restart meanwhile loses the outage, which a node that stayed up may make good later. */
    allow_lag(faults, faults->heal_clocks_ms + 2000);
}

void clocks_heal(struct faults *faults)
{
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        machine_set_clock(faults->cluster->nodes[i].machine, 0);
    faults->heal_clocks_ms = 0;
}

void clocks_advance(struct faults *faults)
{
    struct history *history = faults->cluster->history;
    const struct sim_node *leader = cluster_leader(faults->cluster);
    if (faults->heal_clocks_ms != 0 && history_now_ms(history) >= faults->heal_clocks_ms)
        clocks_heal(faults);
    if (leader &&
        (int64_t)replica_time_ms(server_replica(leader->server)) > true_ms(faults) + DAY_MS)
        history_fail(history, "cluster time has followed wrong clocks, and so ended all waits");
}

/* Followers get the offset through the state machine, so this checks its part too. */
bool clocks_agree(struct faults *faults)
{
    const struct sim_node *leader = cluster_leader(faults->cluster);
    for (size_t i = 0; i < CLUSTER_NODES_MAX && leader && has_offset(leader); i++) {
        const struct sim_node *node = &faults->cluster->nodes[i];
        if (node_belongs(node) && node->server &&
            llabs((int64_t)replica_wall_ms(server_replica(node->server)) - true_ms(faults)) > 2500)
            return false;
    }
    return leader != NULL;
}
