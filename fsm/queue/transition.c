#include "fsm/queue/transition.h"

#include "fsm/leader/selector_scan.h"
#include "fsm/queue/consumer.h"
#include "wire/base/alloc.h"

enum { RANK_BITS = 64 - PLACE_ARRIVAL_BITS };

/* A copy has one timer at most. */
static uint64_t timer_of(const struct copy *copy)
{
    if (copy->state == COPY_HELD || copy->state == COPY_PARKED)
        return NEVER;
    uint64_t expires_ms = copy->expires_ms ? copy->expires_ms : NEVER;
    return copy->state == COPY_DELAYED ? lesser(copy->until_ms, expires_ms) : expires_ms;
}

static void count_stored(struct fsm *fsm, struct queue *queue, int64_t sign, uint32_t size)
{
    fsm->stored_count += (uint64_t)sign;
    fsm->stored_bytes += (uint64_t)(sign * size);
    queue_changed(fsm, queue);
}

void flow_lay(struct fsm *fsm, struct queue *queue, const struct copy *copy)
{
    stock_put(&queue->stock, copy);
    count_stored(fsm, queue, 1, copy->size);
    uint64_t due_ms = timer_of(copy);
    if (due_ms != NEVER)
        tree_put(&queue->timers, &tree_of_keys, (struct key){due_ms, copy->place});
    if (copy->state == COPY_RESERVED) {
        struct consumer *owner = consumer_by_id(fsm, copy->consumer);
        tree_put(&owner->reserved, &tree_of_numbers, key_of(copy->place));
        consumer_refresh(fsm, owner);
    }
    if (copy->state <= COPY_RESERVED && !list_empty(&queue->searchers))
        search_offer(queue, copy->place);
}

bool flow_lift(struct fsm *fsm, struct queue *queue, enum shelf shelf, uint64_t place,
               struct copy *copy)
{
    if (!stock_take(&queue->stock, shelf, place, copy))
        return false;
    count_stored(fsm, queue, -1, copy->size);
    uint64_t due_ms = timer_of(copy);
    if (due_ms != NEVER)
        tree_take(&queue->timers, (struct key){due_ms, place}, NULL);
    if (copy->state == COPY_RESERVED) {
        struct consumer *owner = consumer_by_id(fsm, copy->consumer);
        tree_take(&owner->reserved, key_of(place), NULL);
        consumer_refresh(fsm, owner);
    }
    return true;
}

bool flow_lift_waiting(struct fsm *fsm, struct queue *queue, uint64_t place, struct copy *copy)
{
    for (enum shelf shelf = 0; shelf < SHELF_HELD; shelf++)
        if (flow_lift(fsm, queue, shelf, place, copy))
            return true;
    return false;
}

/* Within a group arrival comes before priority. */
static struct key member_key(const struct copy *copy)
{
    return (struct key){copy->group, copy->place << RANK_BITS | place_rank(copy->place)};
}

/* The place of the group's oldest copy, or NEVER. */
static uint64_t group_head(const struct queue *queue, uint64_t group)
{
    const struct key *member = tree_seek(&queue->members, key_of(group));
    if (member == NULL || member->high != group)
        return NEVER;
    return member->low >> RANK_BITS | member->low << PLACE_ARRIVAL_BITS;
}

static struct consumer *group_owner(const struct queue *queue, uint64_t group)
{
    return tree_target(tree_find(&queue->owners, key_of(group)));
}

static void forget_owner(struct queue *queue, uint64_t group)
{
    struct tree_link link;
    if (tree_take(&queue->owners, key_of(group), &link))
        tree_take(&((struct consumer *)link.target)->groups, key_of(group), NULL);
}

void flow_admit(struct fsm *fsm, struct queue *queue, struct copy *copy)
{
    copy->state = copy->alone ? COPY_ALONE : COPY_READY;
    copy->consumer = 0;
    if (copy->group != 0) {
        const struct consumer *owner = group_owner(queue, copy->group);
        if (group_head(queue, copy->group) != copy->place) {
            copy->state = COPY_BLOCKED;
        } else if (owner != NULL && !owner->releasing) {
            copy->state = COPY_RESERVED;
            copy->consumer = owner->id;
        }
    }
    flow_lay(fsm, queue, copy);
}

void flow_return(struct fsm *fsm, struct queue *queue, struct copy *copy, uint64_t until_ms)
{
    if (until_ms <= fsm->now_ms) {
        flow_admit(fsm, queue, copy);
        return;
    }
    copy->state = COPY_DELAYED;
    copy->until_ms = until_ms;
    flow_lay(fsm, queue, copy);
}

void flow_join(struct queue *queue, const struct copy *copy)
{
    if (copy->group != 0 && copy->state != COPY_PARKED)
        tree_put(&queue->members, &tree_of_keys, member_key(copy));
}

static void readmit(struct fsm *fsm, struct queue *queue, uint64_t place)
{
    struct copy copy;
    if (flow_lift(fsm, queue, SHELF_ASIDE, place, &copy))
        flow_admit(fsm, queue, &copy);
}

void flow_leave(struct fsm *fsm, struct queue *queue, const struct copy *copy)
{
    LIST_EACH(link, &queue->searchers)
    {
        struct consumer *searcher = CONTAINER_OF(link, struct consumer, searcher_link);
        if (tree_take(&searcher->seen, key_of(copy->place), NULL))
            consumer_refresh(fsm, searcher);
    }
    if (copy->group == 0 || !tree_take(&queue->members, member_key(copy), NULL))
        return;
    uint64_t head = group_head(queue, copy->group);
    struct copy next;
    if (head == NEVER && queue->owners.count > LIMIT_IDLE_GROUPS)
        forget_owner(queue, copy->group);
    else if (head != NEVER && stock_find(&queue->stock, head, &next) && next.state == COPY_BLOCKED)
        readmit(fsm, queue, head);
}

void flow_keep_group(struct consumer *consumer, uint64_t group)
{
    struct queue *queue = consumer->queue;
    if (group_owner(queue, group) == consumer)
        return;
    forget_owner(queue, group);
    tree_link(&queue->owners, group, consumer);
    tree_put(&consumer->groups, &tree_of_numbers, key_of(group));
}

size_t flow_release_groups(struct fsm *fsm, struct consumer *consumer, size_t limit)
{
    size_t done = 0;
    const uint64_t *first;
    for (; done < limit && (first = tree_first(&consumer->reserved)) != NULL; done++)
        readmit(fsm, consumer->queue, *first);
    for (; done < limit && (first = tree_first(&consumer->groups)) != NULL; done++)
        forget_owner(consumer->queue, *first);
    return done;
}
