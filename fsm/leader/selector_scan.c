#include "fsm/leader/selector_scan.h"

#include "fsm/leader/damaged.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

#include <stdlib.h>

enum {
    STEP_WORK = 16384,
    TURN_WORK = 512, /* For one consumer, before the next has its turn. */
    PROPOSALS_MAX = 2048,
    PROPOSALS_BYTES = COMMAND_HEAD_BYTES + VARINT_MAX + PROPOSALS_MAX * (VARINT_MAX + 8),
    REVISITS_MAX = 65536,
    READ_AHEAD_ENTRIES = 4,
};

enum scan_result {
    FOUND,
    NOTHING, /* Until the queue or the consumer changes. */
    LOADING,
    UNFINISHED,
};

/* Exists while the queue has a scanned consumer. */
struct queue_scan {
    const struct queue *queue;
    struct list consumers; /* The next to have a turn is first. */
    struct btree proposed; /* Sort keys in proposals that are still in flight. */
    struct list due_link;
};

/* How far the leader has scanned a queue for one consumer. */
struct consumer_scan {
    const struct consumer *consumer;
    struct queue_scan *queue;
    struct list link;
    uint64_t from[PRIORITY_CLASSES]; /* In each class, the first arrival not yet looked at. */
    struct btree revisits;           /* Earlier sort keys that have since become available. */
    uint64_t proposed;               /* How many deliveries are in flight. */
};

struct selector_scans {
    struct fsm_local *registry;
    struct btree queues, consumers; /* Links to their scans, by id. */
    struct list due;                /* The queues in which a scan may find something. */
};

/* ---- Following the state ---- */

static struct queue_scan *scan_of_queue(const struct selector_scans *scans,
                                        const struct queue *queue)
{
    return btree_target(btree_find(&scans->queues, key_of(queue->base.id)));
}

static struct consumer_scan *scan_of_consumer(const struct selector_scans *scans, uint64_t id)
{
    return btree_target(btree_find(&scans->consumers, key_of(id)));
}

static void on_queue_changed(void *context, const struct queue *queue)
{
    struct selector_scans *scans = context;
    struct queue_scan *scan = scan_of_queue(scans, queue);
    if (list_empty(&scan->due_link))
        list_append(&scans->due, &scan->due_link);
}

static void start_scan(struct selector_scans *scans, const struct consumer *consumer)
{
    struct queue_scan *queue = scan_of_queue(scans, consumer->queue);
    if (queue == NULL) {
        queue = must_alloc(sizeof *queue);
        queue->queue = consumer->queue;
        list_init(&queue->consumers);
        list_init(&queue->due_link);
        btree_link(&scans->queues, consumer->queue->base.id, queue);
    }
    struct consumer_scan *scan = must_alloc(sizeof *scan);
    scan->consumer = consumer;
    scan->queue = queue;
    list_init(&scan->link);
    list_append(&queue->consumers, &scan->link);
    btree_link(&scans->consumers, consumer->id, scan);
    on_queue_changed(scans, consumer->queue);
}

static void end_scan(struct selector_scans *scans, struct consumer_scan *scan)
{
    struct queue_scan *queue = scan->queue;
    INVARIANT(btree_take(&scans->consumers, key_of(scan->consumer->id), NULL));
    list_remove(&scan->link);
    btree_clear(&scan->revisits);
    free(scan);
    if (!list_empty(&queue->consumers))
        return;
    INVARIANT(btree_take(&scans->queues, key_of(queue->queue->base.id), NULL));
    list_remove(&queue->due_link);
    btree_clear(&queue->proposed);
    free(queue);
}

static void on_consumer_changed(void *context, const struct consumer *consumer)
{
    if (consumer_is_scanned(consumer))
        start_scan(context, consumer);
    else
        end_scan(context, scan_of_consumer(context, consumer->id));
}

static void on_copy_available(void *context, const struct queue *queue, uint64_t sort_key)
{
    LIST_EACH(link, &scan_of_queue(context, queue)->consumers)
    {
        struct consumer_scan *scan = CONTAINER_OF(link, struct consumer_scan, link);
        uint64_t *from = &scan->from[sort_key_class(sort_key) % PRIORITY_CLASSES];
        if (sort_key_arrival(sort_key) >= *from)
            continue;
        if (scan->revisits.count < REVISITS_MAX)
            btree_put(&scan->revisits, &btree_of_numbers, key_of(sort_key));
        else
            *from = sort_key_arrival(sort_key);
    }
}

static void on_proposal_applied(void *context, const struct queue *queue, uint64_t consumer_id,
                                uint64_t sort_key)
{
    struct queue_scan *queue_scan = scan_of_queue(context, queue);
    struct consumer_scan *scan = scan_of_consumer(context, consumer_id);
    if (queue_scan != NULL)
        btree_take(&queue_scan->proposed, key_of(sort_key), NULL);
    if (scan != NULL && scan->proposed > 0)
        scan->proposed--;
}

