/* How consumers and queues end, and what becomes of the copies that they hold. */
#ifndef FSM_QUEUE_ENDING_H
#define FSM_QUEUE_ENDING_H

#include "fsm/view.h"

enum refusal consumer_apply_cancel(struct fsm *fsm, struct session *session, struct slice operation,
                                   struct problem *problem);
/* The consumer's session is ending, so its deliveries fail as in struct delivery_failure. */
void consumer_lose_session(struct fsm *fsm, struct consumer *consumer, bool shared, bool excused);
/* Returns what the consumer holds uncounted, and ends it without a notice. It may free it. */
void consumer_dismiss(struct fsm *fsm, struct consumer *consumer);
/* The consumer's user may not receive any more. What it holds returns uncounted, and it is replaced
 * by a consumer of the same number that has ended, which is returned. */
struct consumer *consumer_deny(struct fsm *fsm, struct consumer *consumer);
/* Ends what was overdue at `as_of_ms`: the consumer, its leases or its pause. Returns about how
 * much work that was. It may free the consumer. */
size_t consumer_run_timer(struct fsm *fsm, struct consumer *consumer, uint64_t as_of_ms);

/* Ends the queue's consumers and subscriptions, and drops held copies too. */
void queue_delete(struct fsm *fsm, struct queue *queue);
/* COMMAND_END_BACKLOG: deletes a temporary queue, and tells its consumers that they fell behind. */
void queue_apply_end_backlog(struct fsm *fsm, uint64_t id);
/* Deletes all that an unfinished restore has brought, and sets fsm->restoring to 0. */
void restore_abandon(struct fsm *fsm);

#endif
