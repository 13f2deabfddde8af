#include "fsm/leader/selector_scan.h"

#include "fsm/leader/key_index.h"
#include "fsm/selector/keys.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

#include <stdlib.h>

enum {
    STEP_WORK = 16384,
    TURN_WORK = 512, /* For one consumer, before the next has its turn. */
    PROPOSALS_MAX = 2048,
    PROPOSALS_BYTES = COMMAND_HEAD_BYTES + VARINT_MAX + PROPOSALS_MAX * (VARINT_MAX + 8),
    REVISITS_MAX = 65536,
    INDEXES_MAX = 8,          /* For each queue. */
    KEYS_MAX = 64,            /* Of a consumer that uses an index. */
    KEPT_INDEX_COPIES = 1000, /* An unused index is kept only while its queue holds this many. */
};

/* Exists while the queue has a scanned consumer or an index. */
struct queue_scan {
    const struct queue *queue;
    struct selector_index keyed; /* The consumers that use an index. */
    struct list linear;          /* The others. */
    struct btree awake;          /* Links by turn to the consumers that may find something. */
    struct key_index *indexes[INDEXES_MAX];
    struct btree proposed; /* Sort keys in proposals that are still in flight. */
    uint64_t last_turn;
    bool paused;
    struct list due_link;
};

/* How far the leader has scanned a queue for one consumer. */
struct consumer_scan {
    const struct consumer *consumer;
    struct queue_scan *queue;
    struct key_index *index; /* NULL for a linear scan. */
    struct selector_keys keys;
    struct list linear_link;
    uint64_t turn;                   /* The lowest goes first, and has waited longest for a copy. */
    uint64_t from[PRIORITY_CLASSES]; /* In each class, the first arrival not yet looked at. */
    struct btree revisits;           /* Earlier sort keys that have since become available. */
    uint64_t proposed;               /* How many deliveries are in flight. */
};

struct selector_scans {
    struct btree queues, consumers; /* Links to their scans, by id. */
    struct list due;                /* The queues in which a scan may find something. */
};

/* ---- Following the state ---- */

static struct queue_scan *scan_of_queue(const struct selector_scans *scans,
                                        const struct queue *queue)
{
    return scans->queues.count > 0
               ? btree_target(btree_find(&scans->queues, key_of(queue->base.id)))
               : NULL;
}

static struct consumer_scan *scan_of_consumer(const struct selector_scans *scans, uint64_t id)
{
    return btree_target(btree_find(&scans->consumers, key_of(id)));
}

static void make_due(struct selector_scans *scans, struct queue_scan *queue)
{
    if (list_empty(&queue->due_link))
        list_append(&scans->due, &queue->due_link);
}

/* Also a selector_visitor, whose context it ignores. */
static void wake(void *context, void *item)
{
    (void)context;
    struct consumer_scan *scan = item;
    btree_link(&scan->queue->awake, scan->turn, scan);
}

static void wake_keyed(struct queue_scan *queue)
{
    selector_index_visit(&queue->keyed, NULL, NULL, VERSION_NEWEST, wake, NULL);
}

/* A selector_visitor, whose context is the sort key of a copy that has become available. */
static void offer(void *context, void *item)
{
    struct consumer_scan *scan = item;
    uint64_t sort_key = *(uint64_t *)context;
    uint64_t *from = &scan->from[sort_key_class(sort_key) % PRIORITY_CLASSES];
    if (scan->index != NULL)
        wake(NULL, scan);
    if (sort_key_arrival(sort_key) >= *from)
        return;
    if (scan->revisits.count < REVISITS_MAX)
        btree_put(&scan->revisits, &btree_of_numbers, key_of(sort_key));
    else
        *from = sort_key_arrival(sort_key);
}

static void on_key_read(void *context, uint64_t key, uint64_t sort_key)
{
    selector_index_visit_key(&((struct queue_scan *)context)->keyed, key, offer, &sort_key);
}

/* The index for keys that all have one shape; NULL if there is none and no room for one. */
static struct key_index *find_index(struct queue_scan *queue, const struct selector_keys *keys)
{
    if (keys->count == 0 || keys->count > KEYS_MAX)
        return NULL;
    struct slice shape = keys->items[0].shape;
    for (size_t i = 1; i < keys->count; i++)
        if (!slice_equal(keys->items[i].shape, shape))
            return NULL;
    struct key_index **spare = NULL;
    for (struct key_index **slot = queue->indexes; slot < queue->indexes + INDEXES_MAX; slot++) {
        if (*slot != NULL && slice_equal((*slot)->shape, shape))
            return *slot;
        if (*slot == NULL || (spare == NULL && (*slot)->consumers.count == 0))
            spare = slot;
    }
    if (spare == NULL)
        return NULL;
    if (*spare != NULL)
        key_index_free(*spare);
    return *spare = key_index_new(queue->queue, shape);
}