struct selector_scans *selector_scans_new(struct fsm *fsm)
{
    static const struct fsm_observer observer = {on_consumer_changed, on_queue_changed,
                                                 on_copy_available, on_proposal_applied};
    struct selector_scans *scans = must_alloc(sizeof *scans);
    list_init(&scans->due);
    INVARIANT(fsm->local.observer == NULL);
    scans->registry = &fsm->local;
    scans->registry->observer = &observer;
    scans->registry->observer_context = scans;
    for (const struct btree_link *link = btree_first(&fsm->consumers); link != NULL;
         link = btree_seek(&fsm->consumers, key_of(link->id + 1)))
        if (consumer_is_scanned(link->target))
            start_scan(scans, link->target);
    return scans;
}

void selector_scans_free(struct selector_scans *scans)
{
    scans->registry->observer = NULL;
    while (scans->consumers.count > 0)
        end_scan(scans, btree_target(btree_first(&scans->consumers)));
    free(scans);
}

/* ---- Scanning for one consumer ---- */

/* The first available sort key that has not been looked at, or NEVER. */
static uint64_t next_unseen(const struct consumer_scan *scan)
{
    enum state_index index;
    for (unsigned priority_class = 0; priority_class < PRIORITY_CLASSES;) {
        uint64_t from = sort_key_of(priority_class, scan->from[priority_class]);
        uint64_t sort_key = consumer_next_sort_key(scan->consumer, from, true, &index);
        if (sort_key == NEVER || sort_key_class(sort_key) == priority_class)
            return sort_key;
        priority_class = sort_key_class(sort_key);
    }
    return NEVER;
}

static uint64_t next_candidate(const struct consumer_scan *scan)
{
    const uint64_t *revisit = btree_first(&scan->revisits);
    return lesser(revisit ? *revisit : NEVER, next_unseen(scan));
}

static void move_past(struct consumer_scan *scan, uint64_t sort_key)
{
    if (!btree_take(&scan->revisits, key_of(sort_key), NULL))
        scan->from[sort_key_class(sort_key)] = sort_key_arrival(sort_key) + 1;
}

/* The entries that follow in the log are not always those that follow in the queue. */
static void read_ahead(const struct planner *planner, const struct queue *queue, struct copy copy)
{
    for (size_t i = 0; i < READ_AHEAD_ENTRIES; i++) {
        uint64_t next_entry = (copy.sort_key | (RECORDS_PER_ENTRY_MAX - 1)) + 1;
        if (!message_index_next(&queue->messages, next_entry, &copy))
            return;
        planner->log.read_ahead(planner->log.context, copy.ref);
    }
}

static enum scan_result match(struct planner *planner, const struct consumer *consumer,
                              const struct copy *copy, size_t *work)
{
    if (consumer->selector == NULL)
        return FOUND;
    struct slice record;
    enum record_state state = planner->log.record(planner->log.context, copy->ref, &record);
    if (state == RECORD_PENDING) {
        read_ahead(planner, consumer->queue, *copy);
        return LOADING;
    }
    if (record_is_unreadable(state))
        return damaged_note_waiting(planner, consumer, copy->sort_key, state) ? NOTHING : LOADING;
    struct send send;
    if (state == RECORD_GONE || !record_message(record, &send))
        return NOTHING;
    struct envelope envelope = copy_envelope(copy, planner->fsm->wall_offset_ms);
    *work += (1 + send.message.properties.size / 256) *
             (1 + selector_text(consumer->selector).size / 64);
    /* A scan does not look again at what it has passed, so its rules must not change under it. */
    return selector_matches(consumer->selector, &send.message, &envelope, VERSION_NEWEST) ? FOUND
                                                                                          : NOTHING;
}

static bool is_available(const struct consumer_scan *scan, uint64_t sort_key, struct copy *copy)
{
    const struct consumer *consumer = scan->consumer;
    enum state_index index;
    return consumer_next_sort_key(consumer, sort_key, true, &index) == sort_key &&
           btree_find(&scan->queue->proposed, key_of(sort_key)) == NULL &&
           btree_find(&consumer->seen, key_of(sort_key)) == NULL &&
           message_index_next_in(&consumer->queue->messages, index, sort_key, copy);
}

