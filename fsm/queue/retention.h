/* The policy `retain`: a queue keeps what was acked, purged or discarded, so that it can be traced
 * and replayed. Retained copies count towards none of the queue's limits. */
#ifndef FSM_QUEUE_RETENTION_H
#define FSM_QUEUE_RETENTION_H

#include "fsm/view.h"

/* Takes a copy that has left its queue for good, with the reference to its history, and retains it
 * if the policy says so. */
void retention_end_copy(struct fsm *fsm, struct queue *queue, const struct copy *copy,
                        const struct copy_end *end);
/* As retained_remove, keeping the totals of the whole state in step. */
void retention_remove(struct fsm *fsm, struct queue *queue, uint64_t number,
                      retained_predicate *removes, void *context);
/* Drops a slice of the copies whose time is up, and returns about how much work that was. */
size_t retention_expire(struct fsm *fsm, struct queue *queue);
/* COMMAND_EVICT: drops a slice of the oldest copies of all queues, while they take more disk or
 * memory than the command allows. */
void retention_apply_evict(struct fsm *fsm, struct slice operation);
/* Drops all copies of a queue that is being deleted, without looking at them. */
void retention_discard(struct fsm *fsm, struct queue *queue);
/* Adds a block from a snapshot, or fails the reader. */
void retention_load(struct fsm *fsm, struct queue *queue, struct reader *in);

#endif
