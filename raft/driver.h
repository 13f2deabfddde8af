/* The inside of a replica, shared by the files that implement replica.h.
 *
 * Events from links and from the store step the core and note what is due. The rest happens once
 * at the end of each turn of the loop, in replica.c, which is what makes batches. */
#ifndef RAFT_DRIVER_H
#define RAFT_DRIVER_H

#include "raft/core/guard.h"
#include "raft/net/link.h"
#include "wire/base/alloc.h"
#include "wire/version.h"

enum { FEED_FLIGHTS_MAX = 256, BATCH_FLIGHTS_MAX = 1024, REPAIRS_MAX = 8 };

/* The leader's view of one follower's log, for as long as the term and the link last. */
struct feed {
    uint64_t next, match; /* `next` is 0 until the feed starts. */
    bool probing;         /* Whether the entry before `next` matches is being asked. */
    uint64_t sent_ms, sent_commit, sent_round, answered_round;
    /* A ring of the messages whose entries are not yet acknowledged. */
    struct {
        uint64_t last_index, bytes;
    } flights[FEED_FLIGHTS_MAX];
    size_t first_flight, flight_count;
    uint64_t flight_bytes;
};

/* A snapshot on its way to one follower. */
struct stream {
    struct store_sender *sender; /* NULL while there is none. */
    uint64_t number, sent, staged, snapshot_index;
    bool reading, sent_all, delivered;
    uint64_t progress_ms, retry_ms;
    uint64_t goal_index, goal_lag; /* The present lap of catching up from the log. */
};

/* A node at the other end of a link. */
struct peer {
    struct replica *replica;
    struct link *link;
    struct list in_peers;
    uint64_t identity, since_ms;
    struct standing standing;
    uint64_t standing_ms;
    bool introduced;    /* It has sent its standing. */
    struct buffer held; /* Frames that wait for the term and vote to be durable. */

    uint64_t round, echoed_round, answered_ms; /* While it leads. */
    struct feed feed;                          /* While this node leads. */
    struct stream stream;
    uint64_t repairs[REPAIRS_MAX]; /* Entries that it asked for, which are being read. */
};

/* A snapshot arriving from the leader. */
struct intake {
    struct peer *from; /* NULL while there is none. */
    struct store_receiver *receiver;
    uint64_t term, number, received, staged;
};

struct batch {
    struct entry_builder open;
    bool sealing, refused;
    size_t unapplied;
    /* A ring of the sealed entries that are not yet both applied and synced. */
    struct {
        uint64_t index, bytes, sealed_us;
    } flights[BATCH_FLIGHTS_MAX];
    size_t first_flight, flight_count;
    uint64_t flight_bytes;
};

struct reads {
    uint64_t wanted, round, confirmed;
    uint64_t proved, proved_index; /* A round that a majority answered, and what it must see. */
};

struct election {
    uint64_t hurry_until_ms, hurry_term, campaign_ms, yield_until_ms;
    uint64_t split_term, split_ms; /* When to give up a term in which a rival stands too. */
    uint64_t count, counted_term;
    uint64_t turn_ms, grace_until_ms; /* To tell a stall of this process from a peer's silence. */
};

struct goals {
    struct replica_peer newcomer; /* Its id is 0 for none. */
    uint64_t newcomer_until_ms;
    uint64_t pending_until_ms; /* The host waits for a change, and is prompted to ask again. */
    uint64_t heir, handover_until_ms, handover_asked_ms;
};

struct replica {
    struct io *io;
    struct replica_host host;
    void *context;
    struct replica_tuning tuning;
    uint32_t id;
    uint64_t identity;
    struct replica_peer configured[REPLICA_MEMBERS_MAX];
    size_t configured_count;

