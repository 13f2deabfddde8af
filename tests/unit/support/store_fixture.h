/* Stores on simulated machines, each following one history of entries as a Raft follower would.
 *
 * An entry's content is a function of its index and term, and each record lives for a number of
 * entries that is a function of the same, so the fixture can check any state and any byte read. */
#ifndef TESTS_UNIT_SUPPORT_STORE_FIXTURE_H
#define TESTS_UNIT_SUPPORT_STORE_FIXTURE_H

#include "raft/store/store.h"
#include "tests/sim/world/world.h"

enum { HISTORY_MAX = 4096, STORE_NODES = 2, LIVES_FOR_EVER = HISTORY_MAX };

/* What entries hold. Set it before the first. */
struct store_workload {
    uint32_t records_max, record_bytes_max;
    uint32_t lifetime_max;    /* In entries. */
    uint32_t survivor_one_in; /* Of records that live for ever; 0 for none. */
    uint32_t large_one_in;    /* Of entries with a record that spans many blocks; 0 for none. */
};

struct store_node {
    struct store_fixture *fixture;
    struct machine *machine;
    struct store_config config;
    struct store *store; /* NULL while stopped, or if it was refused with `problem`. */
    struct problem problem;
    bool refuses_state, answers_repairs;
    unsigned quarantines;
    /* The other node's requests for entries: those on their way, and the last to arrive. */
    struct buffer requests;
    struct store_entry_request request;
    struct io_timer *request_timer;

    struct buffer live; /* The host's state: a kept_record each. */
    uint64_t applied;
    unsigned frozen_count, snapshot_count;
    /* What `written` has promised. */
    uint64_t synced_index, synced_term;
    uint64_t awaited_ref; /* Of the record being read, or 0. */
    enum record_state awaited_state;

    struct store_sender *sender;
    struct store_receiver *receiver;
    bool installing;
    uint64_t corrupt_chunk_in; /* If not 0, counts down to a chunk that is damaged on its way. */
};

struct store_fixture {
    struct world *world;
    struct store_workload workload;
    uint64_t terms[HISTORY_MAX], last_index, committed_index, term;
    struct store_node nodes[STORE_NODES];
};

/* With tiny sizes, and both nodes stopped. */
struct store_fixture *store_fixture_new(uint64_t seed);
void store_fixture_free(struct store_fixture *fixture);
void store_fixture_extend(struct store_fixture *fixture, uint64_t count);
/* A new term drops up to `count` entries that no node has applied, and adds one. */
void store_fixture_overwrite(struct store_fixture *fixture, uint64_t count);
/* The caller releases it. */
struct entry *store_fixture_entry(const struct store_fixture *fixture, uint64_t index);

/* Whether the store opened. Unless it is damaged, checks that it kept all that it had promised. */
bool store_node_boot(struct store_node *node);
/* Empties a damaged store, and gives it a new incarnation. */
void store_node_quarantine(struct store_node *node);
/* Appends what it lacks of the history, and starts a write. */
void store_node_follow(struct store_node *node);
/* Applies what is in memory, up to `index`. */
void store_node_apply(struct store_node *node, uint64_t index);
/* Runs until all of the history is synced and applied, or the machine stops. */
void store_node_catch_up(struct store_node *node);
/* Logs and applies `count` new entries, one write each. */
void store_node_log(struct store_node *node, uint64_t count);

size_t store_node_live_count(const struct store_node *node);
uint64_t store_node_live_ref(const struct store_node *node, size_t number);
/* Waits up to `limit_ms` for the record, and checks its bytes. */
enum record_state store_node_read(struct store_node *node, uint64_t ref, uint64_t limit_ms);
/* Checks the state against the history, and reads every live record. */
void store_node_check(struct store_node *node);

/* Starts sending the snapshot to the other node, which installs it if it is newer than its own. */
void store_node_start_transfer(struct store_node *from);
bool store_node_transfer_ended(void *from);

/* Finds a record's bytes in the files. Records of even positions are not compressible. */
bool store_node_locate(struct store_node *node, uint64_t ref, const char **name, uint64_t *offset);
void store_node_corrupt_record(struct store_node *node, uint64_t ref);

#endif
