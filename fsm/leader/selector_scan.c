#include "fsm/leader/selector_scan.h"

#include "fsm/command.h"
#include "fsm/queue/consumer.h"
#include "fsm/queue/delivery.h"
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

enum finding {
    FOUND,
    NOTHING, /* Until the queue or the consumer changes. */
    LOADING,
    UNFINISHED,
};

void search_enable(struct consumer *consumer, bool enabled)
{
    if (enabled) {
        consumer->search = must_alloc(sizeof *consumer->search);
        list_append(&consumer->queue->searchers, &consumer->searcher_link);
        return;
    }
    tree_clear(&consumer->search->again);
    free(consumer->search);
    consumer->search = NULL;
    list_remove(&consumer->searcher_link);
}

void search_restart(struct consumer *consumer)
{
    if (consumer->search != NULL) {
        tree_clear(&consumer->search->again);
        *consumer->search = (struct search){0};
    }
}

void search_offer(struct queue *queue, uint64_t place)
{
    LIST_EACH(link, &queue->searchers)
    {
        struct search *search = CONTAINER_OF(link, struct consumer, searcher_link)->search;
        uint64_t *from = &search->from[place_rank(place) % PLACE_RANKS];
        if (place_arrival(place) >= *from)
            continue;
        if (search->again.count < AGAIN_MAX)
            tree_put(&search->again, &tree_of_numbers, key_of(place));
        else
            *from = place_arrival(place);
    }
}

void search_arrived(struct queue *queue, struct consumer *consumer, uint64_t place)
{
    tree_take(&queue->claimed, key_of(place), NULL);
    if (consumer != NULL && consumer->search != NULL && consumer->search->named > 0)
        consumer->search->named--;
}

/* The first available place that has not been looked at, or NEVER. */
static uint64_t next_unseen(const struct consumer *consumer)
{
    enum shelf shelf;
    for (unsigned rank = 0; rank < PLACE_RANKS;) {
        uint64_t from = place_of(rank, consumer->search->from[rank]);
        uint64_t place = deliver_next_place(consumer, from, &shelf);
        if (place == NEVER || place_rank(place) == rank)
            return place;
        rank = place_rank(place);
    }
    return NEVER;
}

static uint64_t next_candidate(const struct consumer *consumer)
{
    const uint64_t *again = tree_first(&consumer->search->again);
    return lesser(again ? *again : NEVER, next_unseen(consumer));
}

static void pass(struct search *search, uint64_t place)
{
    uint64_t *from = &search->from[place_rank(place)];
    if (!tree_take(&search->again, key_of(place), NULL))
        *from = place_arrival(place) + 1;
}

/* The entries that follow in the log are not always those that follow in the queue. */
static void read_ahead(const struct planner *planner, const struct queue *queue, struct copy copy)
{
    for (size_t i = 0; i < READ_AHEAD_ENTRIES; i++) {
        uint64_t next_entry = (copy.place | (RECORDS_PER_ENTRY_MAX - 1)) + 1;
        if (!stock_next(&queue->stock, next_entry, &copy))
            return;
        planner->host.read_ahead(planner->context, copy.ref);
    }
}

static enum finding match(const struct planner *planner, const struct consumer *consumer,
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
    return selector_matches(consumer->selector, &send.message, &envelope) ? FOUND : NOTHING;
}

static bool is_free_for(const struct consumer *consumer, uint64_t place, struct copy *copy)
{
    const struct queue *queue = consumer->queue;
    enum shelf shelf;
    return deliver_next_place(consumer, place, &shelf) == place &&
           tree_find(&queue->claimed, key_of(place)) == NULL &&
           tree_find(&consumer->seen, key_of(place)) == NULL &&
           stock_next_on(&queue->stock, shelf, place, copy);
}

