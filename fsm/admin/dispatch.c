#include "fsm/admin/dispatch.h"

#include "fsm/admin/arguments.h"
#include "fsm/admin/handlers.h"
#include "fsm/effects.h"
#include "wire/base/text.h"

enum { EVENT_VALUE_MAX = 256, EVENT_BYTES_MAX = 512 };

const struct verb_handler verb_handlers[VERB_COUNT] = {
    [VERB_QUEUE_LIST] = {read_queue_list, NULL},
    [VERB_QUEUE_SHOW] = {read_queue_show, NULL},
    [VERB_PEEK] = {read_peek, NULL},
    [VERB_FIND] = {read_find, NULL},
    [VERB_WHY] = {read_why, NULL},
    [VERB_REASONS] = {read_reasons, NULL},
    [VERB_SUBSCRIPTIONS] = {read_subscriptions, NULL},
    [VERB_POLICY_LIST] = {read_policy_list, NULL},
    [VERB_POLICY_SHOW] = {read_policy_show, NULL},
    [VERB_USER_LIST] = {read_user_list, NULL},
    [VERB_QUEUE_CREATE] = {NULL, change_queue_create},
    [VERB_QUEUE_PAUSE] = {NULL, change_queue_pause},
    [VERB_QUEUE_RESUME] = {NULL, change_queue_resume},
    [VERB_QUEUE_DELETE] = {NULL, change_queue_delete},
    [VERB_SUBSCRIBE] = {NULL, change_subscribe},
    [VERB_UNSUBSCRIBE] = {NULL, change_unsubscribe},
    [VERB_POLICY_SET] = {NULL, change_policy_set},
    [VERB_POLICY_UNSET] = {NULL, change_policy_unset},
    [VERB_USER_REMOVE] = {NULL, change_user_remove},
    [VERB_USER_GRANT] = {plan_grant, change_user_grant},
    [VERB_USER_REVOKE] = {NULL, change_user_revoke},
    [VERB_QUEUE_PURGE] = {plan_purge, change_purge},
    [VERB_REDRIVE] = {plan_redrive, change_redrive},
    [VERB_MOVE] = {plan_move, change_move},
    [VERB_EDIT] = {plan_edit, change_edit},
    [VERB_REPLAY] = {plan_replay, change_replay},
    [VERB_USER_ADD] = {plan_password, change_user_add},
    [VERB_USER_PASSWD] = {plan_password, change_user_passwd},
    [VERB_CLIENT_CLAIM] = {NULL, change_client_claim},
    [VERB_XA_LIST] = {read_xa_list, NULL},
    [VERB_XA_COMMIT] = {NULL, change_xa_commit},
    [VERB_XA_ROLLBACK] = {NULL, change_xa_rollback},
    [VERB_CLIENTS] = {read_clients, NULL},
    [VERB_CONSUMERS] = {read_consumers, NULL},
    [VERB_KICK] = {NULL, change_kick},
    [VERB_RESTORE] = {plan_restore, change_restore},
};

static struct slice decode(struct slice payload, struct call *call)
{
    struct reader in = reader_of(payload);
    struct slice plan = get_bytes(&in);
    call_decode(get_rest(&in), call);
    return plan;
}

bool admin_is_known(struct slice payload)
{
    struct call call;
    decode(payload, &call);
    return verb_kind_of(call.verb) == VERB_IS_NUMBERED;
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

/* A verb is logged at its first step only, and not at all if it changes nothing that others see. */
static bool is_noteworthy(const struct task *task)
{
    return task->arguments.size > 0 && !task->resumed && !task_flag(task, "dry_run") &&
           !task_flag(task, "temporary");
}

enum refusal admin_apply(struct fsm *fsm, struct session *session, const struct admin *admin,
                         struct buffer *report, struct problem *problem)
{
    struct call call;
    struct change change = {fsm, session, decode(admin->payload, &call), admin};
    struct caller caller = session_caller(session);
    struct task task = {
        .fsm = fsm, .caller = &caller, .now_ms = fsm->now_ms, .arguments = call.arguments};
    const struct verb *verb = verb_named(call.verb);
    if (arguments_check(&task, verb) && arguments_permit(&task, verb) && task_resume(&task) &&
        verb_handlers[verb_id(verb)].change(&task, &change)) {
        task_put_report(&task, report);
        if (is_noteworthy(&task) && !(verb->flags & VERB_ROUTINE && session->gateway))
            report_event(&change, &call);
    }
    *problem = task.problem;
    task_release(&task);
    return task.refusal;
}
