/* Takes a verb from its call to its answer. A change is logged as its call and what its plan found,
 * and apply decides from those alone. */
#include "fsm/admin/handlers.h"

#include "fsm/queue/queue.h"
#include "wire/base/text.h"
#include "wire/name.h"

enum { EVENT_VALUE_MAX = 256, EVENT_BYTES_MAX = 512 };

static bool check_need(struct task *task, enum need need)
{
    if (need == NEEDS_CLUSTER_ADMIN)
        return task_may(task, RIGHT_ADMIN, EVERY_NAME);
    return need == CHECKS_ITSELF ||
           task_may_queue(task, (enum right)need, task_text(task, "queue"));
}

/* Before a query or a plan, and again in apply. */
static bool check_available(struct task *task, const struct verb *verb)
{
    if (!check_need(task, verb->needs))
        return false;
    if (!verb->while_restoring &&
        !task_passed(task, fsm_check_not_restoring(task->fsm, &task->problem)))
        return false;
    return task_resume(task);
}

/* What only the leader refuses, since nodes of 1.0.0 would apply it. A pattern that 1.0.0 took as a
 * plain name can still be unset, and a queue of such a name can still have a policy. */
static bool check_at_leader(struct task *task, const struct verb *verb)
{
    struct field field;
    for (struct reader in = reader_of(task->arguments); field_next(&in, &field);) {
        enum policy_key key;
        bool is_pattern = slice_is(field.name, "pattern") || slice_is(field.name, "topic");
        if (is_pattern && !verb->removes && queue_find(task->fsm, field.bytes) == NULL &&
            !task_valid(task, name_check_foreign_syntax(field.bytes, &task->problem)))
            return false;
        if (verb->takes_policy_keys && policy_key_parse(VERSION_NEWEST, field.name, &key, NULL) &&
            key >= policy_key_count(task->fsm->version))
            return task_passed(task, fsm_refuse_newer(policy_key_name(key), &task->problem));
    }
    return true;
}

/* NULL after a refusal. */
static const struct verb *admit(struct task *task, const struct call *call, bool numbered)
{
    task->arguments = call->arguments;
    const struct verb *verb = verb_find(task, call->verb);
    if (verb == NULL)
        return NULL;
    if (numbered != (verb->change != NULL))
        task_refuse(task, REFUSAL_INVALID, "%s must be sent as %s", verb->name,
                    numbered ? "a query" : "a numbered request");
    else if (task->planner == NULL && !verb->local)
        task_refuse(task, REFUSAL_INVALID,
                    "a local connection takes only status and queue.list; ask the leader for %s",
                    verb->name);
    else if (verb_check(task, verb) && check_at_leader(task, verb))
        return verb;
    return NULL;
}

static enum plan answer_query(struct task *task, const struct call *call, struct buffer *answer)
{
    const struct verb *verb = admit(task, call, false);
    if (verb == NULL || !check_available(task, verb) || !verb->read(task)) {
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
        .planner = planner,
        .caller = caller,
        .now_ms = greater(planner->host.time_ms(planner->context), planner->fsm->now_ms)};
}

enum plan planner_query(struct planner *planner, const struct caller *caller,
                        const struct call *call, struct buffer *answer)
{
    if (slice_is(call->verb, "consumer.poll"))
        return planner_poll(planner, caller, call, answer);
    struct task task = leader_task(planner, caller);
    return answer_query(&task, call, answer);
}

void fsm_local_query(const struct fsm *fsm, uint64_t now_ms, const struct caller *caller,
                     const struct call *call, struct buffer *answer)
{
    struct task task = {.fsm = fsm, .caller = caller, .now_ms = greater(now_ms, fsm->now_ms)};
    answer_query(&task, call, answer);
}

static enum plan log_change(struct task *task, const struct request *request,
                            const struct call *call)
{
    struct buffer payload = {0};
    put_bytes(&payload, buffer_slice(&task->plan));
    put_bytes(&payload, call->verb);
    struct field field;
    for (struct reader in = reader_of(call->arguments); field_next(&in, &field);)
        if (field.type == FIELD_STRING)
            field_put(&payload, &field);
    enum plan plan = planner_log_admin(task->planner, task->caller, request, buffer_slice(&payload),
                                       (const struct stored *)(void *)task->messages.data,
                                       task->messages.size / sizeof(struct stored));
    buffer_release(&payload);
    return plan;
}

/* A plan reads the applied state, which must show what the same session asked for before. */
static bool follows_unapplied(const struct task *task, const struct request *request)
{
    uint64_t next = fsm_next_number(task->fsm, task->caller->session);
    return next != 0 && next < request->number &&
           task->planner->host.in_flight(task->planner->context) > 0;
}

enum plan verbs_plan(struct planner *planner, const struct caller *caller,
                     const struct request *request, const struct call *call)
{
    struct task task = leader_task(planner, caller);
    const struct verb *verb = admit(&task, call, true);
    if (verb && verb->read) {
        task.waiting = follows_unapplied(&task, request);
        if (!task.waiting && check_available(&task, verb))
            verb->read(&task);
    }
    enum plan plan = PLAN_WAIT;
    if (verb == NULL || task.refusal != REFUSAL_NONE)
        plan = planner_refuse(planner, caller, request, task.refusal, &task.problem);
    else if (!task.waiting)
        plan = log_change(&task, request, call);
    task_release(&task);
    return plan;
}

static void report_event(const struct change *change, const struct call *call)
{
    struct buffer text = {0};
    struct field field;
    struct reader in = reader_of(call->arguments);
    while (text.size < EVENT_BYTES_MAX && field_next(&in, &field)) {
        struct slice value = text_cut(field.bytes, EVENT_VALUE_MAX);
        put_u8(&text, ' ');
        put_raw(&text, field.name.data, field.name.size);
        put_u8(&text, '=');
        put_raw(&text, value.data, value.size);
    }
    fsm_event(change->fsm, change->session, false, "%.*s%.*s%s", SLICE_ARGS(call->verb),
              SLICE_ARGS(buffer_slice(&text)), in.left > 0 ? " ..." : "");
    buffer_release(&text);
}

/* Once for a verb of many steps, and not for what changes nothing that others see. */
static bool is_noteworthy(const struct task *task)
{
    return task->arguments.size > 0 && !task->resumed && !task_flag(task, "dry_run") &&
           !task_flag(task, "temporary");
}

enum refusal verbs_apply(struct fsm *fsm, struct session *session, const struct admin *admin,
                         struct buffer *report, struct problem *problem)
{
    struct reader in = reader_of(admin->payload);
    struct change change = {fsm, session, get_bytes(&in), admin};
    struct call call;
    call_decode(get_rest(&in), &call);
    struct caller caller = session_caller(session);
    struct task task = {
        .fsm = fsm, .caller = &caller, .now_ms = fsm->now_ms, .arguments = call.arguments};
    const struct verb *verb = verb_find(&task, call.verb);
    if (verb && verb->change && verb_check(&task, verb) && check_available(&task, verb) &&
        verb->change(&task, &change)) {
        task_put_report(&task, report);
        if (is_noteworthy(&task))
            report_event(&change, &call);
    }
    *problem = task.problem;
    task_release(&task);
    return task.refusal;
}
