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
    if (dispatch->sequence > range->last)
        return dispatch->priority > range->last_priority ? EVIDENCE_NONE : EVIDENCE_AGAINST;
    if (dispatch->sequence < range->first && !(dispatch->is_in_doubt && is_final(range)))
        return EVIDENCE_NONE;
    bool came_before = dispatch->priority >= range->last_priority || dispatch->is_rolled_back;
    return came_before && !(dispatch->may_be_poisoned && range->kind == OPENWIRE_ACK_STANDARD)
               ? EVIDENCE_ORDERED
               : EVIDENCE_IN_RANGE;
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

/* More ordered dispatches than the count means that some wait in the client for another try. A lazy
 * ack on a topic is exempt, since it does not count the messages whose listener failed. */
static uint64_t cover_ordered(struct openwire_range *range, uint64_t count)
{
    uint64_t ordered = count_with(range, EVIDENCE_ORDERED);
    bool fits = ordered <= count || (range->consumer->has_topic && is_final(range));
    range->needed = fits ? EVIDENCE_ORDERED : EVIDENCE_NAMED;
    return fits ? ordered : count_with(range, EVIDENCE_NAMED);
}

void openwire_range_resolve(struct openwire_range *range)
{
    struct openwire_consumer *consumer = range->consumer;
    const struct openwire_dispatch *last = openwire_next_dispatch(consumer, range->last);
    bool has_last = last && last->sequence == range->last;
    uint64_t count = range->count + (is_final(range) ? consumer->acked_in_doubt : 0);
    range->last_priority = has_last ? last->priority : LIMIT_PRIORITY;
    range->from = is_final(range) && count > 1 ? 0 : lesser(range->first, range->last);
    range->to = greater(range->first, range->last);
    range->needed = EVIDENCE_IN_RANGE;
    range->is_complete = true;
    /* A delivered ack settles nothing. A client that sorts acks singly in a transaction. */
    if (range->kind == OPENWIRE_ACK_DELIVERED ||
        (range->is_transacted && count_with(range, EVIDENCE_IN_RANGE) == count))
        return;
    uint64_t covered = cover_ordered(range, count);
    if (covered < count && has_last && !range->is_transacted) {
        range->from = 0;
        range->to = UINT64_MAX;
        if (count_with(range, EVIDENCE_NONE) == count)
            range->needed = EVIDENCE_NONE;
        covered = count_with(range, range->needed);
    }
    range->is_complete = covered >= count;
    if (is_final(range) && has_last)
        consumer->acked_in_doubt = count - lesser(covered, count);
}
