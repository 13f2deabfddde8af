/* What an operator does to a copy that is not held: move it, or put another message in its place.
 */
#ifndef FSM_QUEUE_MOVE_EDIT_H
#define FSM_QUEUE_MOVE_EDIT_H

#include "fsm/view.h"

/* Moves a copy to the end of `to`, with its id, history and delay, and a fresh count. A dead letter
 * stays one, unless `to` is its origin. `ttl_ms` is the message's own, or POLICY_NONE. */
void queue_move(struct fsm *fsm, struct queue *from, uint64_t sort_key, struct queue *to,
                uint64_t ttl_ms);

/* Gives a copy the record, id and size of `mended`, and a fresh count. It keeps its place, its
 * state and its history, which gains the edit. The priority and the group must be the same. */
void queue_replace(struct fsm *fsm, struct queue *queue, uint64_t sort_key,
                   const struct copy *mended, const struct session *editor);

#endif
