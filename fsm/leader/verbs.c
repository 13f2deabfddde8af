#include "fsm/leader/verbs.h"

#include "fsm/admin/arguments.h"
#include "fsm/admin/handlers.h"
#include "fsm/leader/admission.h"
#include "fsm/leader/backup_export.h"
#include "fsm/leader/growth.h"
#include "fsm/leader/selector_scan.h"
#include "wire/base/suggest.h"
#include "wire/base/text.h"
#include "wire/name.h"

enum { QUOTED_MAX = 64 };

/* What only the leader refuses, since nodes of 1.0.0 would apply it. A pattern that 1.0.0 took as a
 * plain name can still be unset, and a queue of such a name can still have a policy. */
static bool check_at_leader(struct task *task, const struct verb *verb)
{
    if (verb->flags & VERB_FROM_1_1 && task->fsm->version == VERSION_1_0)
        return task_passed(task, fsm_refuse_newer(verb->name, &task->problem));
    for (const struct verb_argument *argument = verb->arguments; argument->name; argument++) {
        if (argument->presence == OPTIONAL_FROM_1_1 && task->fsm->version == VERSION_1_0 &&
            task_has(task, argument->name)) {
            struct problem feature;
            problem_set(&feature, "%s with %s", verb->name, argument->name);
            return task_passed(task, fsm_refuse_newer(feature.text, &task->problem));
        }
    }
    struct field field;
    for (struct reader in = reader_of(task->arguments); field_next(&in, &field);) {
        enum policy_key key;
        bool is_key = verb->flags & VERB_TAKES_POLICY_KEYS &&
                      policy_key_parse(VERSION_NEWEST, field.name, &key, NULL);
        bool is_name = slice_is(field.name, "pattern") || slice_is(field.name, "topic") ||
                       (is_key && policy_key_is_target(key));
        if (is_name && !(verb->flags & VERB_REMOVES) &&
            queue_find(task->fsm, field.bytes) == NULL &&
            !task_valid(task, name_check_foreign_syntax(field.bytes, &task->problem)))
            return false;
        if (is_key && key >= policy_key_count(task->fsm->version))
            return task_passed(task, fsm_refuse_newer(policy_key_name(key), &task->problem));
    }
    return true;
}

static void refuse_unknown(struct task *task, struct slice name)
{
    struct suggestion nearest = {.typed = name};
    for (size_t i = 0; i < VERB_COUNT; i++)
        suggestion_consider(&nearest, verbs[i].name);
    task_refuse(task, REFUSAL_INVALID, "'%.*s' is no verb; did you mean %s?",
                SLICE_ARGS(text_cut(name, QUOTED_MAX)), nearest.best);
}

/* Finds the verb of a call and checks its arguments. NULL after a refusal. */
static const struct verb *admit(struct task *task, const struct call *call, bool numbered)
{
    task->arguments = call->arguments;
    const struct verb *verb = verb_named(call->verb);
    if (verb == NULL)
        refuse_unknown(task, call->verb);
    else if (numbered != (verb->kind == VERB_IS_NUMBERED))
        task_refuse(task, REFUSAL_INVALID, "%s must be sent as %s", verb->name,
                    numbered ? "a query" : "a numbered request");
    else if (arguments_check(task, verb) && check_at_leader(task, verb))
        return verb;
    return NULL;
}

enum refusal fsm_check_call(const struct fsm *fsm, const struct caller *caller,
                            const struct call *call, struct problem *problem)
{
    struct task task = {.fsm = fsm, .caller = caller};
    const struct verb *verb = admit(&task, call, false);
    if (verb != NULL)
        arguments_permit(&task, verb);
    *problem = task.problem;
    return task.refusal;
}

/* `planner` is NULL for a local query. */
static bool run_query(struct planner *planner, struct task *task, const struct verb *verb)
{
    if (planner == NULL && !(verb->flags & VERB_LOCAL))
        return task_refuse(
            task, REFUSAL_INVALID,
            "a local connection takes only status and queue.list; ask the leader for %s",
            verb->name);
    if (!arguments_permit(task, verb) || !task_resume(task))
        return false;
    if (planner != NULL && verb_id(verb) == VERB_BACKUP)
        return backups_step(planner->backups, task);
    if (planner != NULL && verb_id(verb) == VERB_CONSUMER_POLL)
        return selector_scans_poll(planner, task);
    verb_reader *read = verb_handlers[verb_id(verb)].read;
    return read ? read(task)
                : task_refuse(task, REFUSAL_INVALID, "%s is the server's to answer", verb->name);
}

