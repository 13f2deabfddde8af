/* Consumers, from their start to their loss or end. */
#ifndef FSM_QUEUE_CONSUMER_H
#define FSM_QUEUE_CONSUMER_H

#include "fsm/state.h"
#include "wire/request.h"

/* Both return NULL if there is none. */
struct consumer *consumer_by_id(const struct fsm *fsm, uint64_t id);
struct consumer *consumer_by_number(const struct session *session, uint64_t number);

/* Checks LIMIT_CONSUMERS. */
enum refusal consumer_check_new(const struct fsm *fsm, struct problem *problem);
/* One without prefetch. `session` and `queue` may be NULL. Follow it with consumer_refresh. */
struct consumer *consumer_open(struct fsm *fsm, uint64_t id, struct session *session,
                               uint64_t number, struct queue *queue, struct slice name);
/* Brings its timer and its place in its queue's indexes up to date, after any change. */
void consumer_refresh(struct fsm *fsm, struct consumer *consumer);
/* Likewise, and its queue may now deliver. Frees a consumer that has no session and no duty left.
 */
void consumer_changed(struct fsm *fsm, struct consumer *consumer);

/* How many more it may be given now. */
uint64_t consumer_room(const struct consumer *consumer);

void consumer_set_stalled(struct consumer *consumer, bool stalled);
/* Tells its client its state and what it holds. */
void consumer_notify(struct fsm *fsm, const struct consumer *consumer);

enum refusal consumer_refuse_unknown(uint64_t number, struct problem *problem);

/* Requests. */
enum refusal consumer_apply_consume(struct fsm *fsm, struct session *session,
                                    struct slice operation, struct problem *problem);
enum refusal consumer_apply_credit(struct fsm *fsm, struct session *session, struct slice operation,
                                   struct problem *problem);
enum refusal consumer_apply_cancel(struct fsm *fsm, struct session *session, struct slice operation,
                                   struct problem *problem);

/* Its session is ending. What it holds is lost. */
void consumer_lose_session(struct fsm *fsm, struct consumer *consumer, bool shared, bool excused);
/* Its user may not receive any more. What it holds returns uncounted, and it makes way for one of
 * the same number that has ended, which is returned. */
struct consumer *consumer_deny(struct fsm *fsm, struct consumer *consumer);
/* Its queue has been purged and is being deleted. */
void consumer_lose_queue(struct fsm *fsm, struct consumer *consumer);
/* Returns about how much work it did. */
size_t consumer_run_timer(struct fsm *fsm, struct consumer *consumer);

#endif
