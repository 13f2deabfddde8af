/* The simulated nodes: real servers on simulated machines, and what is checked inside them. */
#ifndef TESTS_SIM_CLUSTER_H
#define TESTS_SIM_CLUSTER_H

#include "node/gateway/gateway.h"
#include "tests/sim/history.h"

enum { CLUSTER_NODES_MAX = 8, CLUSTER_DIGESTS = 256, CLUSTER_TERMS = 64 };

enum sim_membership { UNUSED, JOINING, MEMBER, LEAVING, REMOVED };

struct sim_node {
    struct cluster *cluster;
    uint32_t id;
    struct machine *machine;
    struct server *server; /* NULL while it is not running. */
    struct gateway_core *gateways;
    char gateway_servers[CLUSTER_NODES_MAX * 16];
    enum sim_membership membership;
    bool may_fail; /* Since it last started, its disk has been given a fault that stops it. */
    bool may_have_forgotten; /* Its disk has been rolled back. */
    bool paused, terminating;
    bool knew_leader; /* When last looked at. */
    uint64_t down_until_ms, paused_until_ms;
    uint64_t upgrade_ms; /* Started before this time, the node reports version 1. */
    bool outdated;
    /* Memory that is taken from its gateways until then. */
    size_t taken_memory[MEMORY_USES];
    uint64_t memory_short_until_ms;
};

struct cluster {
    struct history *history;
    struct replica_tuning tuning;
    bool secret;
    bool starts_outdated;  /* At version 1, to be upgraded node by node. */
    uint64_t serving_term; /* When last looked at. */
    struct sim_node nodes[CLUSTER_NODES_MAX];
    struct sim_node *permanent_member; /* Never removed, so that a client may know no other. */
    size_t size_min; /* Three where disks are lost, which fewer nodes do not survive. */

    /* Recent ones, by index and by term. */
    struct {
        uint64_t index, digest;
    } digests[CLUSTER_DIGESTS];
    struct {
        uint64_t term;
        uint32_t id;
    } leaders[CLUSTER_TERMS];
};

/* Makes the machines, with `size` of them as founders, and chooses the tuning. */
void cluster_init(struct cluster *cluster, struct history *history, size_t size);
/* Starts nodes whose time has come, and checks that no term has two leaders. */
void cluster_advance(struct cluster *cluster);
/* Checks a node's state against what any other had at the same index. */
void cluster_compare(struct cluster *cluster, struct sim_node *node);

/* Has each outdated node restarted as a new one within that time. */
void cluster_plan_upgrade(struct cluster *cluster, uint64_t within_ms);

/* Stops a running node in good order, as SIGTERM does. */
void node_terminate(struct sim_node *node);
/* Has the gateways of a running node evict a connection as soon as they hold so many bytes. */
void node_shorten_memory(struct sim_node *node, size_t bytes, uint64_t until_ms);
void node_restore_memory(struct sim_node *node);
bool node_belongs(const struct sim_node *node);
size_t cluster_size(const struct cluster *cluster);
/* A random node among those that belong. */
struct sim_node *cluster_any(struct cluster *cluster);
/* The one that serves in the highest term, or NULL. */
struct sim_node *cluster_leader(struct cluster *cluster);
/* Whether exactly the members vote, all run, and all have the log up to `index` on their disks. */
bool cluster_whole(struct cluster *cluster, uint64_t index);
/* Whether it is whole and every member has applied all that there is. */
/* Whether no gateway has commands left to run, as it may after their client has gone. */
bool cluster_gateways_idle(const struct cluster *cluster);
bool cluster_converged(struct cluster *cluster);
uint64_t node_last_index(const struct sim_node *node);
uint64_t node_applied_index(const struct sim_node *node);
uint64_t node_snapshot_index(const struct sim_node *node);
/* For the verbose log. */
void cluster_describe(struct cluster *cluster);

#endif
