#include "fsm/queue/move_edit.h"

#include "fsm/queue/dead_letter.h"
#include "fsm/queue/queue.h"
#include "fsm/queue/transition.h"
#include "wire/base/invariant.h"

#include <inttypes.h>
#include <stdio.h>

/* The result takes over the history. */
static struct copy with_fresh_count(const struct copy *old)
{
    struct copy copy = copy_afresh(old);
    copy.history = old->history;
    copy.dead_ms = old->dead_ms;
    copy.expires_ms = old->expires_ms;
    if (old->state == COPY_DELAYED) {
        copy.state = COPY_DELAYED;
        copy.until_ms = old->until_ms;
    }
    return copy;
}

void queue_move(struct fsm *fsm, struct queue *from, uint64_t sort_key, struct queue *to,
                uint64_t ttl_ms)
{
    struct copy old;
    INVARIANT(message_index_find(&from->messages, sort_key, &old));
    bool dead = copy_is_dead(&old);
    if (dead && slice_equal(old.history->origin, to->base.name)) {
        INVARIANT(queue_redrive(fsm, from, sort_key, to, ttl_ms));
        return;
    }
    INVARIANT(queue_remove(fsm, from, sort_key, &old));
    struct copy copy = with_fresh_count(&old);
    /* A sender's time to live runs on, but that of a policy belongs to the queue. */
    if (dead || ttl_ms == POLICY_NONE) {
        struct message waiting = {.delay_ms = greater(copy.until_ms, fsm->now_ms) - fsm->now_ms};
        copy.expires_ms = queue_expiry_ms(fsm, to, &waiting, dead);
    }
    queue_enqueue(fsm, to, copy);
}

void queue_replace(struct fsm *fsm, struct queue *queue, uint64_t sort_key,
                   const struct copy *mended, const struct session *editor)
{
    struct copy old;
    INVARIANT(transition_remove_waiting(fsm, queue, sort_key, &old));
    INVARIANT(mended->group == old.group);
    struct copy copy = with_fresh_count(&old);
    copy.ref = mended->ref;
    copy.id = mended->id;
    copy.size = mended->size;
    copy.closes_group = mended->closes_group;

    char note[LIMIT_REASON];
    snprintf(note, sizeof note, "replaces %" PRIx64 "%s%.*s", old.id,
             editor->user.size > 0 ? ", by the user " : "", SLICE_ARGS(editor->user));
    attempt_record(fsm, &copy, editor->name,
                   &(struct delivery_failure){.outcome = OUTCOME_EDITED, .reason = slice_of(note)},
                   false);
    if (old.state == COPY_PARKED) {
        copy.state = COPY_PARKED;
        transition_insert(fsm, queue, &copy);
    } else {
        transition_make_ready_at(fsm, queue, &copy, copy.until_ms);
    }
}
