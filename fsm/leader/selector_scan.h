/* Apply cannot read stored messages, so the leader chooses the copies for consumers that have a
 * selector, share a queue with one, or have copies to pass over. It scans the queue a slice at a
 * time and logs its choices as proposed deliveries, which apply makes where they still hold. */
#ifndef FSM_LEADER_SELECTOR_SCAN_H
#define FSM_LEADER_SELECTOR_SCAN_H

#include "fsm/leader/records.h"

struct selector_scans;

/* Registers as the state's observer, which is all that the leader's code ever changes in it. */
struct selector_scans *selector_scans_new(struct fsm *fsm);
void selector_scans_free(struct selector_scans *scans);
/* Scans a bounded slice. True if there is more that needs no waiting. */
bool selector_scans_step(struct planner *planner);
/* The verb consumer.poll, which waits until the consumer has had all that is there for it. */
bool selector_scans_poll(struct planner *planner, struct task *task);

#endif
