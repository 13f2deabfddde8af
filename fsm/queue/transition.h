/* How a copy changes state within its queue. Each change lifts it out of the stock and its indexes
 * and lays it back; in between the caller owns its past. */
#ifndef FSM_QUEUE_TRANSITION_H
#define FSM_QUEUE_TRANSITION_H

#include "fsm/queue/queue.h"

/* Lays a copy in the state that it has. */
void transition_insert(struct fsm *fsm, struct queue *queue, const struct copy *copy);
/* Lays a copy that waits for nothing but its turn: ready, alone, reserved or blocked. */
void transition_make_ready(struct fsm *fsm, struct queue *queue, struct copy *copy);
/* Admits it now, or delays it until `until_ms`. */
void transition_make_ready_at(struct fsm *fsm, struct queue *queue, struct copy *copy,
                              uint64_t until_ms);
bool transition_remove(struct fsm *fsm, struct queue *queue, enum state_index index,
                       uint64_t sort_key, struct copy *copy);
/* From whichever shelf, unless it is held. */
bool transition_remove_waiting(struct fsm *fsm, struct queue *queue, uint64_t sort_key,
                               struct copy *copy);

/* Enters a copy in its group, before it is first laid. */
void transition_join_group(struct queue *queue, const struct copy *copy);
/* A lifted copy leaves for good, or is parked: the next of its group may go. */
void transition_leave_queue(struct fsm *fsm, struct queue *queue, const struct copy *copy);
/* From now on the group's copies are reserved for this consumer. */
void transition_assign_group(struct consumer *consumer, uint64_t group);
/* Hands back at most `limit` of a consumer's groups and reserved copies. Returns how many. */
size_t transition_release_groups(struct fsm *fsm, struct consumer *consumer, size_t limit);

#endif
