/* A step of a verb: its arguments, and the report or refusal that it comes to. */
#ifndef FSM_ADMIN_TASK_H
#define FSM_ADMIN_TASK_H

#include "fsm/auth/rights.h"
#include "fsm/log_host.h"
#include "wire/field.h"
#include "wire/request.h"

/* A step stops adding rows once it has this many bytes of them. */
enum { STEP_BYTES = 512 << 10 };

enum { CURSOR_NUMBERS = 4 };

/* Where a verb continues. Each verb gives the parts its own meaning, and all are zero at its first
 * step. */
struct cursor {
    uint64_t numbers[CURSOR_NUMBERS];
    struct slice text;
};

struct task {
    const struct fsm *fsm;
    const struct log_host *log; /* NULL in apply, and for a local query. */
    const struct caller *caller;
    uint64_t now_ms;
    struct slice arguments;
    bool resumed;
    struct cursor cursor;

    struct buffer rows, next_cursor;
    struct buffer row; /* The fields of the row being made. */
    struct buffer plan,
        messages; /* What the leader is to log for a change: bytes for apply, and struct stored. */
    struct buffer made; /* The bytes of a message that the plan has made itself. */
    bool waiting; /* The step waits for room in the log or for a record, and must be run again. */
    enum refusal refusal;
    struct problem problem;
};

/* A message that a plan wants stored, as in struct send. The topic may be empty. */
struct stored {
    struct slice topic, encoded;
};

/* What the leader logged for a verb. */
struct admin {
    struct slice payload;
    const struct slice *records; /* Its messages, for record_message. */
    size_t count;
    uint64_t first_ref; /* The reference of records[0]; the others follow on. */
};

/* What a verb gets in apply, beside its task. */
struct change {
    struct fsm *fsm;
    struct session *session;
    struct slice plan;
    const struct admin *admin;
};

/* All return false after a refusal. */
typedef bool verb_reader(struct task *task);
typedef bool verb_changer(struct task *task, const struct change *change);

void task_release(struct task *task);

/* Always returns false. */
__attribute__((format(printf, 3, 4))) bool task_refuse(struct task *task, enum refusal refusal,
                                                       const char *format, ...);
/* For checks that wrote to task->problem. Each returns whether the check passed. */
bool task_passed(struct task *task, enum refusal refusal);
bool task_valid(struct task *task, bool valid);

/* As rights_check and rights_check_queue, for the caller. */
bool task_may(struct task *task, enum right right, struct slice pattern);
bool task_may_queue(struct task *task, enum right right, struct slice name);
/* As task_may_queue, but sets no refusal: for queues that a report merely leaves out. */
bool task_can_access(const struct task *task, enum right right, struct slice name);

bool task_has(const struct task *task, const char *name);
/* Empty if it is absent. */
struct slice task_text(const struct task *task, const char *name);
/* False if it is absent. */
bool task_flag(const struct task *task, const char *name);
uint64_t task_count(const struct task *task, const char *name, uint64_t otherwise);
/* The queue that the argument `queue` names; NULL after a refusal. */
const struct queue *task_queue(struct task *task);
struct queue *change_queue(struct task *task, const struct change *change);
/* The argument `selector`, to be freed; NULL if it is absent. */
bool task_selector(struct task *task, struct selector **selector);

/* Adds task->row to the rows, and empties it. */
void task_end_row(struct task *task);
void task_put_count(struct task *task, const char *name, uint64_t count);

static inline bool task_is_full(const struct task *task)
{
    return task->rows.size >= STEP_BYTES;
}

/* Reads the argument `cursor`, if there is one. */
bool task_resume(struct task *task);
/* Sets the cursor, which tells the caller that the verb has more steps. */
void task_continue(struct task *task, const struct cursor *cursor);
void task_put_report(const struct task *task, struct buffer *out);

#endif
