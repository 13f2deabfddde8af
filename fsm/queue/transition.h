/* How a copy changes state within its queue. Each change lifts it out of the stock and its indexes
 * and lays it back; in between the caller owns its past. */
#ifndef FSM_QUEUE_TRANSITION_H
#define FSM_QUEUE_TRANSITION_H

#include "fsm/queue/queue.h"

/* Lays a copy in the state that it has. */
void flow_lay(struct fsm *fsm, struct queue *queue, const struct copy *copy);
/* Lays a copy that waits for nothing but its turn: ready, alone, reserved or blocked. */
void flow_admit(struct fsm *fsm, struct queue *queue, struct copy *copy);
/* Admits it now, or delays it until `until_ms`. */
void flow_return(struct fsm *fsm, struct queue *queue, struct copy *copy, uint64_t until_ms);
bool flow_lift(struct fsm *fsm, struct queue *queue, enum shelf shelf, uint64_t place,
               struct copy *copy);
/* From whichever shelf, unless it is held. */
bool flow_lift_waiting(struct fsm *fsm, struct queue *queue, uint64_t place, struct copy *copy);

/* Enters a copy in its group, before it is first laid. */
void flow_join(struct queue *queue, const struct copy *copy);
/* A lifted copy leaves for good, or is parked: the next of its group may go. */
void flow_leave(struct fsm *fsm, struct queue *queue, const struct copy *copy);
/* From now on the group's copies are reserved for this consumer. */
void flow_keep_group(struct consumer *consumer, uint64_t group);
/* Hands back at most `limit` of a consumer's groups and reserved copies. Returns how many. */
size_t flow_release_groups(struct fsm *fsm, struct consumer *consumer, size_t limit);

#endif
