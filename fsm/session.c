#include "fsm/session.h"

#include "fsm/effects.h"
#include "fsm/queue/consumer.h"
#include "fsm/queue/ending.h"
#include "fsm/queue/lease.h"
#include "fsm/queue/readiness.h"
#include "fsm/timer.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

#include <stdlib.h>

enum {
    RESTORE_GRACE_MS = 60 * 1000,
    FORGET_MS = 3600 * 1000,
    IDLE_ANSWER_BYTES = 64 << 10,
};

struct session *session_open(struct fsm *fsm, uint64_t id, struct slice name, struct slice user)
{
    struct session *session = must_alloc(sizeof *session);
    *session = (struct session){.id = id,
                                .name = name_copy(name),
                                .user = name_copy(user),
                                .next_number = 1,
                                .first_kept = 1,
                                .due_ms = NEVER};
    list_init(&session->derived.queues);
    btree_link(&fsm->sessions, id, session);
    return session;
}

static struct reader kept_answers(const struct session *session)
{
    struct reader in = reader_of(buffer_slice(&session->answers));
    get_raw(&in, session->answers_start);
    return in;
}

/* What a refusal's text adds to its kept form, the length in front included. */
static size_t wording_bytes(struct slice answer)
{
    uint8_t length[VARINT_MAX];
    if (answer.size == 0 || answer.data[0] == REFUSAL_NONE)
        return 0;
    return store_varint(length, answer.size) - 1 + answer.size - 1;
}

size_t session_kept_bytes(const struct fsm *fsm, const struct session *session)
{
    size_t bytes = session->answers.size - session->answers_start;
    return fsm->version == VERSION_1_0 ? bytes : bytes - session->derived.refusal_text_bytes;
}

void session_keep_answer(struct session *session, struct slice answer)
{
    put_bytes(&session->answers, answer);
    session->derived.refusal_text_bytes += wording_bytes(answer);
    session->next_number++;
}

void session_put_answers(struct buffer *out, const struct session *session, bool wording)
{
    struct reader in = kept_answers(session);
    while (!wording && session->derived.refusal_text_bytes > 0 && in.left > 0) {
        struct slice answer = get_bytes(&in);
        put_bytes(out, wording_bytes(answer) > 0 ? (struct slice){answer.data, 1} : answer);
    }
    put_raw(out, in.at, in.left);
}

void session_forget_answers(struct session *session, uint64_t oldest_unanswered)
{
    uint64_t first = lesser(oldest_unanswered, session->next_number);
    if (first <= session->first_kept)
        return;
    struct reader in = kept_answers(session);
    for (uint64_t left = first - session->first_kept; left > 0; left--) {
        /* Nearly all answers are short and no refusals. */
        if (in.at[0] < 0x80 && session->derived.refusal_text_bytes == 0)
            get_raw(&in, 1U + in.at[0]);
        else
            session->derived.refusal_text_bytes -= wording_bytes(get_bytes(&in));
    }
    session->first_kept = first;
    session->answers_start = session->answers.size - in.left;
    if (session->answers_start < in.left)
        return;
    buffer_consume(&session->answers, session->answers_start);
    session->answers_start = 0;
    if (in.left == 0 && session->answers.capacity > IDLE_ANSWER_BYTES)
        buffer_release(&session->answers);
}

/* Sends the same answer to `count` requests, from that number on. */
static inline void emit_answers(struct fsm *fsm, const struct session *session, uint64_t number,
                                size_t count, struct slice answer)
{
    struct buffer *out = &fsm->local.frame;
    out->size = 0;
    buffer_reserve(out, count * (FRAME_SIZE_BYTES + 1 + VARINT_MAX + answer.size));
    uint8_t *at = out->data;
    for (size_t i = 0; i < count; i++) {
        uint8_t *payload = at + FRAME_SIZE_BYTES + 1;
        size_t size = store_varint(payload, number + i);
        store_u32(at, (uint32_t)(1 + size + answer.size));
        at[FRAME_SIZE_BYTES] = FRAME_ANSWER;
        if (answer.size > 0)
            memcpy(payload + size, answer.data, answer.size);
        at = payload + size + answer.size;
    }
    buffer_end_at(out, at);
    fsm->local.host.emit(fsm->local.context, session->local.owner, buffer_slice(out), 0, 0);
}

void session_answer(struct fsm *fsm, struct session *session, struct slice answer)
{
    if (session->local.owner != NULL)
        emit_answers(fsm, session, session->next_number, 1, answer);
    session_keep_answer(session, answer);
}

void session_answer_done(struct fsm *fsm, struct session *session, size_t count)
{
    static const uint8_t kept[] = {1, REFUSAL_NONE};
    if (session->local.owner != NULL)
        emit_answers(fsm, session, session->next_number, count, (struct slice){kept + 1, 1});
    for (size_t i = 0; i < count; i++)
        put_raw(&session->answers, kept, sizeof kept);
    session->next_number += count;
}

