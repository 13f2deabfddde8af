#include "fsm/queue/delivery.h"

#include "fsm/leader/selector_scan.h"
#include "fsm/queue/consumer.h"
#include "fsm/queue/lease.h"
#include "fsm/queue/transition.h"
#include "fsm/timer.h"

enum {
    DELIVER_WORK = 12288,
    SLICE_WORK = 512,
    QUICK_WORK = 64, /* A queue that delivers this much at once is being drained. */
    FORESEEN_COPIES = 1024,
    FORESEEN_BYTES = 2 << 20,
};

static bool has_ready(const struct queue *queue)
{
    return queue->stock.counts[COPY_READY] > 0;
}

static bool has_alone(const struct queue *queue)
{
    return queue->stock.counts[COPY_ALONE] > 0;
}

void deliver_set_hungry(struct fsm *fsm, struct queue *queue, bool hungry)
{
    if (hungry && !queue->hungry)
        tree_link(&fsm->hungry, queue->as.id, queue);
    if (!hungry && queue->hungry)
        tree_take(&fsm->hungry, key_of(queue->as.id), NULL);
    queue->hungry = hungry;
}

static void set_draining(struct fsm *fsm, struct queue *queue, uint64_t id)
{
    struct consumer *consumer = consumer_by_id(fsm, id != 0 ? id : queue->draining);
    queue->draining = id;
    if (consumer != NULL)
        consumer_refresh(fsm, consumer);
}

void deliver_review(struct fsm *fsm, struct queue *queue)
{
    if (queue->draining != 0 && !has_alone(queue))
        set_draining(fsm, queue, 0);
    bool wanted = queue->favoured.count > 0 ||
                  (queue->open.count > 0 && (has_ready(queue) || has_alone(queue)));
    deliver_set_hungry(fsm, queue, wanted && !queue->paused);
    if (!list_empty(&queue->searchers) && list_empty(&queue->unsearched))
        list_append(&fsm->unsearched, &queue->unsearched);
}

static inline void prefer(const struct tree *places, uint64_t from, enum shelf candidate,
                          uint64_t *best, enum shelf *shelf)
{
    if (places->count == 0)
        return;
    const uint64_t *place = from == 0 ? tree_first(places) : tree_seek(places, key_of(from));
    if (place != NULL && *place < *best) {
        *best = *place;
        *shelf = candidate;
    }
}

static inline uint64_t next_place(const struct consumer *consumer, uint64_t from, bool alone_too,
                                  enum shelf *shelf)
{
    const struct tree *shelves = consumer->queue->stock.shelves;
    uint64_t best = NEVER;
    *shelf = SHELF_PLAIN;
    prefer(&shelves[SHELF_PLAIN], from, SHELF_PLAIN, &best, shelf);
    prefer(&shelves[SHELF_NUMBERED], from, SHELF_NUMBERED, &best, shelf);
    prefer(&shelves[SHELF_READY], from, SHELF_READY, &best, shelf);
    prefer(&consumer->reserved, from, SHELF_ASIDE, &best, shelf);
    if (alone_too)
        prefer(&shelves[SHELF_ALONE], from, SHELF_ALONE, &best, shelf);
    return best;
}

uint64_t deliver_next_place(const struct consumer *consumer, uint64_t from, enum shelf *shelf)
{
    return next_place(consumer, from, true, shelf);
}

/* Returns about how much work it was. */
static size_t hand_over(struct fsm *fsm, struct consumer *consumer, enum shelf shelf,
                        uint64_t place)
{
    struct copy copy;
    flow_lift(fsm, consumer->queue, shelf, place, &copy);
    if (copy_has_expired(&copy, fsm->now_ms))
        return 4 * (1 + dead_letter(fsm, consumer->queue, copy, DEAD_EXPIRED));
    lease_begin(fsm, consumer, &copy);
    consumer_refresh(fsm, consumer);
    return 1;
}

static bool must_wait_alone(const struct consumer *consumer, enum shelf shelf, uint64_t place)
{
    if (shelf < SHELF_ALONE || consumer_may_try(consumer))
        return false;
    const struct copy *copy = tree_find(&consumer->queue->stock.shelves[shelf], key_of(place));
    return copy->alone;
}

/* Gives an open consumer its next copy, or stops feeding it if that one has to go alone. Returns 0
 * if there is nothing for it. */
