/* Replicas with toy hosts, on the simulated world. Whatever waits here fails the test if it waits
 * in vain. */
#ifndef TESTS_UNIT_SUPPORT_TOY_CLUSTER_H
#define TESTS_UNIT_SUPPORT_TOY_CLUSTER_H

#include "tests/sim/world/world.h"
#include "tests/unit/support/toy_host.h"
#include "wire/version.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { TOY_NODES_MAX = 6, TOY_PATIENCE_MS = 60000, TOY_RECORD_BYTES = 200 };

struct toy_node {
    struct toy_cluster *cluster;
    struct machine *machine;
    struct toy_host host; /* Its replica is NULL while the node is down. */
    struct io_timer *load_timer;
    /* What the next boot uses. */
    struct replica_config config;
    struct replica_peer peers[TOY_NODES_MAX];
};

struct toy_cluster {
    struct world *world;
    struct toy_history history;
    struct toy_node nodes[TOY_NODES_MAX + 1]; /* By id. */
    uint32_t version;       /* The cluster's, which each node is told when it boots. */
    uint32_t load_every_ms; /* If not 0, whoever serves adds a few records this often. */
    struct buffer warnings; /* Lines, ended by a NUL. */
};

/* Sets up nodes 1 to TOY_NODES_MAX, with small sizes and the default times, and boots none. Each
 * lists the first `founders` and itself as its peers. */
struct toy_cluster *toy_cluster_new(uint64_t seed, uint32_t founders);
/* The same, with the founders booted and settled. */
struct toy_cluster *toy_cluster_found(uint64_t seed, uint32_t founders);
void toy_cluster_free(struct toy_cluster *cluster);

#define EACH_NODE(node, cluster)                                                                   \
    for (struct toy_node * (node) = (cluster)->nodes + 1;                                          \
         (node) <= (cluster)->nodes + TOY_NODES_MAX; (node)++)

/* Runs the world, a millisecond at a time, until the condition holds. */
#define TOY_AWAIT(cluster, condition)                                                              \
    do {                                                                                           \
        unsigned waited_ms = 0;                                                                    \
        while (!(condition))                                                                       \
            toy_wait((cluster), &waited_ms, #condition);                                           \
    } while (0)
void toy_wait(struct toy_cluster *cluster, unsigned *waited_ms, const char *condition);

void toy_boot(struct toy_node *node);
/* Stops the node, empties its disk and boots it. */
void toy_wipe(struct toy_node *node);
/* Flips bits all over each of its files. */
void toy_ruin(struct toy_node *node);
struct replica_status toy_status(const struct toy_node *node);
bool toy_has_role(const struct toy_node *node, const char *role);
bool toy_warned(const struct toy_cluster *cluster, const char *words);

/* The node that serves in the highest term, or NULL. */
struct toy_node *toy_serving(struct toy_cluster *cluster);
struct toy_node *toy_await_leader(struct toy_cluster *cluster);
/* The running node with the lowest id, other than these two, which may be NULL. */
struct toy_node *toy_other(struct toy_cluster *cluster, const struct toy_node *a,
                           const struct toy_node *b);

/* Adds records until the history has grown by at least `count`. */
void toy_write(struct toy_cluster *cluster, size_t count);
/* Waits until there are `members`, all of which vote and have applied the whole history. */
void toy_settle(struct toy_cluster *cluster, size_t members);
/* Reads every record that the node keeps alive. */
void toy_read_all(struct toy_node *node);

/* Each asks the leader of the moment until the change is no longer pending. */
enum replica_change toy_add(struct toy_node *node, struct problem *problem);
enum replica_change toy_remove(struct toy_node *node, struct problem *problem);

#endif
