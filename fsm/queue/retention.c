#include "fsm/queue/retention.h"

#include "fsm/queue/readiness.h"
#include "fsm/timer.h"

enum { EXPIRED_BLOCKS_MAX = 256, EVICTED_BLOCKS_MAX = 1024 };
/* Of rewriting a block: in the units of a tick, and in those of selector_work. */
enum { BLOCK_TICK_WORK = 8, BLOCK_WORK = 64 };

static void count_totals(struct fsm *fsm, const struct queue *queue, int64_t sign)
{
    const struct retained_totals *totals = &queue->retained.totals;
    fsm->derived.retained.count += (uint64_t)sign * totals->count;
    fsm->derived.retained.bytes += (uint64_t)sign * totals->bytes;
    fsm->derived.retained.memory += (uint64_t)sign * totals->memory;
}

static struct btree_key oldest_key(const struct queue *queue)
{
    return (struct btree_key){queue->retained.first_ms, queue->base.id};
}

/* These two go round each change of a queue's retained copies. */
static void withdraw(struct fsm *fsm, const struct queue *queue)
{
    count_totals(fsm, queue, -1);
    btree_take(&fsm->derived.retaining, oldest_key(queue), NULL);
}

static void enter(struct fsm *fsm, struct queue *queue)
{
    count_totals(fsm, queue, 1);
    if (queue->retained.totals.count > 0)
        btree_put(&fsm->derived.retaining, &btree_of_keys, oldest_key(queue));
    queue_changed(fsm, queue);
}

static void retain(struct fsm *fsm, struct queue *queue, const struct copy *copy,
                   const struct copy_end *end)
{
    struct buffer history = {0};
    if (copy->history != NULL)
        copy_history_put(&history, copy->history, copy->dead_ms);
    struct retained_copy row = {++queue->retained.last_number, fsm->now_ms, *end, *copy,
                                buffer_slice(&history)};
    /* What a mistaken purge took goes back to waiting as it did. */
    bool waits =
        end->kind == END_PURGED && (copy->state == COPY_DELAYED || copy->state == COPY_PARKED);
    row.copy.state = waits ? copy->state : COPY_READY;
    row.copy.until_ms = row.copy.state == COPY_DELAYED ? copy->until_ms : 0;
    count_totals(fsm, queue, -1);
    retained_add(&queue->retained, &row);
    if (queue->retained.totals.count == 1)
        enter(fsm, queue);
    else
        count_totals(fsm, queue, 1);
    if (history.size > 0)
        buffer_release(&history);
}

void retention_end_copy(struct fsm *fsm, struct queue *queue, const struct copy *copy,
                        const struct copy_end *end)
{
    if (queue_retain_ms(fsm, queue) > 0)
        retain(fsm, queue, copy, end);
    copy_history_release(copy->history);
}

void retention_remove(struct fsm *fsm, struct queue *queue, uint64_t number,
                      retained_predicate *removes, void *context)
{
    withdraw(fsm, queue);
    retained_remove(&queue->retained, number, removes, context);
    enter(fsm, queue);
}

static bool ended_before(void *time_ms, const struct retained_copy *row)
{
    return row->ended_ms < *(const uint64_t *)time_ms;
}

size_t retention_expire(struct fsm *fsm, struct queue *queue)
{
    const struct retained *retained = &queue->retained;
    uint64_t since_ms = queue_retains_since_ms(fsm, queue, fsm->now_ms);
    size_t blocks = 0;
    for (;
         blocks < EXPIRED_BLOCKS_MAX && retained->totals.count > 0 && retained->first_ms < since_ms;
         blocks++)
        retention_remove(fsm, queue, 0, ended_before, &since_ms);
    return blocks * BLOCK_TICK_WORK;
}

/* What is still to be freed of one block. */
struct eviction {
    uint64_t bytes, memory;
    uint64_t until_ms; /* When the oldest copy of any other queue ended. */
    uint64_t count;
};

/* A row's share of a block's memory is not known, so a need of memory takes all that is oldest. */
static bool evicts(void *context, const struct retained_copy *row)
{
    struct eviction *eviction = context;
    if (row->ended_ms > eviction->until_ms || (eviction->bytes == 0 && eviction->memory == 0))
        return false;
    eviction->bytes -= lesser(eviction->bytes, retained_disk_bytes(1, row->copy.size));
    eviction->count++;
    return true;
}

void retention_apply_evict(struct fsm *fsm, struct slice operation)
{
    struct reader in = reader_of(operation);
    uint64_t bytes_max = get_varint(&in);
    uint64_t memory_max = get_varint(&in);
    const struct retained_totals *totals = &fsm->derived.retained;
    fsm->local.evictions++;
    for (size_t blocks = 0;; blocks++) {
        uint64_t bytes = retained_disk_bytes(totals->count, totals->bytes);
        struct eviction eviction = {.bytes = bytes - lesser(bytes, bytes_max),
                                    .memory = totals->memory - lesser(totals->memory, memory_max)};
        fsm->local.eviction_unfinished = eviction.bytes > 0 || eviction.memory > 0;
        if (!fsm->local.eviction_unfinished || blocks == EVICTED_BLOCKS_MAX)
            return;
        struct btree_key oldest = *(const struct btree_key *)btree_first(&fsm->derived.retaining);
        const struct btree_key *next =
            btree_seek(&fsm->derived.retaining, (struct btree_key){oldest.high, oldest.low + 1});
        struct queue *queue = queue_by_id(fsm, oldest.low);
        eviction.until_ms = next != NULL ? next->high : NEVER;
        retention_remove(fsm, queue, 0, evicts, &eviction);
        queue->retained.evicted += eviction.count;
        fsm->local.work += BLOCK_WORK;
    }
}

void retention_discard(struct fsm *fsm, struct queue *queue)
{
    withdraw(fsm, queue);
    fsm->garbage += queue->retained.totals.count;
    timer_discard(fsm, &queue->retained.blocks);
    queue->retained = (struct retained){0};
}

void retention_load(struct fsm *fsm, struct queue *queue, struct reader *in)
{
    withdraw(fsm, queue);
    retained_load(&queue->retained, in);
    enter(fsm, queue);
}
