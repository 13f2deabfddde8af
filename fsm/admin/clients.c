/* The verbs that list clients and consumers, and kick a client. A client is a session. */
#include "fsm/admin/handlers.h"

#include "fsm/queue/ending.h"
#include "fsm/session.h"
#include "wire/base/text.h"
#include "wire/base/units.h"

#include <inttypes.h>
#include <stdio.h>

enum { LOOKED_AT_PER_STEP = 1000, QUOTED_MAX = 64 };

static void put_if_known(struct task *task, const char *name, struct slice text)
{
    if (text.size > 0)
        field_put_string(&task->row, name, text);
}

static void put_id(struct task *task, uint64_t id)
{
    char text[sizeof "18446744073709551615"];
    snprintf(text, sizeof text, "%" PRIu64, id);
    put_if_known(task, "client", slice_of(id != 0 ? text : ""));
}

/* `session` is NULL if it has ended. Then `taker`, if there is one, says who it was. */
static void put_client(struct task *task, struct slice name, const struct session *session,
                       const struct taker *taker)
{
    struct taker who = session != NULL ? (struct taker){session->id, session->user, session->origin}
                       : taker != NULL ? *taker
                                       : (struct taker){0};
    put_id(task, who.id);
    field_put_string(&task->row, "name", name);
    put_if_known(task, "user", who.user);
    if (who.origin.node != 0) {
        put_if_known(task, "address", slice_of(who.origin.address));
        put_if_known(task, "protocol", slice_of(who.origin.protocol));
        task_put_count(task, "node", who.origin.node);
    }
    field_put_boolean(&task->row, "connected", session != NULL && session->connection != 0);
}

/* Whether users count it as a consumer of its queue, or it holds something. */
static bool is_listed(const struct consumer *consumer)
{
    return consumer->derived.counted || consumer->held.count > 0;
}

static bool may_monitor(const struct task *task, const struct consumer *consumer)
{
    return task_can_access(task, RIGHT_MONITOR, consumer->queue->base.name);
}

/* Whoever monitors only some queues sees the clients that consume them. Returns the work done. */
static size_t list_client(struct task *task, const struct session *session, bool sees_all)
{
    uint64_t count = 0, held = 0;
    for (const struct consumer *consumer = session_consumer_after(session, NULL); consumer != NULL;
         consumer = session_consumer_after(session, consumer)) {
        if (is_listed(consumer) && (sees_all || may_monitor(task, consumer))) {
            count++;
            held += consumer->held.count;
        }
    }
    if (count > 0 ||
        (sees_all && (session->connection != 0 || !list_empty(&session->derived.queues)))) {
        put_client(task, session->name, session, NULL);
        task_put_count(task, "consumers", count);
        task_put_count(task, "held", held);
        task_end_row(task);
    }
    return 1 + session->derived.consumers.count;
}

/* The item with the lowest id from `id` on; or NULL, with the cursor set if the step is over. */
static const void *next_in_step(struct task *task, const struct btree *links, uint64_t id,
                                size_t looked_at)
{
    const void *target = btree_target(btree_seek(links, key_of(id)));
    if (target == NULL || (looked_at < LOOKED_AT_PER_STEP && !task_is_full(task)))
        return target;
    task_continue(task, &(struct cursor){.numbers = {id}});
    return NULL;
}

static bool monitors_anything(struct task *task)
{
    return rights_has_anywhere(task->fsm, task->caller, RIGHT_MONITOR) ||
           task_may(task, RIGHT_MONITOR, EVERY_NAME);
}

bool read_clients(struct task *task)
{
    if (!monitors_anything(task))
        return false;
    bool sees_all =
        rights_check(task->fsm, task->caller, RIGHT_MONITOR, EVERY_NAME, NULL) == REFUSAL_NONE;
    uint64_t id = task->cursor.numbers[0];
    size_t looked_at = 0;
    for (const struct session *session;
         (session = next_in_step(task, &task->fsm->sessions, id, looked_at)) != NULL;
         id = session->id + 1)
        looked_at += list_client(task, session, sees_all);
    return true;
}

static const char *state_name(const struct consumer *consumer)
{
    if (consumer->session == NULL)
        return consumer->branch != NULL ? "prepared" : "receipt";
    return consumer->session->connection == 0 ? "away" : consumer->stalled ? "stalled" : "active";
}

static void put_consumer(struct task *task, const struct consumer *consumer)
{
    const struct taker *taker = consumer->taker;
    put_client(task, consumer->name,
               taker != NULL ? session_find(task->fsm, taker->id) : consumer->session, taker);
    field_put_string(&task->row, "queue", consumer->queue->base.name);
    put_if_known(task, "selector", selector_text(consumer->selector));
    task_put_count(task, "prefetch", consumer->prefetch);
    task_put_count(task, "held", consumer->held.count);
    task_put_count(task, "oldest_held_ms",
                   consumer->held.count > 0 ? task->now_ms - consumer->oldest_since_ms : 0);
    field_put_string(&task->row, "state", slice_of(state_name(consumer)));
    task_end_row(task);
}

bool read_consumers(struct task *task)
{
    const struct queue *only = NULL;
    if (task_has(task, "queue") ? !task_may_queue(task, RIGHT_MONITOR, task_text(task, "queue")) ||
                                      (only = task_queue(task)) == NULL
                                : !monitors_anything(task))
        return false;
    uint64_t id = task->cursor.numbers[0];
    size_t looked_at = 0;
    for (const struct consumer *consumer;
         (consumer = next_in_step(task, &task->fsm->consumers, id, looked_at++)) != NULL;
         id = consumer->id + 1)
        if (is_listed(consumer) && (only ? consumer->queue == only : may_monitor(task, consumer)))
            put_consumer(task, consumer);
    return true;
}

/* Returns how many messages the client had taken with a receipt. */
static uint64_t return_receipts(struct fsm *fsm, uint64_t client)
{
    uint64_t count = 0, id = 0;
    for (struct consumer *consumer;
         (consumer = btree_target(btree_seek(&fsm->consumers, key_of(id + 1)))) != NULL;) {
        id = consumer->id;
        if (consumer->taker != NULL && consumer->taker->id == client && consumer->held.count > 0) {
            count += consumer->held.count;
            consumer_dismiss(fsm, consumer);
        }
    }
    return count;
}

bool change_kick(struct task *task, const struct change *change)
{
    struct slice text = task_text(task, "client");
    uint64_t id;
    if (!units_parse_count(text, &id))
        id = 0;
    if (id == change->session->id)
        return task_refuse(task, REFUSAL_CONFLICT,
                           "that is the client that asks; kick it from another, such as qctl");
    struct session *session = session_find(change->fsm, id);
    bool exists = session != NULL && !session->kicked;
    uint64_t returned = id != 0 ? return_receipts(change->fsm, id) : 0;
    if (!exists && returned == 0)
        return task_refuse(task, REFUSAL_NOT_FOUND,
                           "there is no client '%.*s'; qctl clients shows their ids",
                           SLICE_ARGS(text_cut(text, QUOTED_MAX)));
    put_id(task, id);
    if (exists) {
        field_put_string(&task->row, "name", session->name);
        returned += session->derived.held_count;
        session_kick(change->fsm, session);
    }
    task_put_count(task, "returned", returned);
    task_end_row(task);
    return true;
}
