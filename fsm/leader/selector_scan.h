/* Apply cannot read stored messages, so the leader chooses the copies for consumers that have a
 * selector, share a queue with one, or have copies to pass over. It scans the queue a slice at a
 * time and logs its choices as proposed deliveries, which apply makes where they still hold.
 *
 * A consumer whose selector has keys looks only at the copies with those keys, and is woken only by
 * them (fsm/leader/key_index.h). Any other looks at every copy once. */
#ifndef FSM_LEADER_SELECTOR_SCAN_H
#define FSM_LEADER_SELECTOR_SCAN_H

#include "fsm/leader/records.h"

struct selector_scans;

struct selector_scans *selector_scans_new(const struct fsm *fsm);
void selector_scans_free(struct selector_scans *scans);

/* These follow the state, as in struct fsm_observer. */
void selector_scans_consumer_changed(struct selector_scans *scans, const struct consumer *consumer);
void selector_scans_queue_changed(struct selector_scans *scans, const struct queue *queue);
void selector_scans_queue_deleted(struct selector_scans *scans, const struct queue *queue);
void selector_scans_copy_available(struct selector_scans *scans, const struct queue *queue,
                                   uint64_t sort_key);
void selector_scans_proposal_applied(struct selector_scans *scans, const struct queue *queue,
                                     uint64_t consumer_id, uint64_t sort_key);

/* Scans a bounded slice. True if there is more that needs no waiting. */
bool selector_scans_step(struct planner *planner);
/* The verb consumer.poll, which waits until the consumer has had all that is there for it. */
bool selector_scans_poll(struct planner *planner, struct task *task);

#endif
