/* How a copy changes state within its queue. Each change removes the copy from the message index
 * and the queue's other indexes, and inserts it again; in between the caller owns its history. */
#ifndef FSM_QUEUE_TRANSITION_H
#define FSM_QUEUE_TRANSITION_H

#include "fsm/view.h"

/* Inserts a copy in the state that it has. */
void transition_insert(struct fsm *fsm, struct queue *queue, const struct copy *copy);
/* Inserts a copy that waits for nothing but its turn, as ready, isolated, reserved or blocked. */
void transition_make_ready(struct fsm *fsm, struct queue *queue, struct copy *copy);
/* A short cut to transition_make_ready. Does nothing, and returns false, unless the copy is plain.
 */
bool transition_insert_plain(struct fsm *fsm, struct queue *queue, const struct copy *copy);
/* Makes the copy ready now, or delays it until `until_ms`. */
void transition_make_ready_at(struct fsm *fsm, struct queue *queue, struct copy *copy,
                              uint64_t until_ms);
bool transition_remove(struct fsm *fsm, struct queue *queue, enum state_index index,
                       uint64_t sort_key, struct copy *copy);
/* Removes a copy in whichever state it is, unless it is held. */
bool transition_remove_waiting(struct fsm *fsm, struct queue *queue, uint64_t sort_key,
                               struct copy *copy);
/* As message_index_drop_held, for copies that leave for good. */
size_t transition_drop_held(struct fsm *fsm, struct queue *queue, uint64_t sort_key, uint64_t tag,
                            size_t limit);

/* Enters a copy in its group, before it is first inserted. */
void transition_join_group(struct queue *queue, const struct copy *copy);
/* Call it when a removed copy leaves for good or is parked, so that the next of its group may go.
 */
void transition_leave_queue(struct fsm *fsm, struct queue *queue, const struct copy *copy);
/* A consumer that takes whole groups has begun or ceased to hold this copy. Meanwhile the next of
 * the group may go to that consumer, and to no other. Follow the first with
 * transition_review_group, except while loading. */
void transition_hold_in_group(struct consumer *consumer, const struct copy *copy);
void transition_unhold_in_group(struct fsm *fsm, struct consumer *consumer,
                                const struct copy *copy);
/* Blocks or unblocks the group's next copy. */
void transition_review_group(struct fsm *fsm, struct queue *queue, uint64_t group);
/* From now on the group's copies are reserved for this consumer. */
void transition_assign_group(struct consumer *consumer, uint64_t group);
/* Hands back at most `limit` of a consumer's groups and reserved copies. Returns how many. */
size_t transition_release_groups(struct fsm *fsm, struct consumer *consumer, size_t limit);

/* Has a copy, in whatever state, refer to that record in place of its attempts in memory. */
void transition_drop_attempts(struct fsm *fsm, struct queue *queue, uint64_t sort_key,
                              uint64_t attempts_ref, size_t attempts_size);
/* Adds all of a queue's copies to the totals of the whole state, or with -1 takes them out. */
void transition_count_queue(struct fsm *fsm, const struct queue *queue, int64_t sign);

#endif
