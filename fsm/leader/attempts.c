#include "fsm/leader/attempts.h"

enum {
    STEP_BYTES_MAX = 256 << 10,
    QUEUE_COST = 32, /* Of a look at a queue, as bytes. */
    READ_AHEAD_COPIES = 64,
    BACKED_UP_FACTOR = 4,
    BACKED_UP_BYTES = 16 << 10,
};

static bool next_with_attempts(const struct queue *queue, uint64_t sort_key, struct copy *copy)
{
    const uint64_t *next = btree_seek(&queue->messages.with_attempts, key_of(sort_key));
    return next != NULL && message_index_find(&queue->messages, *next, copy);
}

static void read_ahead(const struct planner *planner, const struct queue *queue, struct copy copy)
{
    for (size_t i = 0; i < READ_AHEAD_COPIES && next_with_attempts(queue, copy.sort_key + 1, &copy);
         i++)
        if (copy.attempts_ref != 0)
            planner->log.read_ahead(planner->log.context, copy.attempts_ref);
}

/* False while the copy's older attempts are being read, or the log has no room. */
static bool log_attempts(struct planner *planner, const struct queue *queue,
                         const struct copy *copy)
{
    struct attempts_pass *pass = &planner->attempts;
    struct slice newer = copy_attempts(copy);
    if (attempts_read(&planner->log, copy->attempts_ref, newer, &pass->attempts) ==
        RECORD_PENDING) {
        read_ahead(planner, queue, *copy);
        return false;
    }
    planner->bytes.size = 0;
    stored_attempts_put(&planner->bytes, &(struct stored_attempts){queue->base.id, copy->sort_key,
                                                                   copy->attempts_ref, newer.size,
                                                                   buffer_slice(&pass->attempts)});
    if (!planner_log(planner, COMMAND_STORE_ATTEMPTS, buffer_slice(&planner->bytes)))
        return false;
    pass->records++;
    pass->sort_key = copy->sort_key + 1;
    return true;
}

/* SETTLE_SAME_ATTEMPT can replace a held copy's last attempt only while that is in memory. */
static bool should_stay(const struct planner *planner, const struct copy *copy)
{
    if (copy->state != COPY_HELD || attempts_are_backed_up(planner))
        return false;
    return lease_after(lease_consumer(planner->fsm, copy->tag), copy->tag - 1)->failure !=
           LEASE_NOT_FAILED;
}

bool attempts_step(struct planner *planner)
{
    const struct fsm *fsm = planner->fsm;
    struct attempts_pass *pass = &planner->attempts;
    bool may_begin = fsm->version >= VERSION_1_1 && pass->records == fsm->local.attempts_records &&
                     fsm->derived.attempts_memory > planner->log.attempts_memory;
    if (pass->queue_id == 0 && !may_begin)
        return false;
    for (size_t bytes = 0; bytes < STEP_BYTES_MAX; bytes += QUEUE_COST) {
        const struct queue *queue =
            btree_target(btree_seek(&fsm->derived.queue_ids, key_of(pass->queue_id)));
        if (queue == NULL) {
            pass->queue_id = pass->sort_key = 0;
            return false;
        }
        pass->sort_key = queue->base.id == pass->queue_id ? pass->sort_key : 0;
        pass->queue_id = queue->base.id;
        struct copy copy;
        if (!next_with_attempts(queue, pass->sort_key, &copy)) {
            pass->queue_id++;
            pass->sort_key = 0;
        } else if (should_stay(planner, &copy)) {
            pass->sort_key = copy.sort_key + 1;
        } else if (log_attempts(planner, queue, &copy)) {
            bytes += planner->bytes.size;
        } else {
            return false;
        }
    }
    return true;
}

bool attempts_are_backed_up(const struct planner *planner)
{
    return planner->fsm->version >= VERSION_1_1 &&
           planner->fsm->derived.attempts_memory >
               BACKED_UP_FACTOR * planner->log.attempts_memory + BACKED_UP_BYTES;
}

/* The record that a waiting frame names is gone if the copy's attempts have been moved again. */
static enum record_state read_for_delivery(struct planner *planner, uint64_t tag, uint64_t ref,
                                           struct slice newer)
{
    struct buffer *all = &planner->attempts.attempts;
    enum record_state state = attempts_read(&planner->log, ref, newer, all);
    if (state != RECORD_GONE)
        return state;
    const struct consumer *holder =
        btree_target(btree_find(&planner->fsm->derived.holders, key_of(tag)));
    if (holder == NULL)
        return RECORD_GONE;
    const struct copy *copy = lease_copy(holder, tag);
    state = attempts_read(&planner->log, copy->attempts_ref, copy_attempts(copy), all);
    return state == RECORD_PENDING ? state : RECORD_READY;
}

enum record_state planner_complete_delivery(struct planner *planner, struct slice *frame,
                                            uint64_t attempts_ref)
{
    struct reader in = reader_of(*frame);
    struct envelope envelope;
    get_raw(&in, FRAME_SIZE_BYTES + 1);
    get_varint(&in);
    uint64_t tag = get_varint(&in);
    size_t head_size = frame->size - in.left;
    envelope_get(&in, &envelope);
    enum record_state state = read_for_delivery(planner, tag, attempts_ref, envelope.history);
    if (state == RECORD_PENDING || state == RECORD_GONE)
        return state;
    struct buffer *out = &planner->attempts.frame;
    envelope.history = buffer_slice(&planner->attempts.attempts);
    out->size = 0;
    put_raw(out, frame->data, head_size);
    envelope_put(out, &envelope);
    put_raw(out, in.at, in.left);
    frame_end(out, 0);
    *frame = buffer_slice(out);
    return RECORD_READY;
}
