#include "fsm/leader/selector_scan.h"

#include "fsm/command.h"
#include "fsm/queue/consumer.h"
#include "fsm/queue/delivery.h"
#include "fsm/queue/isolation.h"
#include "fsm/queue/queue.h"
#include "fsm/session.h"
#include "wire/base/alloc.h"
#include "wire/base/units.h"
#include "wire/field.h"

#include <stdlib.h>

enum {
    STEP_WORK = 16384,
    TURN_WORK = 512, /* For one consumer, before the next has its turn. */
    NAMED_MAX = 2048,
    NAMED_BYTES = COMMAND_HEAD_BYTES + VARINT_MAX + NAMED_MAX * (VARINT_MAX + 8),
    AGAIN_MAX = 65536,
    READ_AHEAD_ENTRIES = 4,
};

enum scan_result {
    FOUND,
    NOTHING, /* Until the queue or the consumer changes. */
    LOADING,
    UNFINISHED,
};

void selector_scan_enable(struct consumer *consumer, bool enabled)
{
    if (enabled) {
        consumer->scan = must_alloc(sizeof *consumer->scan);
        list_append(&consumer->queue->scanning_consumers, &consumer->scanning_link);
        return;
    }
    btree_clear(&consumer->scan->again);
    free(consumer->scan);
    consumer->scan = NULL;
    list_remove(&consumer->scanning_link);
}

void selector_scan_restart(struct consumer *consumer)
{
    if (consumer->scan != NULL) {
        btree_clear(&consumer->scan->again);
        *consumer->scan = (struct selector_scan){0};
    }
}

void selector_scan_offer(struct queue *queue, uint64_t sort_key)
{
    LIST_EACH(link, &queue->scanning_consumers)
    {
        struct selector_scan *scan = CONTAINER_OF(link, struct consumer, scanning_link)->scan;
        uint64_t *from = &scan->from[sort_key_class(sort_key) % PRIORITY_CLASSES];
        if (sort_key_arrival(sort_key) >= *from)
            continue;
        if (scan->again.count < AGAIN_MAX)
            btree_put(&scan->again, &btree_of_numbers, key_of(sort_key));
        else
            *from = sort_key_arrival(sort_key);
    }
}

void selector_scan_arrived(struct queue *queue, struct consumer *consumer, uint64_t sort_key)
{
    btree_take(&queue->proposed, key_of(sort_key), NULL);
    if (consumer != NULL && consumer->scan != NULL && consumer->scan->named > 0)
        consumer->scan->named--;
}

/* The first available place that has not been looked at, or NEVER. */
static uint64_t next_unseen(const struct consumer *consumer)
{
    enum state_index index;
    for (unsigned priority_class = 0; priority_class < PRIORITY_CLASSES;) {
        uint64_t from = sort_key_of(priority_class, consumer->scan->from[priority_class]);
        uint64_t sort_key = delivery_next_sort_key(consumer, from, &index);
        if (sort_key == NEVER || sort_key_class(sort_key) == priority_class)
            return sort_key;
        priority_class = sort_key_class(sort_key);
    }
    return NEVER;
}

static uint64_t next_candidate(const struct consumer *consumer)
{
    const uint64_t *again = btree_first(&consumer->scan->again);
    return lesser(again ? *again : NEVER, next_unseen(consumer));
}

static void pass(struct selector_scan *scan, uint64_t sort_key)
{
    uint64_t *from = &scan->from[sort_key_class(sort_key)];
    if (!btree_take(&scan->again, key_of(sort_key), NULL))
        *from = sort_key_arrival(sort_key) + 1;
}

/* The entries that follow in the log are not always those that follow in the queue. */
static void read_ahead(const struct planner *planner, const struct queue *queue, struct copy copy)
{
    for (size_t i = 0; i < READ_AHEAD_ENTRIES; i++) {
        uint64_t next_entry = (copy.sort_key | (RECORDS_PER_ENTRY_MAX - 1)) + 1;
        if (!message_index_next(&queue->messages, next_entry, &copy))
            return;
        planner->host.read_ahead(planner->context, copy.ref);
    }
}

static enum scan_result match(const struct planner *planner, const struct consumer *consumer,
                              const struct copy *copy, size_t *work)
{
    if (consumer->selector == NULL)
        return FOUND;
    struct slice record;
    enum record_state state = planner->host.record(planner->context, copy->ref, &record);
    if (state == RECORD_PENDING) {
        read_ahead(planner, consumer->queue, *copy);
        return LOADING;
    }
    struct send send;
    if (state == RECORD_GONE || !record_message(record, &send))
        return NOTHING;
    struct envelope envelope = copy_envelope(copy);
    *work += (1 + send.message.properties.size / 256) *
             (1 + selector_text(consumer->selector).size / 64);
    /* A scan does not look again at what it has passed, so its rules must not change under it. */
    return selector_matches(consumer->selector, &send.message, &envelope, VERSION_NEWEST) ? FOUND
                                                                                          : NOTHING;
}

static bool is_free_for(const struct consumer *consumer, uint64_t sort_key, struct copy *copy)
{
    const struct queue *queue = consumer->queue;
    enum state_index index;
    return delivery_next_sort_key(consumer, sort_key, &index) == sort_key &&
           btree_find(&queue->proposed, key_of(sort_key)) == NULL &&
           btree_find(&consumer->seen, key_of(sort_key)) == NULL &&
           message_index_next_in(&queue->messages, index, sort_key, copy);
}

