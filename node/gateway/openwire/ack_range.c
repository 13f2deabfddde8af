#include "node/gateway/openwire/ack_range.h"

/* Whether the ack settles all that the application has received so far. */
static bool is_final(const struct openwire_range *range)
{
    return range->kind == OPENWIRE_ACK_STANDARD && !range->is_transacted;
}

/* Sorted or not, a client receives a message before any later one that has no higher priority. */
enum openwire_evidence openwire_range_evidence(const struct openwire_range *range,
                                               const struct openwire_dispatch *dispatch)
{
    if (dispatch->sequence == range->first || dispatch->sequence == range->last)
        return EVIDENCE_NAMED;
    enum openwire_doubt doubt = is_final(range) ? dispatch->doubt : DOUBT_NONE;
    bool is_earlier = dispatch->sequence < range->last;
    if (is_earlier && (dispatch->sequence > range->first || doubt == DOUBT_ACKED_UNLESS_SORTED)) {
        bool was_received = dispatch->priority >= range->last_priority || dispatch->is_rolled_back;
        return was_received && !(dispatch->may_be_poisoned && is_final(range)) ? EVIDENCE_ORDERED
                                                                               : EVIDENCE_IN_RANGE;
    }
    bool may_lie_between = is_earlier ? dispatch->priority < range->first_priority
                                      : dispatch->priority > range->last_priority;
    return may_lie_between || doubt != DOUBT_NONE ? EVIDENCE_POSSIBLE : EVIDENCE_AGAINST;
}

/* How many dispatches from `from` to `to` have at least this evidence. */
static uint64_t count_with(const struct openwire_range *range, enum openwire_evidence evidence)
{
    uint64_t count = 0;
    for (const struct openwire_dispatch *each =
             openwire_next_dispatch(range->consumer, range->from);
         each && each->sequence <= range->to;
         each = openwire_next_dispatch(range->consumer, each->sequence + 1))
        count += openwire_range_evidence(range, each) >= evidence;
    return count;
}

static uint8_t priority_of(struct openwire_consumer *consumer, uint64_t sequence)
{
    const struct openwire_dispatch *dispatch = openwire_next_dispatch(consumer, sequence);
    return dispatch && dispatch->sequence == sequence ? dispatch->priority : LIMIT_PRIORITY;
}

static void look_at_all(struct openwire_range *range)
{
    range->from = 0;
    range->to = UINT64_MAX;
}

/* If the client has counted as many as are possible, it means them all. */
static void cover_by_count(struct openwire_range *range, uint64_t count)
{
    look_at_all(range);
    uint64_t possible = count_with(range, EVIDENCE_POSSIBLE);
    if (possible == count)
        range->needed = EVIDENCE_POSSIBLE;
    uint64_t left = count - lesser(count_with(range, range->needed), count);
    range->leaves_doubt = left > 0;
    if (is_final(range))
        range->consumer->acked_in_doubt = count <= possible ? left : 0;
}

void openwire_range_resolve(struct openwire_range *range)
{
    range->first_priority = priority_of(range->consumer, range->first);
    range->last_priority = priority_of(range->consumer, range->last);
    range->from = lesser(range->first, range->last);
    range->to = greater(range->first, range->last);
    bool is_exact = count_with(range, EVIDENCE_IN_RANGE) == range->count;
    range->needed = EVIDENCE_IN_RANGE;
    /* A delivered ack settles nothing, and to cover too little would stall its consumer. */
    if (range->kind == OPENWIRE_ACK_DELIVERED) {
        if (!is_exact) {
            look_at_all(range);
            range->needed = EVIDENCE_POSSIBLE;
        }
        return;
    }
    /* In a transaction, a client that sorts acks each message by itself. */
    if (range->is_transacted && is_exact)
        return;
    /* If more are in order than were counted, some wait in the client for another try. */
    uint64_t ordered = count_with(range, EVIDENCE_ORDERED);
    range->needed = range->has_gap && ordered > range->count ? EVIDENCE_NAMED : EVIDENCE_ORDERED;
    uint64_t carried = is_final(range) ? range->consumer->acked_in_doubt : 0;
    if (!range->is_transacted && (carried > 0 || ordered != range->count))
        cover_by_count(range, range->count + carried);
}

void openwire_range_pass_over(const struct openwire_range *range,
                              struct openwire_dispatch *dispatch, enum openwire_evidence evidence)
{
    if (is_final(range) && !range->has_gap && evidence == EVIDENCE_IN_RANGE)
        dispatch->doubt = DOUBT_ACKED_UNLESS_SORTED;
    if (!range->leaves_doubt || evidence == EVIDENCE_AGAINST)
        return;
    dispatch->may_be_poisoned |= range->kind == OPENWIRE_ACK_POISON;
    if (is_final(range) && dispatch->doubt == DOUBT_NONE)
        dispatch->doubt = DOUBT_MAY_BE_ACKED;
}
