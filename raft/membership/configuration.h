/* Who belongs to the cluster: libraft's configuration as a plain value.
 *
 * Raft knows a node by its identity, which joins the operator's id to the random incarnation of its
 * data directory. A node that lost its disk is thus a new node, and never votes twice. */
#ifndef RAFT_MEMBERSHIP_CONFIGURATION_H
#define RAFT_MEMBERSHIP_CONFIGURATION_H

#include "raft/core/libraft.h"
#include "raft/replica.h"

enum {
    IDENTITY_ID_BITS = 16,
    /* An id is listed twice while its node is being replaced, and briefly three times. */
    CONFIGURATION_MAX = 2 * REPLICA_MEMBERS_MAX + 1,
};

static inline uint64_t identity_of(uint32_t id, uint64_t incarnation)
{
    return incarnation << IDENTITY_ID_BITS | id;
}

static inline uint32_t identity_id(uint64_t identity)
{
    return (uint32_t)(identity & REPLICA_NODE_ID_MAX);
}

struct cluster_member {
    uint64_t identity;
    struct replica_peer peer;
    bool voter;
};

/* Members are in order of arrival, so an id's new incarnation comes after its old one. */
struct configuration {
    struct cluster_member members[CONFIGURATION_MAX];
    size_t count;
};

const struct cluster_member *configuration_find(const struct configuration *configuration,
                                                uint64_t identity);
/* The latest member with this id, or NULL. */
const struct cluster_member *configuration_find_id(const struct configuration *configuration,
                                                   uint32_t id);
size_t configuration_voters(const struct configuration *configuration);
/* Counts each id once. */
size_t configuration_id_count(const struct configuration *configuration);
/* The highest value that a majority of the voters has reached. `values` has one for each member. */
uint64_t configuration_majority_value(const struct configuration *configuration,
                                      const uint64_t *values);

void configuration_add(struct configuration *configuration, uint64_t identity, const char *address,
                       bool voter);
void configuration_remove(struct configuration *configuration, uint64_t identity);

/* The payload of a RAFT_CHANGE entry. */
void configuration_encode(const struct configuration *configuration, struct buffer *out);
/* Validates every field. libraft's own decoder trusts its input, and is safe on what passes here.
 */
bool configuration_decode(struct configuration *configuration, struct slice bytes);

/* The caller closes `configuration`, or gives it to the core. */
void configuration_to_raft(const struct configuration *configuration,
                           struct raft_configuration *raft);
void configuration_from_raft(struct configuration *configuration,
                             const struct raft_configuration *raft);

/* Copies an address that came from outside. False if it is empty, too long or unprintable. */
bool address_copy(char address[REPLICA_ADDRESS_MAX], struct slice text);

#endif
