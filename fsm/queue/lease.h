/* Deliveries, from the moment that a copy is handed over until it is settled or lost. The functions
 * that name a consumer leave consumer_changed to their caller. */
#ifndef FSM_QUEUE_LEASE_H
#define FSM_QUEUE_LEASE_H

#include "fsm/queue/dead_letter.h"
#include "wire/request.h"

/* Delivers a removed copy (fsm/queue/transition.h) to the consumer. */
void lease_begin(struct fsm *fsm, struct consumer *consumer, struct copy *copy);
/* Records a lease on a copy that is in the held index already. */
void lease_add(struct fsm *fsm, struct consumer *consumer, const struct lease *lease);
/* The consumer's lease of that tag, to be changed. It is added if it is missing. */
struct lease *lease_edit(struct consumer *consumer, uint64_t tag);
/* Brings the consumer's next check forward to the end of a lease that is new or has changed. */
void lease_watch(const struct fsm *fsm, struct consumer *consumer, const struct lease *lease);
/* Sends the delivery of a held copy, if the consumer's client is connected to this node. */
void lease_emit(struct fsm *fsm, const struct consumer *consumer, const struct copy *copy);
/* Hands a delivery to another consumer of its queue, with a fresh lease. */
void lease_move(struct fsm *fsm, struct consumer *from, struct consumer *to, uint64_t tag);
/* Sends a delivery that is held to its client once more. */
void lease_resend(struct fsm *fsm, uint64_t tag);

/* The name of the consumer that holds a COPY_HELD, and when its lease ends; NEVER if it is kept. */
struct slice lease_holder(const struct fsm *fsm, const struct copy *copy, uint64_t *until_ms);

/* Ends a delivery as done, and removes its copy. */
void lease_acknowledge(struct fsm *fsm, struct slice user, struct consumer *consumer, uint64_t tag);
/* Ends a delivery as a failure, and returns how many copies came of it. */
size_t lease_fail(struct fsm *fsm, struct consumer *consumer, uint64_t tag,
                  const struct delivery_failure *failure);
/* Returns the copy uncounted. `seen` says that the application may have seen it. After a
 * SETTLE_FAIL the delivery ends as that failure instead. */
void lease_release(struct fsm *fsm, struct consumer *consumer, uint64_t tag, bool seen);
/* Undoes a delivery that was never sent, and gives the caller its copy to insert again. Returns the
 * consumer, or NULL if the delivery has ended. */
struct consumer *lease_withdraw(struct fsm *fsm, uint64_t tag, struct copy *copy);
/* The commit of these parts has been refused through no fault of the messages that it settles.
 * They stay held, and the failure that ends their delivery will not be counted. */
void lease_excuse_parts(struct fsm *fsm, const struct session *session, const struct slice *parts,
                        size_t count);
/* Whether the consumer's leases last for as long as its session is connected. */
static inline bool lease_is_kept(const struct consumer *consumer)
{
    const struct session *session = consumer->session;
    return session != NULL && (consumer->keeps_leases || (consumer->proxy && session->gateway));
}

/* When the consumer will have held its oldest delivery for longer than max-hold, or NEVER. */
uint64_t lease_max_hold_ms(const struct fsm *fsm, const struct consumer *consumer);

/* How much work a timer spends on a consumer's failed deliveries before other work has its turn. */
enum { LEASE_SLICE_WORK = 16384 };

static inline size_t lease_slice_work(const struct fsm *fsm)
{
    return fsm->version == VERSION_1_0 ? SIZE_MAX : LEASE_SLICE_WORK;
}

/* Ends the leases that had lapsed by then and sets check_ms. Returns the work that it took. */
size_t lease_check(struct fsm *fsm, struct consumer *consumer, uint64_t as_of_ms);
/* Restarts the session's leases from `first_tag` on, as if they had begun at that time. */
void lease_renew_session(struct session *session, uint64_t first_tag, uint64_t renewed_ms);

/* Who holds that delivery, if the session may settle it: as its own if `id` is 0, or else by
 * receipt and with the right to receive from its queue. */
struct consumer *lease_find(const struct fsm *fsm, const struct session *session, uint64_t tag,
                            uint64_t id);
/* As lease_find, for a part of a commit, which it decodes. NULL also if the part is no settlement.
 */
struct consumer *lease_find_part(const struct fsm *fsm, const struct session *session,
                                 struct slice part, struct settle *settle);
/* The refusal of a settlement for which lease_find has found no holder. */
enum refusal lease_refuse(struct fsm *fsm, struct session *session, const struct settle *settle,
                          struct problem *problem);
/* Carries out a user's settlement. Unlike the functions above, it calls consumer_changed itself. */
void lease_settle(struct fsm *fsm, struct slice user, struct consumer *consumer,
                  const struct settle *settle);

/* Requests. */
enum refusal lease_apply_settle(struct fsm *fsm, struct session *session, struct slice operation,
                                struct problem *problem);
/* COMMAND_RENEW: restarts the leases of deliveries that the leader was late to send. */
void lease_apply_renew(struct fsm *fsm, struct slice operation);
void lease_apply_abort(struct fsm *fsm, const struct session *session, struct slice operation);

#endif
