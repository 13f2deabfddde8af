/* Consumers, from their start to their loss or end. */
#ifndef FSM_QUEUE_CONSUMER_H
#define FSM_QUEUE_CONSUMER_H

#include "fsm/view.h"
#include "wire/request.h"

/* Checks LIMIT_CONSUMERS. */
enum refusal consumer_check_new(const struct fsm *fsm, struct problem *problem);
/* Creates a consumer that has no prefetch yet. `session` and `queue` may be NULL. Follow it with
 * consumer_refresh. */
struct consumer *consumer_open(struct fsm *fsm, uint64_t id, struct session *session,
                               uint64_t number, struct queue *queue, struct slice name);
/* Keeps a copy of `taker`. */
void consumer_set_taker(struct consumer *stand_in, struct taker taker);
/* Call it after a consumer has gained or lost deliveries, credit or its connection, so that its
 * queue may deliver. Frees a consumer that has no session and nothing left to do. */
void consumer_changed(struct fsm *fsm, struct consumer *consumer);

void consumer_set_stalled(struct consumer *consumer, bool stalled);

/* Requests. */
enum refusal consumer_apply_consume(struct fsm *fsm, struct session *session,
                                    struct slice operation, struct problem *problem);
enum refusal consumer_apply_credit(struct fsm *fsm, struct session *session, struct slice operation,
                                   struct problem *problem);

#endif
