/* The least that can run on a replica: a list of numbers, each from one record. Every node's list
 * is checked against a shared history as it grows, so a replica that loses, repeats or reorders
 * what any other has applied fails the test at once. */
#ifndef TESTS_UNIT_SUPPORT_TOY_HOST_H
#define TESTS_UNIT_SUPPORT_TOY_HOST_H

#include "raft/replica.h"

struct toy_item {
    uint64_t value, ref;
};

/* Shared by the hosts of one cluster. */
struct toy_history {
    struct buffer items;
    uint64_t last_value;
    uint64_t keep_every; /* Records whose value is a multiple of this stay alive; 0 for none. */
};

struct toy_host {
    struct toy_history *history;
    struct replica *replica;
    size_t count;       /* How much of the history the host has applied. */
    uint64_t time_ms;   /* Of the last entry. */
    struct buffer note; /* The last that arrived, */
    uint32_t note_from; /* and its sender. */
};

extern const struct replica_host toy_host_callbacks;

static inline size_t toy_history_count(const struct toy_history *history)
{
    return history->items.size / sizeof(struct toy_item);
}

/* Adds a record with a new value, and `size` bytes that do not compress. False if refused. */
bool toy_host_submit(struct toy_host *host, size_t size);
/* Checks the bytes of a record that is kept alive. False while it is being read. */
bool toy_host_has_record(struct toy_host *host, size_t position);

#endif
