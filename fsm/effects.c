#include "fsm/effects.h"

#include "wire/base/text.h"

#include <stdarg.h>
#include <stdio.h>

struct buffer *session_frame(struct fsm *fsm, enum frame_type type)
{
    fsm->local.frame.size = 0;
    frame_begin(&fsm->local.frame, type);
    return &fsm->local.frame;
}

void session_emit(struct fsm *fsm, const struct session *session, const struct copy *delivered)
{
    frame_end(&fsm->local.frame, 0);
    fsm->local.host.emit(fsm->local.context, session->local.owner, buffer_slice(&fsm->local.frame),
                         delivered ? delivered->ref : 0, delivered ? delivered->attempts_ref : 0);
}

void consumer_notify(struct fsm *fsm, const struct consumer *consumer)
{
    static const struct {
        enum refusal refusal;
        const char *text;
    } endings[] = {
        [ENDING_QUEUE_DELETED] = {REFUSAL_NOT_FOUND, "the queue was deleted; start a new consumer"},
        [ENDING_DENIED] = {REFUSAL_DENIED,
                           "this user's right to receive was revoked; ask an administrator"},
        [ENDING_BACKLOG] = {REFUSAL_LIMIT,
                            "this subscriber fell too far behind, so its temporary subscription "
                            "was ended; read faster, or use a durable subscription"},
        [ENDING_MAX_HOLD] = {REFUSAL_LIMIT, "the consumer held a message for longer than the "
                                            "policy max-hold allows; start a new consumer"},
    };
    if (consumer->session == NULL || consumer->session->local.owner == NULL)
        return;
    bool ended = consumer->queue == NULL;
    enum consumer_state state = consumer->stalled ? CONSUMER_STALLED : CONSUMER_ACTIVE;
    struct buffer *out = session_frame(fsm, FRAME_NOTICE);
    put_varint(out, consumer->number);
    put_u8(out, (uint8_t)(ended ? CONSUMER_ENDED : state));
    put_u8(out, (uint8_t)(ended ? endings[consumer->ending].refusal : REFUSAL_NONE));
    put_bytes(out, slice_of(ended ? endings[consumer->ending].text : ""));
    for (const struct lease *lease = btree_first(&consumer->held); lease != NULL;
         lease = lease_after(consumer, lease->tag))
        put_varint(out, lease->tag);
    session_emit(fsm, consumer->session, NULL);
}

void queue_announce(const struct fsm *fsm, const struct queue *queue, bool exists)
{
    if (fsm->local.host.queue != NULL)
        fsm->local.host.queue(fsm->local.context, queue->base.name, queue->session != NULL, exists);
}

void fsm_event(struct fsm *fsm, const struct session *session, bool warning, const char *format,
               ...)
{
    if (session->local.owner == NULL)
        return;
    struct problem line;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.text, sizeof line.text, format, arguments);
    va_end(arguments);
    text_make_printable(line.text);
    fsm->local.host.event(fsm->local.context, session->local.owner, warning, line.text);
}