static size_t feed(struct fsm *fsm, struct consumer *consumer)
{
    struct queue *queue = consumer->queue;
    enum shelf shelf;
    bool alone_too = has_alone(queue) && consumer->session->trying == NULL &&
                     (consumer->held.count == 0 || queue->draining == 0);
    uint64_t place = next_place(consumer, 0, alone_too, &shelf);
    if (place == NEVER)
        return 0;
    if (!must_wait_alone(consumer, shelf, place))
        return hand_over(fsm, consumer, shelf, place);
    if (shelf == SHELF_ALONE) {
        set_draining(fsm, queue, consumer->id);
    } else {
        consumer->solo = true;
        consumer_refresh(fsm, consumer);
    }
    return 1;
}

/* Round and round by id. */
static void *next_in_turn(const struct tree *links, uint64_t *turn)
{
    const struct tree_link *link = links->count > 1 ? tree_seek(links, key_of(*turn + 1)) : NULL;
    if (link == NULL)
        link = tree_first(links);
    *turn = link->id;
    return link->target;
}

/* Returns its work, which is below `limit` only if the queue can deliver no more. */
static size_t serve(struct fsm *fsm, struct queue *queue, size_t limit)
{
    size_t work = 0;
    size_t passed_over = 0;
    while (work < limit) {
        if (queue->draining != 0 && !has_alone(queue))
            set_draining(fsm, queue, 0);
        const struct tree *takers =
            has_ready(queue) || has_alone(queue) ? &queue->open : &queue->favoured;
        if (passed_over >= takers->count)
            break;
        size_t done = feed(fsm, next_in_turn(takers, &queue->turn));
        passed_over = done > 0 ? 0 : passed_over + 1;
        work += done;
    }
    return work;
}

static void foresee_shelf(struct fsm *fsm, const struct stock *stock, enum shelf shelf)
{
    struct stock_walk walk = {0};
    struct copy copy;
    uint64_t last_index = 0, bytes = 0;
    for (size_t count = 0; count < FORESEEN_COPIES && bytes < FORESEEN_BYTES &&
                           stock_walk_on(stock, shelf, &walk, &copy);
         count++) {
        if (record_index(copy.ref) != last_index)
            fsm->host.foresee(fsm->context, copy.ref);
        last_index = record_index(copy.ref);
        bytes += copy.size;
    }
}

/* So that the next bodies are read while the acks that make room for them are being synced. */
static void foresee(struct fsm *fsm, const struct queue *queue)
{
    const struct consumer *last_fed = consumer_by_id(fsm, queue->turn);
    if (last_fed == NULL || last_fed->session == NULL || last_fed->session->owner == NULL)
        return;
    for (enum shelf shelf = SHELF_PLAIN; shelf <= SHELF_READY; shelf++)
        foresee_shelf(fsm, &queue->stock, shelf);
}

void deliver_hungry(struct fsm *fsm)
{
    timer_review_changes(fsm);
    for (size_t work = 0; work < DELIVER_WORK && fsm->hungry.count > 0;) {
        struct queue *queue = next_in_turn(&fsm->hungry, &fsm->deliver_turn);
        size_t done = serve(fsm, queue, SLICE_WORK);
        timer_review_changes(fsm);
        if (done >= QUICK_WORK && has_ready(queue))
            foresee(fsm, queue);
        if (done < SLICE_WORK)
            deliver_set_hungry(fsm, queue, false);
        work += 1 + done;
    }
}

static bool may_have(const struct consumer *consumer, uint64_t place, enum shelf *shelf)
{
    return !consumer->queue->paused && consumer_room(consumer) > 0 &&
           deliver_next_place(consumer, place, shelf) == place &&
           !must_wait_alone(consumer, *shelf, place) &&
           tree_find(&consumer->seen, key_of(place)) == NULL;
}

void deliver_named(struct fsm *fsm, struct slice operation)
{
    struct reader in = reader_of(operation);
    struct queue *queue = queue_by_id(fsm, get_varint(&in));
    if (queue == NULL)
        return;
    queue_changed(fsm, queue);
    while (in.left > 0) {
        struct consumer *consumer = consumer_by_id(fsm, get_varint(&in));
        uint64_t place = get_u64(&in);
        enum shelf shelf;
        search_arrived(queue, consumer, place);
        if (consumer != NULL && consumer->queue == queue && may_have(consumer, place, &shelf))
            hand_over(fsm, consumer, shelf, place);
        else
            search_offer(queue, place);
    }
}
