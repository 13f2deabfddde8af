/* A record's reference: the index of its log entry and its position there. It is all that the
 * state machine keeps of a stored message. */
#ifndef WIRE_RECORD_H
#define WIRE_RECORD_H

#include <stdbool.h>
#include <stdint.h>

enum { RECORD_POSITION_BITS = 16, RECORDS_PER_ENTRY_MAX = 1 << RECORD_POSITION_BITS };

enum record_state {
    RECORD_READY,
    RECORD_PENDING, /* Being read from disk: ask again later. */
    RECORD_GONE,    /* No snapshot names it any more. */
    RECORD_DAMAGED, /* Corrupt, and no reachable node has a good copy. One may still turn up. */
    RECORD_LOST,    /* Corrupt, and every member has said that it has no good copy. */
};

static inline bool record_is_unreadable(enum record_state state)
{
    return state == RECORD_DAMAGED || state == RECORD_LOST;
}

static inline uint64_t record_ref(uint64_t index, uint64_t position)
{
    return index << RECORD_POSITION_BITS | position;
}

static inline uint64_t record_index(uint64_t ref)
{
    return ref >> RECORD_POSITION_BITS;
}

static inline uint32_t record_position(uint64_t ref)
{
    return (uint32_t)(ref & (RECORDS_PER_ENTRY_MAX - 1));
}

#endif
