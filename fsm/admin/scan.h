/* A bounded step of a scan through a queue, by the arguments queue, selector, id, reason and count.
 * Between steps nothing is kept but the cursor. Copies that arrive after the first step are left
 * out. */
#ifndef FSM_ADMIN_SCAN_H
#define FSM_ADMIN_SCAN_H

#include "fsm/admin/attempts.h"
#include "fsm/admin/task.h"
#include "fsm/admin/walk.h"

enum { SCAN_QUEUE_ID, SCAN_LAST_ARRIVAL, SCAN_POSITION, SCAN_FOUND };

/* What the arguments selector and reason ask of a message. */
struct scan_filter {
    struct selector *selector; /* NULL for all. */
    bool by_reason, reads_attempts;
    struct slice reason;
};

/* Refuses an empty filter, since an unset variable in a script must not take the whole queue. */
bool scan_filter_check(struct task *task, const char *action);
/* False after a refusal; otherwise end by freeing the selector. */
bool scan_filter_open(struct scan_filter *filter, struct task *task);
/* Whether the last reason in `attempts`, or its kind, is the one that the filter asks for. */
bool scan_filter_takes_reason(const struct scan_filter *filter, struct slice attempts);

struct scan {
    /* Set before scan_open. */
    enum walk_order order;
    bool wants_messages; /* Otherwise they are read only for a selector. */
    bool finds_damaged;  /* Otherwise a copy is skipped if its message is read and is damaged. */
    bool wants_attempts; /* Otherwise those in the log are read only for a filter. */
    bool dead_only;      /* Dead letters, and what is parked. */
    bool takes_copies;   /* So a held copy, which cannot be taken, does not add to `found`. */

    /* The match that scan_next found, and how many there have been in all steps. */
    struct copy copy;
    struct send send;
    bool damaged;
    bool reading; /* scan_next has stopped for a record that is being read. */
    uint64_t found;
    uint64_t most; /* The scan ends when it has found so many. Lower it after scan_open. */

    struct task *task;
    const struct queue *queue;
    struct walk walk;
    struct scan_filter filter;
    uint64_t effort;
    struct whole_history history;
};

/* False after a refusal; otherwise end with scan_close. */
bool scan_open(struct scan *scan, struct task *task);
/* False at the end of the queue or of this step. */
bool scan_next(struct scan *scan);
/* Unless `satisfied` or at its end, gives the task its cursor or has it wait. */
void scan_close(struct scan *scan, bool satisfied);

#endif
