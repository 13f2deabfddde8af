/* The verb client.claim, which keeps client ids unique in the cluster. */
#include "fsm/admin/handlers.h"

#include "fsm/session.h"
#include "wire/base/text.h"

/* A gateway that lives is back by then, so a client that is away for longer has lost its node. */
enum { CLAIM_GRACE_MS = 10000 };

static bool may_displace(const struct task *task, const struct client_claim *claim)
{
    const struct session *holder = claim->session;
    if (slice_equal(claim->instance, task_text(task, "instance")) &&
        slice_equal(holder->user, task->caller->user))
        return true;
    return holder->connection == 0 &&
           session_absent_since_ms(task->fsm, holder) + CLAIM_GRACE_MS <= task->now_ms;
}

static bool has_valid_size(struct slice text)
{
    return text.size > 0 && text.size <= LIMIT_NAME;
}

bool change_client_claim(struct task *task, const struct change *change)
{
    struct slice client_id = task_text(task, "client_id"), instance = task_text(task, "instance");
    if (!has_valid_size(client_id) || !has_valid_size(instance))
        return task_refuse(task, REFUSAL_INVALID,
                           "a client id and its instance take 1 to %d bytes each", LIMIT_NAME);
    const struct client_claim *claim = sorted_array_find(&change->fsm->claims, client_id);
    if (change->session->claim != NULL)
        return claim == change->session->claim ||
               task_refuse(task, REFUSAL_CONFLICT,
                           "this client has a client id already; open another client");
    if (claim != NULL && !may_displace(task, claim))
        return task_refuse(
            task, REFUSAL_CONFLICT,
            "the client id '%.*s' is in use; close its connection, or choose another",
            SLICE_ARGS(client_id));
    if (claim != NULL)
        session_end(change->fsm, claim->session, ENDED_BY_CLUSTER);
    session_claim(change->fsm, change->session, client_id, instance);
    return true;
}
