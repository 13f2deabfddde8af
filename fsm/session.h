/* Sessions: what makes a client's requests take effect once, across connections and leaders. */
#ifndef FSM_SESSION_H
#define FSM_SESSION_H

#include "fsm/state.h"

/* NULL if there is none. */
struct session *session_find(const struct fsm *fsm, uint64_t id);
/* By number; after NULL comes the first, and after the last NULL. */
struct consumer *session_consumer_after(const struct session *session,
                                        const struct consumer *consumer);
/* Whether its consumers have more than one delivery between them. */
bool session_holds_several(const struct session *session);
/* A detached session. Follow it with session_refresh. */
struct session *session_open(struct fsm *fsm, uint64_t id, struct slice name, struct slice user);
/* Brings its timer up to date. */
void session_refresh(struct fsm *fsm, struct session *session);
enum session_ender { ENDED_BY_CLIENT, ENDED_BY_CLUSTER };

/* Ends its consumers and temporary queues, and frees it. What it holds is charged with a failure
 * only if its client has ended it. */
void session_end(struct fsm *fsm, struct session *session, enum session_ender ender);
/* Whether the session is away through something that the cluster did: the loss of a leader, a relay
 * or a gateway, or an eviction. */
static inline bool session_is_cut_off(const struct session *session)
{
    return session->connection == 0 && (!session->closed || session->gateway);
}

/* Of a detached session. Time without a leader to come back to does not count. */
uint64_t session_absent_since_ms(const struct fsm *fsm, const struct session *session);
/* When its absence costs it a consumer of that queue, or the queue if temporary; or NEVER. */
uint64_t session_loss_ms(const struct fsm *fsm, const struct session *session, struct queue *queue);
/* Returns about how much work it did. */
size_t session_run_timer(struct fsm *fsm, struct session *session);

/* Commands. */
void session_apply_attach(struct fsm *fsm, struct slice operation);
void session_apply_detach(struct fsm *fsm, struct slice operation);
void session_apply_new_leader(struct fsm *fsm);

/* What its kept answers count against LIMIT_KEPT_ANSWERS. */
size_t session_kept_bytes(const struct fsm *fsm, const struct session *session);
/* Adds an answer to those that are kept, without sending it. */
void session_keep_answer(struct session *session, struct slice answer);
/* Appends the kept answers; without `wording`, each refusal is its code alone. */
void session_put_answers(struct buffer *out, const struct session *session, bool wording);
/* Drops the answers before that number. */
void session_forget_answers(struct session *session, uint64_t oldest_unanswered);
/* Keeps and sends the answer to the next request: a refusal code, then its text or a result. */
void session_answer(struct fsm *fsm, struct session *session, struct slice answer);

/* Starts a frame, and then sends it to a session that has an owner. */
struct buffer *session_frame(struct fsm *fsm, enum frame_type type);
void session_emit(struct fsm *fsm, const struct session *session, uint64_t ref);

#endif
