/* Every queue, topic, session and consumer has one timer, and a tick runs those that are due. */
#ifndef FSM_TIMER_H
#define FSM_TIMER_H

#include "fsm/state.h"

/* Moves the timer whose present time is in `due_ms`. NEVER stops it. */
void timer_set(struct fsm *fsm, enum timer_kind kind, uint64_t id, void *target, uint64_t *due_ms,
               uint64_t new_ms);
/* Whose timer of that kind is first; NULL if none runs. */
void *timer_first(const struct fsm *fsm, enum timer_kind kind);
/* When a tick next has work, or NEVER. */
uint64_t timer_next_ms(const struct fsm *fsm);
/* Does a bounded share of what is due. */
void timer_tick(struct fsm *fsm);
/* Brings the timers and hunger of changed queues and topics up to date. */
void timer_review_changes(struct fsm *fsm);
/* Empties a tree now, and leaves the freeing to ticks. */
void timer_discard(struct fsm *fsm, struct btree *tree);

#endif
