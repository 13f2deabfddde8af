/* A bounded step of a scan through a queue, by the arguments queue, selector, id and reason.
 * Between steps nothing is kept but the cursor. Copies that arrive after the first step are left
 * out. */
#ifndef FSM_ADMIN_SCAN_H
#define FSM_ADMIN_SCAN_H

#include "fsm/admin/attempts.h"
#include "fsm/admin/task.h"
#include "fsm/admin/walk.h"

enum { SCAN_QUEUE_ID, SCAN_LAST_ARRIVAL, SCAN_POSITION, SCAN_FOUND };

struct scan {
    /* Set before scan_open. */
    enum walk_order order;
    bool wants_messages; /* Otherwise they are read only for a selector. */
    bool finds_damaged;  /* Otherwise a copy is skipped if its message is read and is damaged. */
    bool wants_attempts; /* Otherwise those in the log are read only for a reason. */
    bool dead_only;      /* Dead letters, and what is parked. */

    /* The match that scan_next found, and how many there have been in all steps. */
    struct copy copy;
    struct send send;
    bool damaged;
    uint64_t found;

    struct task *task;
    const struct queue *queue;
    struct walk walk;
    struct selector *selector;
    bool by_reason;
    struct slice reason;
    uint64_t effort;
    struct whole_history history;
};

/* False after a refusal; otherwise end with scan_close. */
bool scan_open(struct scan *scan, struct task *task);
/* False at the end of the queue or of this step. */
bool scan_next(struct scan *scan);
/* Unless `satisfied`, gives the task its cursor or has it wait. */
void scan_close(struct scan *scan, bool satisfied);

/* Why its last attempt failed: the reason given, or else the outcome. Empty if there was none. */
struct slice copy_last_reason(const struct copy *copy);

#endif