static struct consumer_scan *start_scan(struct selector_scans *scans,
                                        const struct consumer *consumer)
{
    struct queue_scan *queue = scan_of_queue(scans, consumer->queue);
    if (queue == NULL) {
        queue = must_alloc(sizeof *queue);
        queue->queue = consumer->queue;
        queue->paused = consumer->queue->paused;
        list_init(&queue->linear);
        list_init(&queue->due_link);
        btree_link(&scans->queues, consumer->queue->base.id, queue);
    }
    struct consumer_scan *scan = must_alloc(sizeof *scan);
    *scan =
        (struct consumer_scan){.consumer = consumer, .queue = queue, .turn = ++queue->last_turn};
    list_init(&scan->linear_link);
    selector_keys_find(&scan->keys, consumer->selector);
    scan->index = find_index(queue, &scan->keys);
    if (scan->index != NULL) {
        btree_put(&scan->index->consumers, &btree_of_numbers, key_of(consumer->id));
        selector_index_add(&queue->keyed, consumer->id, consumer->selector, scan);
    } else {
        list_append(&queue->linear, &scan->linear_link);
    }
    btree_link(&scans->consumers, consumer->id, scan);
    return scan;
}

static void end_scan(struct selector_scans *scans, struct consumer_scan *scan)
{
    INVARIANT(btree_take(&scans->consumers, key_of(scan->consumer->id), NULL));
    btree_take(&scan->queue->awake, key_of(scan->turn), NULL);
    if (scan->index != NULL) {
        btree_take(&scan->index->consumers, key_of(scan->consumer->id), NULL);
        selector_index_remove(&scan->queue->keyed, scan->consumer->id, scan->consumer->selector);
    }
    list_remove(&scan->linear_link);
    selector_keys_release(&scan->keys);
    btree_clear(&scan->revisits);
    free(scan);
}

/* An index outlasts its consumers, since a program that waits for replies starts one for each. */
static void drop_unused(struct selector_scans *scans, struct queue_scan *queue, bool all)
{
    bool used = !list_empty(&queue->linear);
    for (struct key_index **slot = queue->indexes; slot < queue->indexes + INDEXES_MAX; slot++) {
        if (*slot != NULL && (*slot)->consumers.count == 0 &&
            (all || queue->queue->messages.count < KEPT_INDEX_COPIES)) {
            key_index_free(*slot);
            *slot = NULL;
        }
        used = used || *slot != NULL;
    }
    if (used)
        return;
    INVARIANT(btree_take(&scans->queues, key_of(queue->queue->base.id), NULL));
    list_remove(&queue->due_link);
    btree_clear(&queue->proposed);
    free(queue);
}

void selector_scans_consumer_changed(struct selector_scans *scans, const struct consumer *consumer)
{
    struct consumer_scan *scan = scan_of_consumer(scans, consumer->id);
    if (!consumer->derived.scanned) {
        end_scan(scans, scan);
        return;
    }
    if (scan == NULL)
        scan = start_scan(scans, consumer);
    wake(NULL, scan);
    make_due(scans, scan->queue);
}

void selector_scans_queue_changed(struct selector_scans *scans, const struct queue *queue)
{
    struct queue_scan *scan = scan_of_queue(scans, queue);
    if (scan == NULL)
        return;
    LIST_EACH(link, &scan->linear)
    {
        wake(NULL, CONTAINER_OF(link, struct consumer_scan, linear_link));
    }
    if (scan->paused && !queue->paused)
        wake_keyed(scan);
    scan->paused = queue->paused;
    make_due(scans, scan);
    drop_unused(scans, scan, false);
}

void selector_scans_queue_deleted(struct selector_scans *scans, const struct queue *queue)
{
    struct queue_scan *scan = scan_of_queue(scans, queue);
    if (scan != NULL)
        drop_unused(scans, scan, true);
}

void selector_scans_copy_available(struct selector_scans *scans, const struct queue *queue,
                                   uint64_t sort_key)
{
    struct queue_scan *scan = scan_of_queue(scans, queue);
    if (scan == NULL)
        return;
    LIST_EACH(link, &scan->linear)
    {
        offer(&sort_key, CONTAINER_OF(link, struct consumer_scan, linear_link));
    }
    for (size_t i = 0; i < INDEXES_MAX; i++)
        if (scan->indexes[i] != NULL && !key_index_note(scan->indexes[i], sort_key))
            wake_keyed(scan);
}

