/* A snapshot is a sequence of items, each a u8 kind, a u32 size and that many bytes. A chunk holds
 * whole items, and an item names only what came before it. */
#ifndef FSM_SNAPSHOT_FORMAT_H
#define FSM_SNAPSHOT_FORMAT_H

enum { ITEM_HEAD_BYTES = 5 };

enum snapshot_item {
    ITEM_GLOBALS = 1,
    ITEM_POLICIES,
    ITEM_SESSION,
    ITEM_QUEUE,
    ITEM_TOPIC,
    ITEM_SUBSCRIPTION,
    ITEM_CONSUMER,

    /* Runs: the id of a queue or consumer, or a topic's position, then some of what it has. */
    ITEM_PLAIN_COPIES,
    ITEM_COPIES,
    ITEM_QUEUE_IDS,
    ITEM_TOPIC_IDS,
    ITEM_LEASES,
    ITEM_GROUPS,
    ITEM_SEEN,

    ITEM_USER,

    /* From 1.1.0. */
    ITEM_POLICY_CHANGES,
    ITEM_ENDED_TEMPORARY_QUEUES,
    ITEM_CLAIM,
    ITEM_BRANCH,
    ITEM_PREPARED_COPIES, /* A run, of the branch at that position. */
    ITEM_COMMITTED_BRANCHES,
    ITEM_PRODUCERS, /* A run, of that generation. */
    ITEM_RETAINED,  /* A run of one block. */
    ITEM_KINDS,
};

enum { SESSION_CLOSED = 1, SESSION_SHARED_LOSS = 2, SESSION_GATEWAY = 4, SESSION_KICKED = 8 };
enum { QUEUE_PAUSED = 1, QUEUE_DISPATCHABLE = 2 };
enum {
    IS_ONCE = 1,
    IS_STALLED = 2,
    IS_LOST = 4,
    IS_ISOLATING = 8,
    IS_RELEASING = 16,
    IS_DENIED = 32,
    IS_PROXY = 64,
    KEEPS_LEASES = 128,
    PASSED_MAX_HOLD = 256,
    PAUSE_TIMED_OUT = 512,
    FELL_BEHIND = 1024,
    IS_EXCLUSIVE = 2048,
    TAKES_WHOLE_GROUPS = 4096,
    HOLDS_FOR_BRANCH = 8192,
};
enum { HAS_SELECTOR = 1, HAS_TEXT_NUMBERS = 2 };

#endif