    struct store *store;
    struct core core;
    struct links links;
    struct notices notices;
    struct list peers;
    struct io_timer *turn;
    bool awake;           /* A turn is on its way. */
    bool news, review;    /* The host is owed `progress`; membership is to be looked at. */
    bool behind;          /* More is committed than one turn applies. */
    bool founding;        /* The first entry is being written. */
    bool dismissed;       /* The leader has said that this node has no seat. */
    uint64_t chores_ms;   /* When standings are next sent. */
    uint64_t disk_ok_ms;  /* When a write last ended, or none was in flight. */
    struct standing told; /* As last sent. */

    /* The entries that the present step of the core is about, the first at `offered_index`. */
    struct entry *const *offered;
    uint64_t offered_index;

    /* The core's state as last seen by driver_settle. */
    uint64_t leading_term, leader_identity, roster_changes;
    struct replica_peer leader;
    uint64_t term_start_index; /* Of this leader's first entry. */

    uint64_t serving_term, applied_index, applied_time_ms, arrived_cost;
    struct roster applied_roster;
    uint64_t applied_roster_index;
    struct buffer described;          /* That roster, encoded for the store. */
    uint64_t clock_ms, clock_read_ms; /* Cluster time, and the monotonic time that it was then. */
    uint64_t streams;

    struct batch batch;
    struct reads reads;
    struct intake intake;
    struct election election;
    struct goals goals;
    struct replica_histogram sync_time, commit_time;
};

/* The body may not remove peers. */
#define EACH_PEER(peer, replica)                                                                   \
    for (struct peer * (peer) = CONTAINER_OF((replica)->peers.next, struct peer, in_peers);        \
         &(peer)->in_peers != &(replica)->peers;                                                   \
         (peer) = CONTAINER_OF((peer)->in_peers.next, struct peer, in_peers))

/* As of the last driver_enter. */
static inline uint64_t driver_now_ms(const struct replica *replica)
{
    return replica->core.now_ms;
}

static inline uint64_t driver_commit_index(const struct replica *replica)
{
    return replica->core.raft.commit_index;
}

static inline bool driver_installing(const struct replica *replica)
{
    return replica->core.raft.snapshot.installing;
}

/* ---- driver.c: the core, joined to the store and the links ---- */

/* Reads the clock and asks for a turn. Every event starts with it. */
void driver_enter(struct replica *replica);
/* Starts the core on what the store holds. */
void driver_start(struct replica *replica);
/* Follows the core's changes of role, leader and roster. Call it after every step. */
void driver_settle(struct replica *replica);
/* Appends an entry of the leader's, made for the next index, and releases it. */
void driver_submit(struct replica *replica, struct entry *entry);
/* Sends a message of the core's as soon as the term and vote are durable. */
void driver_send(struct peer *peer, const struct raft_message *raft);
void driver_send_held(struct replica *replica);
/* False if the roster is malformed. */
bool driver_read_snapshot(struct core_snapshot *snapshot, const struct store_snapshot *stored);

/* ---- peer.c: who is connected, and what they send ---- */

extern const struct link_hooks peer_hooks;

/* Only one that may belong to this cluster. */
struct peer *peer_find(const struct replica *replica, uint64_t identity);
bool peer_is_foreign(const struct peer *peer);
/* Whether both ends know the messages of this version, whatever the cluster's version is. */
bool peer_speaks(const struct peer *peer, enum cluster_version version);
/* True for this node, and for a peer that was heard lately. */
bool peer_is_alive(const struct replica *replica, uint64_t identity);
void peers_choose_targets(struct replica *replica);
void peers_free(struct replica *replica);

/* ---- standing.c: founding a cluster, and telling it from others ---- */

bool standing_is_blank(const struct replica *replica);
void standing_send(struct peer *peer);
/* To all peers, if it has changed or `always`. */
void standing_announce(struct replica *replica, bool always);
void standing_received(struct peer *peer, const struct standing *standing);
/* Founds the cluster if it falls to this node and all are there. */
void standing_found(struct replica *replica);
/* Says which configured node keeps the cluster from being founded, if any does. */
void standing_explain_wait(const struct replica *replica, struct problem *problem);
/* A blank node joins the cluster of a peer that treats it as a member. */
void standing_adopt(struct peer *peer, const struct raft_message *raft);

