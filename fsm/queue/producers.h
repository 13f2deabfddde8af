/* Producers that number their sends, so that a send which they repeat on another session is stored
 * once. For each producer this keeps the latest runs of numbers that were stored. A number that was
 * refused stays refused: a connection that its client has left may repeat it after the client has
 * been told.
 *
 * When LIMIT_PRODUCERS have sent in one generation, the generation before it is forgotten. */
#ifndef FSM_QUEUE_PRODUCERS_H
#define FSM_QUEUE_PRODUCERS_H

#include "fsm/view.h"

/* `terms` are those of FRAME_SEQUENCE. Refuses a number that was refused before, or is too old to
 * be judged. */
enum refusal producer_check(const struct fsm *fsm, const struct session *session,
                            struct slice terms, bool *repeated, struct problem *problem);
void producer_remember(struct fsm *fsm, const struct session *session, struct slice terms);
void producer_remember_refusal(struct fsm *fsm, const struct session *session, struct slice terms);

/* For snapshots: an item of a generation. */
void producer_put(struct buffer *out, const void *item);
void producer_load(struct btree *generation, struct reader *in);

#endif