void selector_scans_proposal_applied(struct selector_scans *scans, const struct queue *queue,
                                     uint64_t consumer_id, uint64_t sort_key)
{
    struct queue_scan *queue_scan = scan_of_queue(scans, queue);
    struct consumer_scan *scan = scan_of_consumer(scans, consumer_id);
    if (queue_scan != NULL)
        btree_take(&queue_scan->proposed, key_of(sort_key), NULL);
    if (scan != NULL && scan->proposed > 0) {
        scan->proposed--;
        wake(NULL, scan);
    }
}

struct selector_scans *selector_scans_new(const struct fsm *fsm)
{
    struct selector_scans *scans = must_alloc(sizeof *scans);
    list_init(&scans->due);
    for (const struct btree_link *link = btree_first(&fsm->consumers); link != NULL;
         link = btree_seek(&fsm->consumers, key_of(link->id + 1)))
        if (((const struct consumer *)link->target)->derived.scanned)
            selector_scans_consumer_changed(scans, link->target);
    return scans;
}

void selector_scans_free(struct selector_scans *scans)
{
    while (scans->consumers.count > 0)
        end_scan(scans, btree_target(btree_first(&scans->consumers)));
    while (scans->queues.count > 0)
        drop_unused(scans, btree_target(btree_first(&scans->queues)), true);
    free(scans);
}

/* ---- Scanning for one consumer ---- */

static uint64_t next_from(const struct consumer_scan *scan, uint64_t from)
{
    enum state_index index;
    if (scan->index == NULL)
        return consumer_next_sort_key(scan->consumer, from, true, &index);
    uint64_t sort_key = NEVER;
    for (size_t i = 0; i < scan->keys.count; i++)
        sort_key = lesser(sort_key, key_index_next(scan->index, scan->keys.items[i].hash, from));
    return sort_key;
}

/* The first sort key that is still to be looked at, or NEVER. */
static uint64_t next_candidate(const struct consumer_scan *scan)
{
    const uint64_t *revisit = btree_first(&scan->revisits);
    uint64_t sort_key = NEVER;
    for (unsigned priority_class = 0; priority_class < PRIORITY_CLASSES;) {
        sort_key = next_from(scan, sort_key_of(priority_class, scan->from[priority_class]));
        if (sort_key == NEVER || sort_key_class(sort_key) == priority_class)
            break;
        priority_class = sort_key_class(sort_key);
    }
    return lesser(revisit ? *revisit : NEVER, sort_key);
}

static void move_past(struct consumer_scan *scan, uint64_t sort_key)
{
    if (!btree_take(&scan->revisits, key_of(sort_key), NULL))
        scan->from[sort_key_class(sort_key)] = sort_key_arrival(sort_key) + 1;
}

