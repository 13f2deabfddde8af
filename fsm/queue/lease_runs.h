/* Deliveries and acks in runs of consecutive tags. A run is quicker than the same steps through
 * fsm/queue/lease.h, and must leave the same state. */
#ifndef FSM_QUEUE_LEASE_RUNS_H
#define FSM_QUEUE_LEASE_RUNS_H

#include "fsm/state.h"

/* Does what lease_begin would for some of the queue's first plain copies, at most `limit`, which
 * the consumer has room for. Returns how many. */
size_t lease_begin_plain(struct fsm *fsm, struct consumer *consumer, size_t limit);
/* As lease_settle, acks up to `limit` of the session's deliveries whose tags count up from `tag`.
 * Returns how many, which is 0 only if it does not hold the first. */
size_t lease_acknowledge_run(struct fsm *fsm, const struct session *session, uint64_t tag,
                             size_t limit);

#endif
