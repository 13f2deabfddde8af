/* Apply cannot read stored messages, so the leader chooses for consumers that have a selector,
 * share a queue with one, or have copies to pass over. How far it has got is this node's own, and
 * changes no effect. */
#ifndef FSM_LEADER_SELECTOR_SCAN_H
#define FSM_LEADER_SELECTOR_SCAN_H

#include "fsm/leader/plan.h"

/* From apply. */
void selector_scan_enable(struct consumer *consumer, bool enabled);
/* The copy there has become available, perhaps behind where a search stands. */
void selector_scan_offer(struct queue *queue, uint64_t sort_key);
/* A choice has come through the log. `consumer` is NULL if it has ended. */
void selector_scan_arrived(struct queue *queue, struct consumer *consumer, uint64_t sort_key);
/* With a new leader, searches start afresh. */
void selector_scan_restart(struct consumer *consumer);

/* Searches a bounded slice. True if there is more that needs no waiting. */
bool selector_scan_step(struct planner *planner);

#endif
