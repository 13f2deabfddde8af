/* Deliveries, from the moment that a copy is handed over until it is settled or lost. The functions
 * that name a consumer leave consumer_changed to their caller. */
#ifndef FSM_QUEUE_LEASE_H
#define FSM_QUEUE_LEASE_H

#include "fsm/queue/dead_letter.h"
#include "wire/request.h"

static inline const struct lease *lease_after(const struct consumer *consumer, uint64_t tag)
{
    return btree_seek(&consumer->held, key_of(tag + 1));
}

/* Hands over a lifted copy (fsm/queue/transition.h). */
void lease_begin(struct fsm *fsm, struct consumer *consumer, struct copy *copy);
/* Enters a lease on a copy that is held. */
void lease_add(struct fsm *fsm, struct consumer *consumer, const struct lease *lease);
/* Sends a delivery that is held to its client once more. */
void lease_resend(struct fsm *fsm, uint64_t tag);

/* Returns how many copies came of it. */
size_t lease_fail(struct fsm *fsm, struct consumer *consumer, uint64_t tag,
                  const struct delivery_failure *failure);
/* Returns the copy uncounted. */
void lease_release(struct fsm *fsm, struct consumer *consumer, uint64_t tag);
/* Ends those that have lapsed and sets check_ms. Returns about how much work that was. */
size_t lease_check(struct fsm *fsm, struct consumer *consumer);

/* Who holds that delivery, if the session may settle it: as its own if `id` is 0, or else by
 * receipt and with the right to receive from its queue. */
struct consumer *lease_find(const struct fsm *fsm, const struct session *session, uint64_t tag,
                            uint64_t id);
/* The copy of a delivery that lease_find has found. */
const struct copy *lease_copy(const struct consumer *consumer, uint64_t tag);
/* The refusal for one that it has not. */
enum refusal lease_refuse(struct fsm *fsm, struct session *session, const struct settle *settle,
                          struct problem *problem);
/* Calls consumer_changed itself. */
void lease_settle(struct fsm *fsm, struct consumer *consumer, const struct settle *settle);

/* Requests. */
enum refusal lease_apply_settle(struct fsm *fsm, struct session *session, struct slice operation,
                                struct problem *problem);
void lease_apply_abort(struct fsm *fsm, const struct session *session, struct slice operation);

#endif