void session_refresh(struct fsm *fsm, struct session *session)
{
    uint64_t grace_ms = fsm->restoring == session->id ? RESTORE_GRACE_MS : FORGET_MS;
    timer_set(fsm, TIMER_SESSION, session->id, session, &session->due_ms,
              session->connection != 0 ? NEVER : session->detached_ms + grace_ms);
}

/* Call it when the session has been attached or detached, to move the timers that depend on that.
 */
static void presence_changed(struct fsm *fsm, struct session *session)
{
    session_refresh(fsm, session);
    for (struct consumer *consumer = session_consumer_after(session, NULL); consumer != NULL;
         consumer = session_consumer_after(session, consumer)) {
        consumer->lost = consumer->lost && session->connection == 0;
        /* Kept leases run only while the session is away, so they may have no timer yet. */
        if (lease_is_kept(consumer))
            consumer->check_ms = fsm->now_ms;
        consumer_changed(fsm, consumer);
    }
    LIST_EACH(link, &session->derived.queues)
    {
        queue_changed(fsm, CONTAINER_OF(link, struct queue, derived.session_link));
    }
}

static void drop_connection(struct fsm *fsm, struct session *session)
{
    void *owner = session->local.owner;
    btree_take(&fsm->derived.connections, key_of(session->connection), NULL);
    session->connection = 0;
    session->local.owner = NULL;
    if (owner != NULL)
        fsm->local.host.displaced(fsm->local.context, owner);
}

static void detach(struct fsm *fsm, struct session *session, bool closed)
{
    drop_connection(fsm, session);
    session->detached_ms = fsm->now_ms;
    session->closed = closed;
    session->shared_loss = session->derived.held_count > 1;
    presence_changed(fsm, session);
}

static void detach_connection(struct fsm *fsm, uint64_t connection, bool closed)
{
    struct session *session =
        btree_target(btree_find(&fsm->derived.connections, key_of(connection)));
    if (session != NULL)
        detach(fsm, session, closed);
}

void session_apply_detach(struct fsm *fsm, struct slice operation)
{
    struct reader in = reader_of(operation);
    uint64_t connection = get_u64(&in);
    detach_connection(fsm, connection, get_u8(&in));
}

void session_apply_new_leader(struct fsm *fsm)
{
    fsm->leader_ms = fsm->now_ms;
    for (const struct btree_link *link = btree_first(&fsm->sessions); link != NULL;
         link = btree_seek(&fsm->sessions, key_of(link->id + 1))) {
        struct session *session = link->target;
        if (session->connection != 0)
            detach(fsm, session, false);
        else
            presence_changed(fsm, session);
    }
}

void session_claim(struct fsm *fsm, struct session *session, struct slice client_id,
                   struct slice instance)
{
    session->claim = must_alloc(sizeof *session->claim);
    *session->claim = (struct client_claim){name_copy(client_id), name_copy(instance), session};
    sorted_array_insert(&fsm->claims, sorted_array_seek(&fsm->claims, client_id), session->claim);
}

static void drop_claim(struct fsm *fsm, struct client_claim *claim)
{
    if (claim == NULL)
        return;
    sorted_array_remove(&fsm->claims, sorted_array_seek(&fsm->claims, claim->client_id));
    name_free(claim->client_id);
    name_free(claim->instance);
    free(claim);
}

static void delete_temporary_queues(struct fsm *fsm, struct session *session)
{
    LIST_EACH(link, &session->derived.queues)
    {
        queue_delete(fsm, CONTAINER_OF(link, struct queue, derived.session_link));
    }
}

/* The new epoch fences the requests that are in the log already. */
static void turn_away(struct fsm *fsm, struct session *session)
{
    if (session->local.owner != NULL) {
        struct buffer *out = session_frame(fsm, FRAME_ERROR);
        put_u8(out, REFUSAL_DENIED);
        put_raw(out, KICKED_TEXT, strlen(KICKED_TEXT));
        session_emit(fsm, session, NULL);
    }
    session->epoch++;
    detach(fsm, session, false);
}

void session_kick(struct fsm *fsm, struct session *session)
{
    session->kicked = true;
    drop_claim(fsm, session->claim);
    session->claim = NULL;
    for (struct consumer *consumer; (consumer = session_consumer_after(session, NULL)) != NULL;)
        consumer_dismiss(fsm, consumer);
    delete_temporary_queues(fsm, session);
    turn_away(fsm, session);
}

void session_end(struct fsm *fsm, struct session *session, enum session_ender ender)
{
    drop_claim(fsm, session->claim);
    if (fsm->restoring == session->id)
        restore_abandon(fsm);
    drop_connection(fsm, session);
    bool shared = session->derived.held_count > 1;
    for (struct consumer *consumer; (consumer = session_consumer_after(session, NULL)) != NULL;)
        consumer_lose_session(fsm, consumer, shared, ender == ENDED_BY_CLUSTER);
    delete_temporary_queues(fsm, session);
    timer_set(fsm, TIMER_SESSION, session->id, session, &session->due_ms, NEVER);
    INVARIANT(session->derived.held_count == 0 && session->derived.paused_for == NULL);
    INVARIANT(btree_take(&fsm->sessions, key_of(session->id), NULL));
    fsm->local.last_session = NULL;
    buffer_release(&session->answers);
    buffer_release(&session->local.may_send);
    name_free(session->name);
    name_free(session->user);
    free(session);
}

