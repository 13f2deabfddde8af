/* A node's server: joins the state machine to the replicated log and serves clients. All I/O goes
 * through raft/io.h, so the simulator runs this same code. */
#ifndef NODE_SERVER_SERVER_H
#define NODE_SERVER_SERVER_H

#include "fsm/fsm.h"
#include "node/server/memory_budget.h"
#include "raft/replica.h"
#include "wire/version.h"

struct server;

enum { SERVER_MEMORY_MIN = 64 << 20 };

/* Copied by server_open. */
struct server_config {
    /* A command_version of 0 means the newest. Tests give an older one, as a node that is not yet
     * upgraded. */
    struct replica_config replica;
    bool anonymous;         /* Clients need no credentials. */
    uint64_t memory_limit;  /* 0 for the limit that the system sets. */
    uint64_t backlog_bytes; /* For the simulator: as in struct log_host. */
    /* For the simulator: called after each entry. A result other than NULL stops the node. */
    const char *(*check_state)(const struct fsm *fsm);
};

/* Reads the data directory, blocking, and starts. NULL with a problem if it cannot be used. */
struct server *server_open(struct io *io, const struct server_config *config,
                           struct problem *problem);
/* Takes over a new connection, from a client or a peer. */
void server_accept(struct server *server, struct io_stream *stream);
/* Hands leadership over, and calls `stopped` once that is done or has taken too long. */
void server_stop(struct server *server, void (*stopped)(void *context), void *context);
/* Only after the io has stopped. */
void server_free(struct server *server);

/* Offline, as replica_recover. */
bool server_recover(struct io *io, const struct server_config *config, struct problem *summary);

struct replica *server_replica(struct server *server);
/* The whole node's, which its gateways share. */
struct memory_budget *server_memory(struct server *server);
/* The cluster's version, as far as this node has applied the log. */
enum cluster_version server_version(const struct server *server);
/* Tells of each queue that comes or goes, as far as this node has applied the log. The watcher runs
 * inside apply, so it may only take note. Installing a snapshot removes all queues and adds them
 * again. A server has one watcher, and NULL ends it. */
void server_watch_queues(struct server *server, queue_watcher *watcher, void *context);
/* Tells of the queues that exist now and whose names start with `prefix`. */
void server_list_queues(const struct server *server, struct slice prefix, queue_watcher *watcher,
                        void *context);
/* A hash of the whole applied state, computed on the spot, and the last entry in it; that is 0
 * while a snapshot is being installed. */
uint64_t server_digest(struct server *server, uint64_t *index);

#endif
