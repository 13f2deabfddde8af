/* The verbs that list and end prepared transactions. A user sees its own, and an administrator of
 * the cluster sees all. */
#include "fsm/admin/handlers.h"

#include "fsm/queue/branch.h"
#include "wire/base/text.h"

enum { BRANCHES_PER_STEP = 1000 };

static bool may_see(const struct task *task, const struct branch *branch)
{
    return slice_equal(branch->user, task->caller->user) ||
           rights_check(task->fsm, task->caller, RIGHT_ADMIN, EVERY_NAME, NULL) == REFUSAL_NONE;
}

bool read_xa_list(struct task *task)
{
    const struct sorted_array *branches = &task->fsm->branches;
    struct slice only = task_text(task, "xid");
    size_t first = sorted_array_seek(branches, only.size > 0 ? only : task->cursor.text);
    for (size_t at = first; at < branches->count; at++) {
        const struct branch *branch = branches->items[at];
        if (only.size > 0 && !slice_equal(branch->xid, only))
            break;
        if (at - first == BRANCHES_PER_STEP) {
            task_continue(task, &(struct cursor){.text = branch->xid});
            break;
        }
        if (!may_see(task, branch))
            continue;
        field_put_string(&task->row, "xid", branch->xid);
        if (branch->user.size > 0)
            field_put_string(&task->row, "user", branch->user);
        field_put_string(&task->row, "client", branch->client);
        task_put_count(task, "prepared_ms", branch->prepared_ms);
        task_put_count(task, "sends", branch->sends);
        task_put_count(task, "acks", branch_held_count(branch));
        task_end_row(task);
    }
    return true;
}

bool task_check_no_branch(struct task *task, const struct queue *queue)
{
    const struct branch *branch = branch_using(task->fsm, queue);
    if (branch == NULL)
        return true;
    struct slice which = may_see(task, branch) ? branch->xid : slice_of("of another user");
    return task_refuse(task, REFUSAL_CONFLICT,
                       "'%.*s' is in use by the prepared transaction %.*s; wait for that to end, "
                       "or end it with qctl xa commit or qctl xa rollback",
                       SLICE_ARGS(text_cut(queue->base.name, 200)), SLICE_ARGS(which));
}

/* NULL after a refusal. */
static struct branch *named_branch(struct task *task, const struct change *change)
{
    struct branch *branch = sorted_array_find(&change->fsm->branches, task_text(task, "xid"));
    if (branch == NULL)
        task_refuse(task, REFUSAL_NOT_FOUND,
                    "no transaction is prepared under this xid; qctl xa list shows those that are");
    else if (!may_see(task, branch))
        task_refuse(
            task, REFUSAL_DENIED,
            "another user prepared this transaction; ending it needs the right admin on '>'");
    return task->refusal == REFUSAL_NONE ? branch : NULL;
}

bool change_xa_commit(struct task *task, const struct change *change)
{
    bool repeated = branch_was_committed(change->fsm, task_text(task, "xid"));
    if (!repeated) {
        struct branch *branch = named_branch(task, change);
        if (branch == NULL)
            return false;
        branch_commit(change->fsm, branch, change->session->user);
    }
    field_put_boolean(&task->row, "repeated", repeated);
    task_end_row(task);
    return true;
}

bool change_xa_rollback(struct task *task, const struct change *change)
{
    if (branch_was_committed(change->fsm, task_text(task, "xid")))
        return task_refuse(task, REFUSAL_CONFLICT,
                           "this transaction has been committed, and cannot be rolled back");
    struct branch *branch = named_branch(task, change);
    if (branch != NULL)
        branch_roll_back(change->fsm, branch, task_text(task, "reason"),
                         task_flag(task, "keep") ? change->session : NULL);
    return branch != NULL;
}