/* A session that holds something is not forgotten, since a lease may be longer than FORGET_MS. */
static bool is_needed(const struct fsm *fsm, const struct session *session)
{
    return fsm->restoring != session->id &&
           (session->derived.held_count > 0 || !list_empty(&session->derived.queues));
}

size_t session_run_timer(struct fsm *fsm, struct session *session)
{
    size_t work = 4 * (1 + session->derived.consumers.count);
    if (is_needed(fsm, session))
        timer_set(fsm, TIMER_SESSION, session->id, session, &session->due_ms,
                  fsm->now_ms + FORGET_MS);
    else
        session_end(fsm, session, ENDED_BY_CLUSTER);
    return work;
}

/* At the limit, the session that has been away longest makes way. */
static struct session *start(struct fsm *fsm, const struct attach *attach, struct slice user)
{
    if (fsm->sessions.count >= LIMIT_SESSIONS) {
        struct session *oldest = timer_first(fsm, TIMER_SESSION);
        if (oldest == NULL)
            return NULL;
        session_end(fsm, oldest, ENDED_BY_CLUSTER);
    }
    struct session *session = session_open(fsm, ++fsm->last_id, attach->name, user);
    session->token = attach->token;
    return session;
}

static struct session *resume(struct fsm *fsm, const struct attach *attach, struct slice user)
{
    struct session *session = session_find(fsm, attach->session);
    bool same = session != NULL && session->token == attach->token &&
                session->attempt <= attach->attempt && slice_equal(session->user, user);
    return same ? session : NULL;
}

static void resend_deliveries(struct fsm *fsm, const struct session *session, uint64_t last_tag)
{
    struct btree tags = {0};
    for (const struct consumer *consumer = session_consumer_after(session, NULL); consumer != NULL;
         consumer = session_consumer_after(session, consumer))
        for (const struct lease *lease = lease_after(consumer, last_tag); lease != NULL;
             lease = lease_after(consumer, lease->tag))
            btree_put(&tags, &btree_of_numbers, key_of(lease->tag));
    for (const uint64_t *tag = btree_first(&tags); tag; tag = btree_seek(&tags, key_of(*tag + 1)))
        lease_resend(fsm, *tag);
    btree_clear(&tags);
}

static void catch_up(struct fsm *fsm, const struct session *session, uint64_t last_tag)
{
    struct reader in = kept_answers(session);
    for (uint64_t number = session->first_kept; number < session->next_number; number++)
        emit_answers(fsm, session, number, 1, get_bytes(&in));
    resend_deliveries(fsm, session, last_tag);
    for (const struct consumer *consumer = session_consumer_after(session, NULL); consumer != NULL;
         consumer = session_consumer_after(session, consumer))
        consumer_notify(fsm, consumer);
}

void session_apply_attach(struct fsm *fsm, struct slice operation)
{
    struct reader in = reader_of(operation);
    uint64_t connection = get_u64(&in);
    struct slice user = get_bytes(&in);
    get_raw(&in, FRAME_SIZE_BYTES + 1);
    struct attach attach;
    if (!attach_decode(get_rest(&in), &attach) || connection == 0)
        return;
    struct session *session =
        attach.session == 0 ? start(fsm, &attach, user) : resume(fsm, &attach, user);
    if (session == NULL) {
        fsm->local.host.attached(fsm->local.context, connection, &(struct attached){0});
        return;
    }
    /* The time that the client needed to find its way back was lost through the cluster. */
    if (fsm->version >= VERSION_1_1 && session_is_cut_off(session))
        lease_renew_session(session, 1, fsm->now_ms);
    if (session->connection != connection) {
        detach_connection(fsm, connection, true);
        drop_connection(fsm, session);
    }
    session->connection = connection;
    session->attempt = attach.attempt;
    session->gateway = attach.gateway && fsm->version >= VERSION_1_1;
    if (fsm->version >= VERSION_1_1)
        session->origin = attach.origin;
    session->epoch++;
    btree_link(&fsm->derived.connections, connection, session);
    session_forget_answers(session, attach.oldest_unanswered);
    presence_changed(fsm, session);
    session->local.owner = fsm->local.host.attached(
        fsm->local.context, connection, &(struct attached){session->id, session->next_number});
    if (session->local.owner != NULL)
        catch_up(fsm, session, attach.last_tag);
    if (session->kicked)
        turn_away(fsm, session);
}

void fsm_disown(struct fsm *fsm, uint64_t session_id, const void *owner)
{
    struct session *session = session_find(fsm, session_id);
    if (session != NULL && session->local.owner == owner)
        session->local.owner = NULL;
}