static enum plan answer_query(struct planner *planner, struct task *task, const struct call *call,
                              struct buffer *answer)
{
    const struct verb *verb = admit(task, call, false);
    if (verb == NULL || !run_query(planner, task, verb)) {
        put_u8(answer, (uint8_t)task->refusal);
        put_raw(answer, task->problem.text, strlen(task->problem.text));
    } else if (!task->waiting) {
        put_u8(answer, REFUSAL_NONE);
        task_put_report(task, answer);
    }
    task_release(task);
    return task->waiting ? PLAN_WAIT : PLAN_DONE;
}

static struct task leader_task(struct planner *planner, const struct caller *caller)
{
    return (struct task){
        .fsm = planner->fsm,
        .log = &planner->log,
        .caller = caller,
        .now_ms = greater(planner->log.time_ms(planner->log.context), planner->fsm->now_ms)};
}

enum plan planner_query(struct planner *planner, const struct caller *caller,
                        const struct call *call, struct buffer *answer)
{

    struct task task = leader_task(planner, caller);
    return answer_query(planner, &task, call, answer);
}

void fsm_local_query(const struct fsm *fsm, uint64_t now_ms, const struct caller *caller,
                     const struct call *call, struct buffer *answer)
{
    struct task task = {.fsm = fsm, .caller = caller, .now_ms = greater(now_ms, fsm->now_ms)};
    answer_query(NULL, &task, call, answer);
}

static enum plan log_change(struct planner *planner, struct task *task,
                            const struct request *request, const struct call *call)
{
    struct buffer payload = {0};
    put_bytes(&payload, buffer_slice(&task->plan));
    put_bytes(&payload, call->verb);
    struct field field;
    for (struct reader in = reader_of(call->arguments); field_next(&in, &field);)
        if (field.type == FIELD_STRING)
            field_put(&payload, &field);
    enum plan plan = planner_log_admin(planner, task->caller, request, buffer_slice(&payload),
                                       (const struct stored *)(void *)task->messages.data,
                                       task->messages.size / sizeof(struct stored));
    buffer_release(&payload);
    return plan;
}

/* A plan reads the applied state, which must show what the same session asked for before. */
static bool follows_unapplied(const struct task *task, const struct request *request)
{
    uint64_t next = fsm_next_number(task->fsm, task->caller->session);
    return next != 0 && next < request->number && task->log->in_flight(task->log->context) > 0;
}

enum plan verbs_plan(struct planner *planner, const struct caller *caller,
                     const struct request *request, const struct call *call)
{
    struct task task = leader_task(planner, caller);
    const struct verb *verb = admit(&task, call, true);
    verb_reader *read = verb ? verb_handlers[verb_id(verb)].read : NULL;
    if (read) {
        task.waiting = follows_unapplied(&task, request) || planner_is_editing(planner);
        if (!task.waiting && arguments_permit(&task, verb) && task_resume(&task))
            read(&task);
    }
    uint64_t work = 0;
    if (verb != NULL && (verb_id(verb) == VERB_QUEUE_CREATE || verb_id(verb) == VERB_SUBSCRIBE))
        task_passed(&task,
                    growth_check(planner, task_text(&task, "queue"), task_text(&task, "topic"),
                                 task_text(&task, "selector"), &work, &task.problem));
    task.waiting |= work > 0 && !admission_is_open(planner);
    enum plan plan = PLAN_WAIT;
    if (verb == NULL || task.refusal != REFUSAL_NONE)
        plan = planner_refuse(planner, caller, request, task.refusal, &task.problem);
    else if (!task.waiting)
        plan = log_change(planner, &task, request, call);
    if (work > 0 && plan == PLAN_DONE)
        admission_charge(planner, work);
    task_release(&task);
    return plan;
}
