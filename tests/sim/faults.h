/* The faults of a run. Its seed chooses which kinds occur, and how often.
 *
 * Anything may happen to processes, power, the network and clocks. What destroys data stays within
 * the promise: every entry keeps a good copy, and only one node loses more than entries. */
#ifndef TESTS_SIM_FAULTS_H
#define TESTS_SIM_FAULTS_H

#include "tests/sim/actor.h"

#define FAULT_CORRUPTION_EVERYWHERE "fault: corruption on every node"

enum { FAULT_KINDS_MAX = 32 };

struct faults;

/* Damage that waits until the cluster is whole up to `index`. */
struct planned_damage {
    void (*inject)(struct faults *faults); /* NULL while none waits. */
    uint64_t index;
    char file[128];
    uint64_t offset, block_hash;
};

struct faults {
    struct world *world;
    struct cluster *cluster;
    struct workload *workload;
    bool active;
    /* Followers then choose another leader at once, while the old one has yet to notice. */
    bool partitions_reset;
    unsigned weights[FAULT_KINDS_MAX], total_weight;
    unsigned gap_ms, rare_path_stop_percent;
    uint64_t next_ms, heal_network_ms, heal_disk_ms[CLUSTER_NODES_MAX];
    uint64_t heal_clocks_ms, heal_memory_ms;
    struct world_settings healthy_network;
    struct disk_settings healthy_disk;
    /* The only node that may lose anything on its disk, or NULL. Corruption can stay hidden, so no
     * other node is wiped then. */
    struct sim_node *lossy_node;
    struct planned_damage damage;
    /* For corruption on every node, which takes at most one more copy of each entry. */
    uint64_t settled_index;
    bool corrupted[1 << 14];
    /* The node whose disk is copied in `image`, and the members at that time. */
    struct sim_node *imaged;
    struct buffer image;
    uint64_t imaged_members;
};

void faults_init(struct faults *faults, struct workload *workload);
/* Ends the faults whose time is up and, while `active`, starts new ones. */
void faults_advance(struct faults *faults);
/* Ends them all. Damage that is done stays. */
void faults_heal(struct faults *faults);

/* ---- Between the files of faults ---- */

typedef void fault(struct faults *faults);

fault fail_disk_call, slow_disk, stall_disk, fill_disk, wipe_disk, plan_corruption, fail_read;
fault plan_corruption_everywhere;
void destroy_when_safe(struct faults *faults);

fault shift_clocks_by_a_year;
void clocks_advance(struct faults *faults);
void clocks_heal(struct faults *faults);
/* Whether the cluster's wall time is right again. */
bool clocks_agree(struct faults *faults);

/* Lets waits end early by as much as from now until then. */
void allow_lag(struct faults *faults, uint64_t until_ms);
/* A short time more often than a long one. */
uint64_t fault_end_ms(struct faults *faults);
/* The leader about every other time. */
struct sim_node *fault_victim(struct faults *faults);
void fault_announce(struct faults *faults, const char *name, const struct sim_node *node);

#endif
