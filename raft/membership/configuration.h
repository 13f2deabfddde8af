/* Who belongs to the cluster: libraft's configuration as a plain value.
 *
 * Raft knows a node by its identity, which joins the operator's id to the random incarnation of its
 * data directory. A node that lost its disk is thus a stranger, and never votes twice. */
#ifndef RAFT_MEMBERSHIP_CONFIGURATION_H
#define RAFT_MEMBERSHIP_CONFIGURATION_H

#include "raft/core/libraft.h"
#include "raft/replica.h"

enum {
    IDENTITY_ID_BITS = 16,
    /* A member that is being replaced has two seats, and briefly three. */
    ROSTER_SEATS_MAX = 2 * REPLICA_MEMBERS_MAX + 1,
};

static inline uint64_t identity_of(uint32_t id, uint64_t incarnation)
{
    return incarnation << IDENTITY_ID_BITS | id;
}

static inline uint32_t identity_id(uint64_t identity)
{
    return (uint32_t)(identity & REPLICA_NODE_ID_MAX);
}

struct seat {
    uint64_t identity;
    struct replica_peer peer;
    bool voter;
};

/* In order of arrival, so a successor stands after its predecessor. */
struct roster {
    struct seat seats[ROSTER_SEATS_MAX];
    size_t count;
};

const struct seat *roster_find(const struct roster *roster, uint64_t identity);
/* The latest seat with this id, or NULL. */
const struct seat *roster_find_id(const struct roster *roster, uint32_t id);
size_t roster_voters(const struct roster *roster);
/* Counts each id once. */
size_t roster_members(const struct roster *roster);
/* The highest value that a majority of the voters has reached; `values` has one for each seat. */
uint64_t roster_majority_value(const struct roster *roster, const uint64_t *values);

void roster_add(struct roster *roster, uint64_t identity, const char *address, bool voter);
void roster_remove(struct roster *roster, uint64_t identity);

/* The payload of a RAFT_CHANGE entry. */
void roster_encode(const struct roster *roster, struct buffer *out);
/* Checks everything. libraft's own decoder trusts its input, and is safe on what passes here. */
bool roster_decode(struct roster *roster, struct slice bytes);

/* The caller closes `configuration`, or gives it to the core. */
void roster_to_configuration(const struct roster *roster, struct raft_configuration *configuration);
void roster_from_configuration(struct roster *roster,
                               const struct raft_configuration *configuration);

/* Copies an address that came from outside. False if it is empty, too long or unprintable. */
bool address_copy(char address[REPLICA_ADDRESS_MAX], struct slice text);

#endif