/* ---- election.c: electing sooner than timeouts would ---- */

void election_hurry(struct replica *replica);
/* Whether to drop a message of the pre-vote, so that one of several candidates wins. */
bool election_ignores(const struct replica *replica, const struct raft_message *raft);
void election_pre_vote_granted(struct replica *replica);
void election_vote_requested(struct replica *replica, const struct raft_request_vote *request);
/* Runs the core's timer, and returns when it is next due. */
uint64_t election_turn(struct replica *replica);

/* ---- feed.c: the leader's log, to each follower ---- */

void feed_reset(struct peer *peer);
/* Sends what is due to all followers, and returns when more will be. */
uint64_t feed_all(struct replica *replica);
void feed_result(struct peer *peer, const struct raft_append_entries_result *result,
                 uint64_t round);
/* Goes on from `next`, once the follower confirms the entry before. */
void feed_probe(struct peer *peer, uint64_t next);
/* Whether all that is committed is at least on its way to this peer, which may be NULL. */
bool feed_is_current(const struct peer *peer);

/* ---- stream.c and intake.c: snapshots for followers that the log no longer reaches ---- */

/* Starts a stream, unless one is under way or has just failed. */
void stream_start(struct peer *peer);
void stream_continue(struct peer *peer);
void stream_staged(struct peer *peer, const struct message *message);
/* The follower has acknowledged more of the log. */
void stream_follower_advanced(struct peer *peer);
void stream_stop(struct peer *peer);

void intake_chunk(struct peer *peer, const struct message *message);
/* The core's hook. */
void intake_install(struct replica *replica);
void intake_installed(struct replica *replica);
void intake_stop(struct replica *replica);

/* ---- batch.c, apply.c, reads.c, clock.c ---- */

/* Seals the open entry if that is due. */
void batch_turn(struct replica *replica);
void batch_applied(struct replica *replica, uint64_t index);
/* Frees the room of entries that are done with. */
void batch_retire(struct replica *replica);
void batch_reset(struct replica *replica);

/* Lets the next turn apply as much more as has arrived. Entries wait in memory to be applied, so a
 * slow follower must take longer turns, which hold the leader back, and not pile them up. */
void apply_expect(struct replica *replica, const struct entry *entry);
/* Applies a bounded number of committed entries. */
void apply_turn(struct replica *replica);
/* The host's state is now the store's snapshot. */
void apply_restart(struct replica *replica, const struct core_snapshot *snapshot, uint64_t time_ms);

void reads_turn(struct replica *replica);

/* Cluster time has been at least this. */
void clock_observe(struct replica *replica, uint64_t time_ms);
void clock_follow_majority(struct replica *replica);
/* Takes the leader's cluster time from its latest standing. */
void clock_follow_leader(struct peer *peer);

/* ---- members.c, handover.c, repair.c, status.c ---- */

/* Returns this node among the configured peers, or NULL if the list is unsound. */
const struct replica_peer *config_check(const struct replica_config *config,
                                        struct problem *problem);
/* Takes the next step in admitting, replacing and promoting nodes. */
void members_review(struct replica *replica);
/* Tells a peer why it has no seat, if it is not about to get one. */
void members_dismiss(struct peer *peer);
/* Notes that the host waits for a change. */
enum replica_change members_pending(struct replica *replica);

void handover_turn(struct replica *replica);
/* Makes way if this leader's disk hangs while a follower's does not. */
void handover_if_disk_hangs(struct replica *replica);

void repair_request(struct replica *replica, uint64_t index);
void repair_serve(struct peer *peer, uint64_t index);
void repair_loaded(struct replica *replica, uint64_t index);

void histogram_add(struct replica_histogram *histogram, uint64_t duration_us);

#endif
