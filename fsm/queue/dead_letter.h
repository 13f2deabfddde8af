/* What becomes of a copy whose delivery fails, or that expires. */
#ifndef FSM_QUEUE_DEAD_LETTER_H
#define FSM_QUEUE_DEAD_LETTER_H

#include "fsm/view.h"

struct delivery_failure {
    enum outcome outcome;
    struct slice reason;
    bool shared;       /* Other deliveries end with it, so it may be innocent. */
    bool excused;      /* The cluster caused it, so it costs the message no attempt. */
    uint64_t delay_ms; /* NEVER for the policy's. */
};

/* Adds the attempt to a removed copy's history, or with `replaces` puts it in place of the last, if
 * that is still in memory. */
void attempt_record(struct fsm *fsm, struct copy *copy, struct slice consumer,
                    const struct delivery_failure *failure, bool replaces);

/* These take a removed copy (fsm/queue/transition.h) with its history, and return how many copies
 * came of it. */

/* Records the attempt, and has the copy retried or dead-lettered. */
size_t attempt_failed(struct fsm *fsm, struct queue *queue, struct copy copy, struct slice consumer,
                      const struct delivery_failure *failure);
/* For an attempt that is recorded already: has the copy retried, or dead-lettered at its limit. */
size_t attempt_conclude(struct fsm *fsm, struct queue *queue, struct copy copy,
                        const struct delivery_failure *failure);
/* Moves the copy to the policy's target, discards it, or parks it. */
size_t dead_letter(struct fsm *fsm, struct queue *queue, struct copy copy, enum dead_cause cause);

/* Whether the queue is temporary and the target is named after it. Such a target would outlast the
 * queue, and nobody would look there. */
bool dead_letter_is_discarded_with_queue(const struct fsm *fsm, const struct queue *queue,
                                         struct target target);

/* COMMAND_STORE_ATTEMPTS. It has no effect if the copy has failed again or left meanwhile. */
void attempts_apply_store(struct fsm *fsm, struct slice operation);

#endif
