/* Sessions: what makes a client's requests take effect once, across connections and leaders. */
#ifndef FSM_SESSION_H
#define FSM_SESSION_H

#include "fsm/view.h"

/* Creates a detached session. Follow it with session_refresh. */
struct session *session_open(struct fsm *fsm, uint64_t id, struct slice name, struct slice user);
/* Brings the session's timer up to date. */
void session_refresh(struct fsm *fsm, struct session *session);
enum session_ender { ENDED_BY_CLIENT, ENDED_BY_CLUSTER };

/* Ends the session's consumers and temporary queues, and frees it. What it holds is charged with a
 * failure only if its client has ended it. */
void session_end(struct fsm *fsm, struct session *session, enum session_ender ender);

/* Returns what the session holds uncounted, ends its consumers and temporary queues, and closes its
 * connection with the reason. The session stays, so that a client that is away hears it too. */
void session_kick(struct fsm *fsm, struct session *session);

/* Gives a client id that is free to a session that has none. */
void session_claim(struct fsm *fsm, struct session *session, struct slice client_id,
                   struct slice instance);

/* Forgets a session that has been away for long. Returns about how much work that was. */
size_t session_run_timer(struct fsm *fsm, struct session *session);

/* Commands. */
void session_apply_attach(struct fsm *fsm, struct slice operation);
void session_apply_detach(struct fsm *fsm, struct slice operation);
void session_apply_new_leader(struct fsm *fsm);

/* How many bytes the session's kept answers count against LIMIT_KEPT_ANSWERS. */
size_t session_kept_bytes(const struct fsm *fsm, const struct session *session);
/* Adds an answer to those that are kept, without sending it. */
void session_keep_answer(struct session *session, struct slice answer);
/* Appends the kept answers; without `wording`, each refusal is its code alone. */
void session_put_answers(struct buffer *out, const struct session *session, bool wording);
/* Drops the answers before that number. */
void session_forget_answers(struct session *session, uint64_t oldest_unanswered);
/* Keeps and sends the answer to the next request: a refusal code, then its text or a result. */
void session_answer(struct fsm *fsm, struct session *session, struct slice answer);
/* Answers that many requests as done, with no result. */
void session_answer_done(struct fsm *fsm, struct session *session, size_t count);

#endif