static enum scan_result match(struct planner *planner, const struct consumer *consumer,
                              const struct copy *copy, size_t *work)
{
    if (consumer->selector == NULL)
        return SCAN_FOUND_COPY;
    struct copy whole = *copy;
    struct whole_history history = {0};
    struct send send;
    enum scan_result result = SCAN_LOADING;
    if (copy->attempts_ref == 0 || !selector_reads_attempts(consumer->selector) ||
        attempts_complete(&planner->log, &whole, &history))
        result = scan_fetch(planner, consumer, copy, &send);
    if (result == SCAN_FOUND_COPY) {
        struct envelope envelope = copy_envelope(&whole, planner->fsm->wall_offset_ms);
        *work += selector_work(consumer->selector, &send.message);
        /* A scan does not look again at what it has passed, so its rules must not change under it.
         */
        if (!selector_matches(consumer->selector, &send.message, &envelope, VERSION_NEWEST))
            result = SCAN_NOTHING;
    }
    buffer_release(&history.attempts);
    return result;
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

/* Gives the next candidate, once the index has read every copy that could come before it. */
static enum scan_result next_in_order(struct planner *planner, struct consumer_scan *scan,
                                      uint64_t *sort_key, size_t *work, size_t limit)
{
    *sort_key = next_candidate(scan);
    uint64_t frontier = scan->index != NULL ? key_index_frontier(scan->index) : NEVER;
    if (frontier != NEVER && *sort_key >= frontier) {
        enum scan_result result =
            key_index_read(scan->index, planner, true, work, limit, on_key_read, scan->queue);
        *sort_key = next_candidate(scan);
        if (result != SCAN_NOTHING && *sort_key >= key_index_frontier(scan->index))
            return result;
    }
    return *sort_key != NEVER ? SCAN_FOUND_COPY : SCAN_NOTHING;
}

/* Finds a consumer's next copy. At an isolated copy it waits until the consumer holds nothing. */
static enum scan_result find(struct planner *planner, struct consumer_scan *scan,
                             uint64_t *sort_key, size_t *work)
{
    const struct consumer *consumer = scan->consumer;
    if (consumer->queue->paused || consumer_room(consumer) <= scan->proposed)
        return SCAN_NOTHING;
    for (size_t limit = *work + TURN_WORK; *work < limit; move_past(scan, *sort_key)) {
        enum scan_result result = next_in_order(planner, scan, sort_key, work, limit);
        if (result != SCAN_FOUND_COPY)
            return result;
        ++*work;
        struct copy copy;
        if (!is_available(scan, *sort_key, &copy))
            continue;
        result = match(planner, consumer, &copy, work);
        if (result == SCAN_NOTHING)
            continue;
        if (result == SCAN_FOUND_COPY && copy.isolated &&
            (scan->proposed > 0 || !isolation_is_possible(consumer)))
            return SCAN_NOTHING;
        return result;
    }
    return SCAN_UNFINISHED;
}

/* ---- Taking turns ---- */

static void propose(struct planner *planner, struct consumer_scan *scan, uint64_t sort_key)
{
    move_past(scan, sort_key);
    scan->proposed++;
    for (size_t i = 0; scan->index != NULL && i < scan->keys.count; i++)
        btree_take(&scan->index->postings, (struct btree_key){scan->keys.items[i].hash, sort_key},
                   NULL);
    btree_put(&scan->queue->proposed, &btree_of_numbers, key_of(sort_key));
    put_varint(&planner->bytes, scan->consumer->id);
    put_u64(&planner->bytes, sort_key);
}

/* Has the indexes read the copies that have become available, which wakes their consumers. */
static enum scan_result read_pending(struct planner *planner, struct queue_scan *queue,
                                     size_t *work)
{
    enum scan_result outcome = SCAN_NOTHING;
    for (size_t i = 0; i < INDEXES_MAX; i++) {
        struct key_index *index = queue->indexes[i];
        if (index == NULL || index->consumers.count == 0)
            continue;
        enum scan_result result =
            key_index_read(index, planner, false, work, *work + STEP_WORK / 2, on_key_read, queue);
        outcome = result > outcome ? result : outcome;
    }
    return outcome;
}

/* Gives the consumers that are awake a turn each, one copy at a time. A consumer that has had a
 * copy goes to the back, and one that has found nothing goes to sleep. */
static enum scan_result scan_queue(struct planner *planner, struct queue_scan *queue, size_t *work)
{
    enum scan_result outcome = read_pending(planner, queue, work);
    size_t proposals = 0, limit = greater(STEP_WORK, *work + TURN_WORK);
    uint64_t turn = 0;
    for (struct consumer_scan *scan;
         (scan = btree_target(btree_seek(&queue->awake, key_of(turn + 1)))) != NULL;) {
        if (++*work >= limit || proposals == PROPOSALS_MAX)
            return SCAN_UNFINISHED;
        turn = scan->turn;
        uint64_t sort_key;
        enum scan_result result = find(planner, scan, &sort_key, work);
        if (result == SCAN_FOUND_COPY && proposals++ == 0 &&
            !planner_begin(planner, 1, PROPOSALS_BYTES))
            return SCAN_LOADING;
        if (result == SCAN_LOADING) {
            outcome = result > outcome ? result : outcome;
            continue;
        }
        btree_take(&queue->awake, key_of(turn), NULL);
        if (result == SCAN_FOUND_COPY)
            propose(planner, scan, sort_key);
        if (result != SCAN_NOTHING) {
            scan->turn = ++queue->last_turn;
            wake(NULL, scan);
        }
    }
    /* An index that was read on the way may have woken a consumer whose turn had passed. */
    return outcome == SCAN_NOTHING && queue->awake.count > 0 ? SCAN_UNFINISHED : outcome;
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
        if (result != SCAN_NOTHING)
            list_append(&unfinished, &queue->due_link);
        more = more || result == SCAN_UNFINISHED;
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
    make_due(planner->scans, scan->queue);
    return scan->proposed == 0 && find(planner, scan, &sort_key, &work) == SCAN_NOTHING;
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