/* Finds a consumer's next copy. At one that must go alone it waits until it holds nothing. */
static enum finding find(const struct planner *planner, const struct consumer *consumer,
                         uint64_t *place, size_t *work)
{
    struct search *search = consumer->search;
    if (consumer->queue->paused || consumer_room(consumer) <= search->named)
        return NOTHING;
    for (size_t limit = *work + TURN_WORK; *work < limit; pass(search, *place)) {
        *place = next_candidate(consumer);
        if (*place == NEVER)
            return NOTHING;
        ++*work;
        struct copy copy;
        if (!is_free_for(consumer, *place, &copy))
            continue;
        enum finding finding = match(planner, consumer, &copy, work);
        if (finding == NOTHING)
            continue;
        if (finding == FOUND && copy.alone && (search->named > 0 || !consumer_may_try(consumer)))
            return NOTHING;
        return finding;
    }
    return UNFINISHED;
}

static void name(struct planner *planner, struct consumer *consumer, uint64_t place)
{
    pass(consumer->search, place);
    consumer->search->named++;
    tree_put(&consumer->queue->claimed, &tree_of_numbers, key_of(place));
    put_varint(&planner->bytes, consumer->id);
    put_u64(&planner->bytes, place);
}

/* Gives each searcher a turn, one copy at a time, until a whole round finds nothing. The list turns
 * as it goes, so that the next search starts where this one stopped. */
static enum finding search_queue(struct planner *planner, struct queue *queue, size_t *work)
{
    enum finding result = NOTHING;
    struct list *idle_since = NULL;
    size_t named = 0;
    size_t turns = 0;
    while (!list_empty(&queue->searchers) && queue->searchers.next != idle_since) {
        if (*work >= STEP_WORK || named == NAMED_MAX || (named > 0 && ++turns > 4 * STEP_WORK))
            return UNFINISHED;
        struct list *link = queue->searchers.next;
        struct consumer *consumer = CONTAINER_OF(link, struct consumer, searcher_link);
        uint64_t place;
        enum finding finding = find(planner, consumer, &place, work);
        if (finding == FOUND && named++ == 0 && !planner_begin(planner, 1, NAMED_BYTES))
            return LOADING;
        if (finding == FOUND)
            name(planner, consumer, place);
        if (finding == LOADING)
            result = LOADING;
        if (finding == FOUND || finding == UNFINISHED)
            idle_since = NULL;
        else if (idle_since == NULL)
            idle_since = link;
        list_append(&queue->searchers, link);
    }
    return result;
}

static enum finding search_and_log(struct planner *planner, struct queue *queue, size_t *work)
{
    planner->bytes.size = 0;
    put_varint(&planner->bytes, queue->as.id);
    size_t empty = planner->bytes.size;
    enum finding finding = search_queue(planner, queue, work);
    if (planner->bytes.size > empty)
        planner_add(planner, COMMAND_DELIVER_NAMED, buffer_slice(&planner->bytes));
    return finding;
}

bool search_step(struct planner *planner)
{
    struct list *unsearched = &planner->fsm->unsearched;
    struct list later_ones;
    list_init(&later_ones);
    size_t work = 0;
    bool more = false;
    while (!list_empty(unsearched) && work++ < STEP_WORK) {
        struct queue *queue = CONTAINER_OF(unsearched->next, struct queue, unsearched);
        enum finding finding = search_and_log(planner, queue, &work);
        list_remove(&queue->unsearched);
        if (finding != NOTHING)
            list_append(&later_ones, &queue->unsearched);
        more = more || finding == UNFINISHED;
    }
    more = more || !list_empty(unsearched);
    list_splice(unsearched, &later_ones);
    return more;
}

static bool has_had_all(struct planner *planner, const struct consumer *consumer)
{
    const struct queue *queue = consumer->queue;
    if (queue == NULL || queue->paused || consumer_room(consumer) == 0)
        return true;
    const struct key *timer = tree_first(&queue->timers);
    if (timer != NULL && timer->high <= planner->host.time_ms(planner->context) &&
        !planner->fsm->restoring && consumer->held.count == 0)
        return false;
    if (consumer->search == NULL)
        return !queue->hungry;
    uint64_t place;
    size_t work = 0;
    return consumer->search->named == 0 && find(planner, consumer, &place, &work) == NOTHING;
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
