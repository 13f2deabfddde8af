/* Prepared transactions, which XA calls branches. Preparing checks all that a commit checks, so
 * that the commit cannot fail. Until then the branch keeps the copies that it will send, and their
 * queues keep room for them. Stand-in consumers hold what it will ack, without a lease. A branch
 * belongs to no session, and ends only by a verb. */
#ifndef FSM_QUEUE_BRANCH_H
#define FSM_QUEUE_BRANCH_H

#include "fsm/command.h"
#include "fsm/queue/duplicates.h"

/* ---- Preparing ---- */

/* Finds out whether a prepare with these parts repeats a branch that is prepared or has lately been
 * committed. Refuses an xid that another transaction has. */
enum refusal branch_check(const struct fsm *fsm, const struct session *session,
                          const struct commit_summary *summary, const struct slice *parts,
                          size_t count, bool *repeated, struct problem *problem);
enum refusal branch_check_limits(const struct fsm *fsm, uint64_t weight, struct problem *problem);
struct branch *branch_prepare(struct fsm *fsm, const struct session *session, struct slice xid,
                              uint64_t fingerprint, uint64_t weight);
/* Notes a send that is no duplicate. Each of its copies follows. */
void branch_add_send(struct branch *branch, const struct duplicate_verdict *verdict, bool publishes,
                     uint64_t message_id);
/* Whether the copy is as a send makes it. */
static inline bool copy_is_fresh(const struct copy *copy)
{
    return copy->history == NULL && copy->attempts_ref == 0 &&
           (copy->state == COPY_READY || copy->state == COPY_DELAYED);
}

/* The copy is fresh. The queue need not exist. */
void branch_add_copy(struct fsm *fsm, struct branch *branch, uint64_t queue_id,
                     const struct copy *copy);
/* Takes a delivery from its consumer. */
void branch_hold(struct fsm *fsm, struct branch *branch, struct consumer *consumer, uint64_t tag);

/* A branch that will send to the queue or ack in it, or NULL. */
const struct branch *branch_using(const struct fsm *fsm, const struct queue *queue);

/* ---- Ending. Each frees the branch. ---- */

void branch_commit(struct fsm *fsm, struct branch *branch, struct slice user);
/* Its deliveries have failed. Those whose consumer `keeper` still has go back to it, as after
 * SETTLE_FAIL; `keeper` may be NULL. */
void branch_roll_back(struct fsm *fsm, struct branch *branch, struct slice reason,
                      const struct session *keeper);
/* For when all queues have been deleted. */
void branches_drop(struct fsm *fsm);
bool branch_was_committed(const struct fsm *fsm, struct slice xid);

/* ---- Snapshots and backups ---- */

/* Reads what branch_put wrote. False if that is malformed, or the xid is in use. */
bool branch_load(struct fsm *fsm, struct reader *in);
/* Makes a consumer without a session the branch's stand-in for `origin`. */
void branch_adopt(struct branch *branch, struct consumer *stand_in, uint64_t origin);
/* Holds a waiting copy of this message, if the queue has one. */
void branch_hold_restored(struct fsm *fsm, struct branch *branch, struct queue *queue,
                          uint64_t message_id);

#endif