/* Finds a consumer's next copy. At an isolated copy it waits until the consumer holds nothing. */
static enum scan_result find(struct planner *planner, struct consumer_scan *scan,
                             uint64_t *sort_key, size_t *work)
{
    const struct consumer *consumer = scan->consumer;
    if (consumer->queue->paused || consumer_room(consumer) <= scan->proposed)
        return NOTHING;
    for (size_t limit = *work + TURN_WORK; *work < limit; move_past(scan, *sort_key)) {
        *sort_key = next_candidate(scan);
        if (*sort_key == NEVER)
            return NOTHING;
        ++*work;
        struct copy copy;
        if (!is_available(scan, *sort_key, &copy))
            continue;
        enum scan_result result = match(planner, consumer, &copy, work);
        if (result == NOTHING)
            continue;
        if (result == FOUND && copy.isolated &&
            (scan->proposed > 0 || !isolation_is_possible(consumer)))
            return NOTHING;
        return result;
    }
    return UNFINISHED;
}

/* ---- Taking turns ---- */

static void propose(struct planner *planner, struct consumer_scan *scan, uint64_t sort_key)
{
    move_past(scan, sort_key);
    scan->proposed++;
    btree_put(&scan->queue->proposed, &btree_of_numbers, key_of(sort_key));
    put_varint(&planner->bytes, scan->consumer->id);
    put_u64(&planner->bytes, sort_key);
}

/* Gives each consumer a turn, one copy at a time, until a whole round finds nothing. The list
 * rotates as it goes, so that the next step starts where this one stopped. */
static enum scan_result scan_queue(struct planner *planner, struct queue_scan *queue, size_t *work)
{
    enum scan_result outcome = NOTHING;
    const struct list *idle_since = NULL;
    size_t proposals = 0, turns = 0;
    while (queue->consumers.next != idle_since) {
        if (*work >= STEP_WORK || proposals == PROPOSALS_MAX ||
            (proposals > 0 && ++turns > 4 * STEP_WORK))
            return UNFINISHED;
        struct consumer_scan *scan =
            CONTAINER_OF(queue->consumers.next, struct consumer_scan, link);
        uint64_t sort_key;
        enum scan_result result = find(planner, scan, &sort_key, work);
        if (result == FOUND && proposals++ == 0 && !planner_begin(planner, 1, PROPOSALS_BYTES))
            return LOADING;
        if (result == FOUND)
            propose(planner, scan, sort_key);
        if (result == LOADING)
            outcome = LOADING;
        if (result == FOUND || result == UNFINISHED)
            idle_since = NULL;
        else if (idle_since == NULL)
            idle_since = &scan->link;
        list_append(&queue->consumers, &scan->link);
    }
    return outcome;
}

static enum scan_result scan_and_log(struct planner *planner, struct queue_scan *queue,
                                     size_t *work)
{
    planner->bytes.size = 0;
    put_varint(&planner->bytes, queue->queue->base.id);
    size_t empty = planner->bytes.size;
    enum scan_result result = scan_queue(planner, queue, work);
    if (planner->bytes.size > empty)
        planner_add(planner, COMMAND_DELIVER_PROPOSED, buffer_slice(&planner->bytes));
    return result;
}

bool selector_scans_step(struct planner *planner)
{
    struct list *due = &planner->scans->due;
    struct list unfinished;
    list_init(&unfinished);
    size_t work = 0;
    bool more = false;
    while (!list_empty(due) && work++ < STEP_WORK) {
        struct queue_scan *queue = CONTAINER_OF(due->next, struct queue_scan, due_link);
        enum scan_result result = scan_and_log(planner, queue, &work);
        list_remove(&queue->due_link);
        if (result != NOTHING)
            list_append(&unfinished, &queue->due_link);
        more = more || result == UNFINISHED;
    }
    more = more || !list_empty(due);
    list_splice(due, &unfinished);
    return more;
}

static bool has_had_all(struct planner *planner, const struct consumer *consumer, uint64_t now_ms)
{
    const struct queue *queue = consumer->queue;
    if (queue == NULL || queue->paused || consumer_room(consumer) == 0)
        return true;
    if (timer_first_ms(&queue->derived.timers) <= now_ms && !planner->fsm->restoring &&
        consumer->held.count == 0)
        return false;
    struct consumer_scan *scan = scan_of_consumer(planner->scans, consumer->id);
    if (scan == NULL)
        return !queue->dispatchable;
    uint64_t sort_key;
    size_t work = 0;
    return scan->proposed == 0 && find(planner, scan, &sort_key, &work) == NOTHING;
}

bool selector_scans_poll(struct planner *planner, struct task *task)
{
    const struct session *session = session_find(task->fsm, task->caller->session);
    uint64_t number = task_count(task, "consumer", NEVER);
    const struct consumer *consumer = session ? consumer_by_number(session, number) : NULL;
    if (consumer == NULL)
        return task_passed(task, consumer_refuse_unknown(number, &task->problem));
    task->waiting = !has_had_all(planner, consumer, planner->log.time_ms(planner->log.context));
    return true;
}