/* Finds a consumer's next copy. At one that must go alone it waits until it holds nothing. */
static enum scan_result find(const struct planner *planner, const struct consumer *consumer,
                             uint64_t *sort_key, size_t *work)
{
    struct selector_scan *scan = consumer->scan;
    if (consumer->queue->paused || consumer_room(consumer) <= scan->named)
        return NOTHING;
    for (size_t limit = *work + TURN_WORK; *work < limit; pass(scan, *sort_key)) {
        *sort_key = next_candidate(consumer);
        if (*sort_key == NEVER)
            return NOTHING;
        ++*work;
        struct copy copy;
        if (!is_free_for(consumer, *sort_key, &copy))
            continue;
        enum scan_result finding = match(planner, consumer, &copy, work);
        if (finding == NOTHING)
            continue;
        if (finding == FOUND && copy.isolated &&
            (scan->named > 0 || !isolation_is_possible(consumer)))
            return NOTHING;
        return finding;
    }
    return UNFINISHED;
}

static void name(struct planner *planner, struct consumer *consumer, uint64_t sort_key)
{
    pass(consumer->scan, sort_key);
    consumer->scan->named++;
    btree_put(&consumer->queue->proposed, &btree_of_numbers, key_of(sort_key));
    put_varint(&planner->bytes, consumer->id);
    put_u64(&planner->bytes, sort_key);
}

/* Gives each searcher a turn, one copy at a time, until a whole round finds nothing. The list turns
 * as it goes, so that the next search starts where this one stopped. */
static enum scan_result scan_queue(struct planner *planner, struct queue *queue, size_t *work)
{
    enum scan_result result = NOTHING;
    struct list *idle_since = NULL;
    size_t named = 0;
    size_t turns = 0;
    while (!list_empty(&queue->scanning_consumers) &&
           queue->scanning_consumers.next != idle_since) {
        if (*work >= STEP_WORK || named == NAMED_MAX || (named > 0 && ++turns > 4 * STEP_WORK))
            return UNFINISHED;
        struct list *link = queue->scanning_consumers.next;
        struct consumer *consumer = CONTAINER_OF(link, struct consumer, scanning_link);
        uint64_t sort_key;
        enum scan_result finding = find(planner, consumer, &sort_key, work);
        if (finding == FOUND && named++ == 0 && !planner_begin(planner, 1, NAMED_BYTES))
            return LOADING;
        if (finding == FOUND)
            name(planner, consumer, sort_key);
        if (finding == LOADING)
            result = LOADING;
        if (finding == FOUND || finding == UNFINISHED)
            idle_since = NULL;
        else if (idle_since == NULL)
            idle_since = link;
        list_append(&queue->scanning_consumers, link);
    }
    return result;
}

static enum scan_result scan_and_log(struct planner *planner, struct queue *queue, size_t *work)
{
    planner->bytes.size = 0;
    put_varint(&planner->bytes, queue->base.id);
    size_t empty = planner->bytes.size;
    enum scan_result finding = scan_queue(planner, queue, work);
    if (planner->bytes.size > empty)
        planner_add(planner, COMMAND_DELIVER_PROPOSED, buffer_slice(&planner->bytes));
    return finding;
}

bool selector_scan_step(struct planner *planner)
{
    struct list *unscanned = &planner->fsm->unscanned;
    struct list later_ones;
    list_init(&later_ones);
    size_t work = 0;
    bool more = false;
    while (!list_empty(unscanned) && work++ < STEP_WORK) {
        struct queue *queue = CONTAINER_OF(unscanned->next, struct queue, unscanned);
        enum scan_result finding = scan_and_log(planner, queue, &work);
        list_remove(&queue->unscanned);
        if (finding != NOTHING)
            list_append(&later_ones, &queue->unscanned);
        more = more || finding == UNFINISHED;
    }
    more = more || !list_empty(unscanned);
    list_splice(unscanned, &later_ones);
    return more;
}

static bool has_had_all(struct planner *planner, const struct consumer *consumer)
{
    const struct queue *queue = consumer->queue;
    if (queue == NULL || queue->paused || consumer_room(consumer) == 0)
        return true;
    const struct btree_key *timer = btree_first(&queue->timers);
    if (timer != NULL && timer->high <= planner->host.time_ms(planner->context) &&
        !planner->fsm->restoring && consumer->held.count == 0)
        return false;
    if (consumer->scan == NULL)
        return !queue->dispatchable;
    uint64_t sort_key;
    size_t work = 0;
    return consumer->scan->named == 0 && find(planner, consumer, &sort_key, &work) == NOTHING;
}

enum plan planner_poll(struct planner *planner, const struct caller *caller,
                       const struct call *call, struct buffer *answer)
{
    const struct session *session = session_find(planner->fsm, caller->session);
    uint64_t number = 0;
    bool named = units_parse_count(field_string(call->arguments, "consumer"), &number);
    const struct consumer *consumer = session && named ? consumer_by_number(session, number) : NULL;
    if (consumer == NULL) {
        struct problem problem;
        put_u8(answer, (uint8_t)consumer_refuse_unknown(number, &problem));
        put_raw(answer, problem.text, strlen(problem.text));
        return PLAN_DONE;
    }
    if (!has_had_all(planner, consumer))
        return PLAN_WAIT;
    put_u8(answer, REFUSAL_NONE);
    put_bytes(answer, (struct slice){0});
    return PLAN_DONE;
}
