/* Every queue, topic, session and consumer has one timer. fsm/tick.h runs those that are due. */
#ifndef FSM_TIMER_H
#define FSM_TIMER_H

#include "fsm/view.h"

/* Moves the timer whose present time is in `due_ms`. NEVER stops it. */
void timer_set(struct fsm *fsm, enum timer_kind kind, uint64_t id, void *target, uint64_t *due_ms,
               uint64_t new_ms);
/* Empties a tree now, and leaves the freeing to ticks. */
void timer_discard(struct fsm *fsm, struct btree *tree);
/* Call it after changing fsm->policies, so that leases and timers follow at once. */
void fsm_policies_changed(struct fsm *fsm);

#endif
