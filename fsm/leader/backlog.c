#include "fsm/leader/backlog.h"

enum {
    BACKLOG_MOST_BYTES = 256 << 20,
    MOST_TO_LEAST = 256,
    COPY_BYTES = 64, /* What a copy takes beside its message. */
};

/* The bound is a share of the disk that is left, so many idle subscribers cannot fill it either. */
void backlog_review(struct planner *planner, const struct queue *queue)
{
    uint64_t bytes = queue->messages.bytes + COPY_BYTES * queue->messages.count;
    uint64_t most =
        planner->log.backlog_bytes != 0 ? planner->log.backlog_bytes : BACKLOG_MOST_BYTES;
    if (queue->session == NULL || bytes <= most / MOST_TO_LEAST || queue->messages.count == 1 ||
        list_empty(&queue->derived.subscriptions) || planner->fsm->version == VERSION_1_0 ||
        queue_size_limit(planner->fsm, queue, destination_policy(planner->fsm, &queue->base),
                         POLICY_MAX_BYTES) != POLICY_NONE)
        return;
    if (bytes > lesser(most, planner->log.spare_bytes(planner->log.context) / 3))
        btree_put(&planner->backlogged, &btree_of_numbers, key_of(queue->base.id));
}

void backlog_log(struct planner *planner)
{
    for (const uint64_t *id; (id = btree_first(&planner->backlogged)) != NULL;) {
        uint8_t operation[VARINT_MAX];
        if (!planner_log(planner, COMMAND_END_BACKLOG,
                         (struct slice){operation, store_varint(operation, *id)}))
            return;
        btree_take(&planner->backlogged, key_of(*id), NULL);
    }
}
