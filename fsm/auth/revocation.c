#include "fsm/auth/revocation.h"

#include "fsm/auth/rights.h"
#include "fsm/queue/ending.h"
#include "fsm/session.h"
#include "wire/base/alloc.h"

static bool may_receive(const struct fsm *fsm, const struct caller *caller, struct slice pattern)
{
    return rights_check(fsm, caller, RIGHT_RECEIVE, pattern, NULL) == REFUSAL_NONE;
}

/* The user's session with the next id above `id`, or NULL. */
static struct session *next_session(struct fsm *fsm, const struct user *user, uint64_t *id)
{
    for (struct session *session;
         (session = btree_target(btree_seek(&fsm->sessions, key_of(*id + 1)))) != NULL;) {
        *id = session->id;
        if (slice_equal(session->user, user->name))
            return session;
    }
    return NULL;
}

static bool may_keep(const struct fsm *fsm, const struct caller *caller, const struct queue *queue)
{
    LIST_EACH(link, &queue->derived.subscriptions)
    {
        struct slice topic = CONTAINER_OF(link, struct subscription, queue_link)->topic;
        if (!may_receive(fsm, caller, topic))
            return false;
    }
    return rights_check_temporary(fsm, caller, queue->base.name, NULL) == REFUSAL_NONE;
}

static void review_session(struct fsm *fsm, struct session *session)
{
    struct caller caller = session_caller(session);
    session->local.may_send.size = 0;
    for (struct consumer *consumer = session_consumer_after(session, NULL); consumer != NULL;
         consumer = session_consumer_after(session, consumer)) {
        const struct queue *queue = consumer->queue;
        if (queue == NULL)
            continue;
        if (queue->session == session ? !may_keep(fsm, &caller, queue)
                                      : !may_receive(fsm, &caller, queue->base.name))
            consumer = consumer_deny(fsm, consumer);
    }
    LIST_EACH(link, &session->derived.queues)
    {
        struct queue *queue = CONTAINER_OF(link, struct queue, derived.session_link);
        if (!may_keep(fsm, &caller, queue))
            queue_delete(fsm, queue);
    }
}

void rights_revoked(struct fsm *fsm, const struct user *user)
{
    uint64_t id = 0;
    for (struct session *session; (session = next_session(fsm, user, &id)) != NULL;)
        review_session(fsm, session);
}

void rights_end_logins(struct fsm *fsm, const struct user *user, const struct session *spared)
{
    fsm->local.passwords_ended++;
    uint64_t id = 0;
    for (struct session *session; (session = next_session(fsm, user, &id)) != NULL;)
        if (session != spared)
            session_end(fsm, session, ENDED_BY_CLUSTER);
}
