#include "fsm/leader/key_index.h"

#include "fsm/command.h"
#include "fsm/leader/damaged.h"
#include "fsm/selector/keys.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

#include <stdlib.h>

enum { PENDING_MAX = 2 * RECORDS_PER_ENTRY_MAX, STALE_SLACK = 1024, READ_AHEAD_ENTRIES = 4 };

struct key_index *key_index_new(const struct queue *queue, struct slice shape)
{
    struct key_index *index = must_alloc(sizeof *index);
    index->shape = name_copy(shape);
    index->queue = queue;
    return index;
}

void key_index_free(struct key_index *index)
{
    name_free(index->shape);
    btree_clear(&index->postings);
    btree_clear(&index->pending);
    btree_clear(&index->consumers);
    free(index);
}

uint64_t key_index_frontier(const struct key_index *index)
{
    const uint64_t *pending = btree_first(&index->pending);
    return pending != NULL ? *pending : index->built_to;
}

uint64_t key_index_next(const struct key_index *index, uint64_t key, uint64_t from)
{
    const struct btree_key *posting = btree_seek(&index->postings, (struct btree_key){key, from});
    return posting != NULL && posting->high == key ? posting->low : NEVER;
}

/* Building again once half of the postings are stale costs a constant for each copy that left. */
bool key_index_note(struct key_index *index, uint64_t sort_key)
{
    if (sort_key < index->built_to)
        btree_put(&index->pending, &btree_of_numbers, key_of(sort_key));
    bool stale = index->postings.count > 2 * index->queue->messages.count + STALE_SLACK;
    if (!stale && index->pending.count <= PENDING_MAX)
        return true;
    index->built_to = stale ? 0 : key_index_frontier(index);
    btree_clear(&index->pending);
    if (stale)
        btree_clear(&index->postings);
    return false;
}

/* The entries that follow in the log are not always those that follow in the queue. */
static void read_ahead(const struct log_host *log, const struct queue *queue, struct copy copy)
{
    for (size_t i = 0; i < READ_AHEAD_ENTRIES; i++) {
        uint64_t next_entry = (copy.sort_key | (RECORDS_PER_ENTRY_MAX - 1)) + 1;
        if (!message_index_next(&queue->messages, next_entry, &copy))
            return;
        log->read_ahead(log->context, copy.ref);
    }
}

enum scan_result scan_fetch(struct planner *planner, const struct consumer *consumer,
                            const struct copy *copy, struct send *send)
{
    const struct log_host *log = &planner->log;
    struct slice record;
    enum record_state state = log->record(log->context, copy->ref, &record);
    if (state == RECORD_PENDING) {
        read_ahead(log, consumer->queue, *copy);
        return SCAN_LOADING;
    }
    if (record_is_unreadable(state) &&
        !damaged_note_waiting(planner, consumer, copy->sort_key, state))
        return SCAN_LOADING;
    return state == RECORD_READY && record_message(record, send) ? SCAN_FOUND_COPY : SCAN_NOTHING;
}

struct reading {
    struct key_index *index;
    struct planner *planner;
    const struct consumer *consumer; /* Any that uses the index. */
    size_t *work;
    key_listener *listener;
    void *context;
};

/* False while the copy's record is being read. A copy that is not available is passed over, since
 * it is noted when it becomes so. */
static bool read_copy(const struct reading *reading, const struct copy *copy)
{
    struct send send;
    ++*reading->work;
    enum scan_result result = copy->state <= COPY_RESERVED
                                  ? scan_fetch(reading->planner, reading->consumer, copy, &send)
                                  : SCAN_NOTHING;
    if (result != SCAN_FOUND_COPY)
        return result != SCAN_LOADING;
    *reading->work += send.message.properties.size / 256;
    struct envelope envelope = copy_envelope(copy, reading->planner->fsm->wall_offset_ms);
    uint64_t key =
        selector_key_of_message(reading->index->shape, &send.message, &envelope, VERSION_NEWEST);
    if (key != 0) {
        btree_put(&reading->index->postings, &btree_of_keys,
                  (struct btree_key){key, copy->sort_key});
        reading->listener(reading->context, key, copy->sort_key);
    }
    return true;
}

/* Merges the trees of the states, since a search for each copy would cost more than reading it. */
static enum scan_result build(const struct reading *reading, size_t limit)
{
    struct key_index *index = reading->index;
    const struct message_index *messages = &index->queue->messages;
    struct message_index_iterator iterators[INDEX_HELD];
    struct copy heads[INDEX_HELD];
    for (enum state_index state = 0; state < INDEX_HELD; state++) {
        iterators[state] = (struct message_index_iterator){.sort_key = index->built_to};
        if (!message_index_iterate(messages, state, &iterators[state], &heads[state]))
            heads[state].sort_key = NEVER;
    }
    for (;;) {
        enum state_index next = 0;
        for (enum state_index state = 1; state < INDEX_HELD; state++)
            next = heads[state].sort_key < heads[next].sort_key ? state : next;
        index->built_to = heads[next].sort_key;
        if (index->built_to == NEVER)
            return SCAN_NOTHING;
        if (*reading->work >= limit)
            return SCAN_UNFINISHED;
        if (!read_copy(reading, &heads[next]))
            return SCAN_LOADING;
        if (!message_index_iterate(messages, next, &iterators[next], &heads[next]))
            heads[next].sort_key = NEVER;
    }
}

enum scan_result key_index_read(struct key_index *index, struct planner *planner, bool further,
                                size_t *work, size_t limit, key_listener *listener, void *context)
{
    const uint64_t *id = btree_first(&index->consumers);
    INVARIANT(id != NULL);
    const struct consumer *consumer =
        btree_target(btree_find(&planner->fsm->consumers, key_of(*id)));
    INVARIANT(consumer != NULL);
    struct reading reading = {index, planner, consumer, work, listener, context};
    for (const uint64_t *first; (first = btree_first(&index->pending)) != NULL;) {
        uint64_t sort_key = *first;
        struct copy copy;
        if (*work >= limit)
            return SCAN_UNFINISHED;
        if (!message_index_find(&index->queue->messages, sort_key, &copy))
            ++*work;
        else if (!read_copy(&reading, &copy))
            return SCAN_LOADING;
        btree_take(&index->pending, key_of(sort_key), NULL);
    }
    return further && index->built_to != NEVER ? build(&reading, limit) : SCAN_NOTHING;
}
