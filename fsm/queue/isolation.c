#include "fsm/queue/isolation.h"

#include "fsm/queue/readiness.h"

/* A pause is short at first, since a handler may be waiting for a reply that it holds up. It grows
 * fourfold with each retry, so that it comes to cover a poison that is slow to strike. */
enum { FIRST_PAUSE_MS = 2000, PAUSE_MAX_MS = 3600 * 1000, DRAIN_MAX_MS = 30000 };

static void refresh_consumers(struct fsm *fsm, struct session *session)
{
    for (struct consumer *consumer = session_consumer_after(session, NULL); consumer != NULL;
         consumer = session_consumer_after(session, consumer)) {
        consumer_refresh(fsm, consumer);
        if (consumer->queue != NULL)
            queue_changed(fsm, consumer->queue);
    }
}

static uint64_t pause_ms(const struct copy *copy)
{
    uint64_t length_ms = FIRST_PAUSE_MS;
    for (unsigned retry = 1; retry < copy->isolated_retries; retry++)
        length_ms = lesser(4 * length_ms, PAUSE_MAX_MS);
    return length_ms;
}

void isolation_end_pause(struct fsm *fsm, struct consumer *consumer)
{
    if (consumer->pause_until_ms == 0)
        return;
    consumer->pause_until_ms = 0;
    consumer->session->derived.paused_for = NULL;
    refresh_consumers(fsm, consumer->session);
}

bool isolation_admit(struct fsm *fsm, struct consumer *consumer, const struct copy *copy)
{
    struct session *session = consumer->session;
    if (copy->isolated_retries == 0) {
        isolation_end_pause(fsm, consumer);
        return true;
    }
    bool admitted = session->derived.held_count == 0 || consumer->pause_timed_out;
    consumer->pause_timed_out = false;
    consumer->pause_until_ms =
        fsm->now_ms + (admitted ? pause_ms(copy) : lesser(pause_ms(copy), DRAIN_MAX_MS));
    session->derived.paused_for = consumer;
    refresh_consumers(fsm, session);
    return admitted;
}

void isolation_consumer_emptied(struct fsm *fsm, struct consumer *consumer)
{
    struct session *session = consumer->session;
    if (session == NULL)
        return;
    if (session->derived.isolated_holder == consumer) {
        session->derived.isolated_holder = NULL;
        for (struct consumer *other = session_consumer_after(session, NULL); other != NULL;
             other = session_consumer_after(session, other))
            other->isolating = other->isolating && other->held.count > 0;
        isolation_end_pause(fsm, consumer);
        refresh_consumers(fsm, session);
    } else if (session->derived.paused_for != NULL && session->derived.held_count == 0) {
        refresh_consumers(fsm, session);
    }
}
