/* What apply tells the host: frames for clients, and lines for the log of events. Only the node
 * that has a session's connection encodes them, and they have no bearing on the state. */
#ifndef FSM_EFFECTS_H
#define FSM_EFFECTS_H

#include "fsm/view.h"

/* Starts a frame, which session_emit then sends to a session that has an owner. */
struct buffer *session_frame(struct fsm *fsm, enum frame_type type);
void session_emit(struct fsm *fsm, const struct session *session, const struct copy *delivered);
/* Tells a consumer's client its state and what it holds. */
void consumer_notify(struct fsm *fsm, const struct consumer *consumer);
__attribute__((format(printf, 4, 5))) void fsm_event(struct fsm *fsm, const struct session *session,
                                                     bool warning, const char *format, ...);
/* Tells the host that the queue has been made, or is being deleted. */
void queue_announce(const struct fsm *fsm, const struct queue *queue, bool exists);

#endif
