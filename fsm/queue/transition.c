#include "fsm/queue/transition.h"

#include "fsm/queue/readiness.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

enum { CLASS_BITS = 64 - ARRIVAL_BITS };

/* A copy has one timer at most. */
static uint64_t timer_of(const struct copy *copy)
{
    if (copy->state == COPY_HELD || copy->state == COPY_PARKED)
        return NEVER;
    uint64_t expires_ms = copy->expires_ms ? copy->expires_ms : NEVER;
    return copy->state == COPY_DELAYED ? lesser(copy->until_ms, expires_ms) : expires_ms;
}

static void count_stored(struct fsm *fsm, struct queue *queue, int64_t sign,
                         const struct copy *copy)
{
    fsm->derived.stored_count += (uint64_t)sign;
    fsm->derived.stored_bytes += (uint64_t)sign * (copy->size + (uint64_t)copy->attempts_size);
    if (copy->history != NULL)
        fsm->derived.attempts_memory +=
            (uint64_t)sign * copy_history_attempts_memory(copy->history);
    queue_changed(fsm, queue);
}

void transition_count_queue(struct fsm *fsm, const struct queue *queue, int64_t sign)
{
    const struct message_index *messages = &queue->messages;
    fsm->derived.stored_count += (uint64_t)sign * messages->count;
    fsm->derived.stored_bytes +=
        (uint64_t)sign * (messages->bytes + messages->logged_attempts_bytes);
    fsm->derived.attempts_memory += (uint64_t)sign * messages->attempts_memory;
}

static void store(struct fsm *fsm, struct queue *queue, const struct copy *copy)
{
    struct copy pooled;
    /* The caller may go on to deliver a held copy, with the history that it knows. */
    if (copy->history != NULL && copy->state != COPY_HELD) {
        pooled = *copy;
        pooled.history = copy_history_pool(&fsm->local.histories, copy->history);
        copy = &pooled;
    }
    message_index_put(&queue->messages, copy);
    count_stored(fsm, queue, 1, copy);
}

void transition_drop_attempts(struct fsm *fsm, struct queue *queue, uint64_t sort_key,
                              uint64_t attempts_ref, size_t attempts_size)
{
    struct copy copy;
    for (enum state_index index = 0; !message_index_take(&queue->messages, index, sort_key, &copy);)
        INVARIANT(++index < INDEX_COUNT);
    count_stored(fsm, queue, -1, &copy);
    struct copy_history *old = copy.history, parts = *old;
    parts.attempts = (struct slice){0};
    copy.history = copy_history_new(&parts);
    copy_history_release(old);
    copy.attempts_ref = attempts_ref;
    copy.attempts_size = (uint16_t)lesser(attempts_size, UINT16_MAX);
    store(fsm, queue, &copy);
}

void transition_insert(struct fsm *fsm, struct queue *queue, const struct copy *copy)
{
    store(fsm, queue, copy);
    uint64_t due_ms = timer_of(copy);
    if (due_ms != NEVER)
        btree_put(&queue->derived.timers, &btree_of_keys,
                  (struct btree_key){due_ms, copy->sort_key});
    if (copy->state == COPY_RESERVED) {
        struct consumer *owner = consumer_by_id(fsm, copy->consumer);
        INVARIANT(owner != NULL && owner->queue == queue);
        btree_put(&owner->derived.reserved, &btree_of_numbers, key_of(copy->sort_key));
        consumer_refresh(fsm, owner);
    }
    if (copy->state <= COPY_RESERVED)
        queue_announce_copy(fsm, queue, copy->sort_key);
}

bool transition_insert_plain(struct fsm *fsm, struct queue *queue, const struct copy *copy)
{
    if (copy->isolated || !message_index_put_plain(&queue->messages, copy))
        return false;
    count_stored(fsm, queue, 1, copy);
    queue_announce_copy(fsm, queue, copy->sort_key);
    return true;
}

size_t transition_drop_held(struct fsm *fsm, struct queue *queue, uint64_t sort_key, uint64_t tag,
                            size_t limit)
{
    if (!list_empty(&queue->derived.passing_consumers))
        return 0;
    transition_count_queue(fsm, queue, -1);
    size_t count = message_index_drop_held(&queue->messages, sort_key, tag, limit);
    transition_count_queue(fsm, queue, 1);
    queue_changed(fsm, queue);
    return count;
}

bool transition_remove(struct fsm *fsm, struct queue *queue, enum state_index index,
                       uint64_t sort_key, struct copy *copy)
{
    if (!message_index_take(&queue->messages, index, sort_key, copy))
        return false;
    count_stored(fsm, queue, -1, copy);
    uint64_t due_ms = timer_of(copy);
    if (due_ms != NEVER)
        INVARIANT(btree_take(&queue->derived.timers, (struct btree_key){due_ms, sort_key}, NULL));
    if (copy->state == COPY_RESERVED) {
        struct consumer *owner = consumer_by_id(fsm, copy->consumer);
        INVARIANT(btree_take(&owner->derived.reserved, key_of(sort_key), NULL));
        consumer_refresh(fsm, owner);
    }
    return true;
}

bool transition_remove_waiting(struct fsm *fsm, struct queue *queue, uint64_t sort_key,
                               struct copy *copy)
{
    for (enum state_index index = 0; index < INDEX_HELD; index++)
        if (transition_remove(fsm, queue, index, sort_key, copy))
            return true;
    return false;
}

/* Within a group arrival comes before priority. */
static struct btree_key member_key(const struct copy *copy)
{
    return (struct btree_key){copy->group,
                              copy->sort_key << CLASS_BITS | sort_key_class(copy->sort_key)};
}

/* The sort key of the group's oldest copy, or NEVER. */
static uint64_t group_head(const struct queue *queue, uint64_t group)
{
    struct btree_key member = key_of(group);
    if (!packed_seek_key(&queue->derived.members, &member) || member.high != group)
        return NEVER;
    return member.low >> CLASS_BITS | member.low << ARRIVAL_BITS;
}

static struct consumer *group_owner(const struct queue *queue, uint64_t group)
{
    return btree_target(btree_find(&queue->derived.owners, key_of(group)));
}

/* Whether any consumer but `owner`, which may be NULL, holds copies of the group as a whole. */
static bool is_held_by_another(const struct queue *queue, uint64_t group,
                               const struct consumer *owner)
{
    const struct group_hold *hold = btree_seek(&queue->derived.group_holds, key_of(group));
    if (hold != NULL && owner != NULL && !owner->releasing && hold->key.high == group &&
        hold->key.low == owner->id)
        hold = btree_seek(&queue->derived.group_holds, (struct btree_key){group, owner->id + 1});
    return hold != NULL && hold->key.high == group;
}

static void forget_owner(struct queue *queue, uint64_t group)
{
    struct btree_link link;
    if (btree_take(&queue->derived.owners, key_of(group), &link))
        btree_take(&((struct consumer *)link.target)->groups, key_of(group), NULL);
}

void transition_make_ready(struct fsm *fsm, struct queue *queue, struct copy *copy)
{
    copy->state = copy->isolated ? COPY_ISOLATED : COPY_READY;
    copy->consumer = 0;
    if (copy->group != 0) {
        const struct consumer *owner = group_owner(queue, copy->group);
        if (group_head(queue, copy->group) != copy->sort_key ||
            is_held_by_another(queue, copy->group, owner)) {
            copy->state = COPY_BLOCKED;
        } else if (owner != NULL && !owner->releasing) {
            copy->state = COPY_RESERVED;
            copy->consumer = owner->id;
        }
    }
    transition_insert(fsm, queue, copy);
}

void transition_make_ready_at(struct fsm *fsm, struct queue *queue, struct copy *copy,
                              uint64_t until_ms)
{
    if (until_ms <= fsm->now_ms) {
        transition_make_ready(fsm, queue, copy);
        return;
    }
    copy->state = COPY_DELAYED;
    copy->until_ms = until_ms;
    transition_insert(fsm, queue, copy);
}

void transition_join_group(struct queue *queue, const struct copy *copy)
{
    if (copy->group != 0 && copy->state != COPY_PARKED)
        packed_put_key(&queue->derived.members, member_key(copy));
}

static void make_ready_again(struct fsm *fsm, struct queue *queue, uint64_t sort_key)
{
    struct copy copy;
    INVARIANT(transition_remove(fsm, queue, INDEX_INELIGIBLE, sort_key, &copy));
    transition_make_ready(fsm, queue, &copy);
}

/* Whether the group loses its owner now that `copy` has left, and `head` is its oldest. An owner
 * that still holds some of it keeps it: a JMS program may wait for more before it acks those. */
static bool frees_group(const struct queue *queue, const struct copy *copy, uint64_t head)
{
    bool is_closed = copy->closes_group &&
                     (head == NEVER || sort_key_arrival(head) > sort_key_arrival(copy->sort_key));
    return (is_closed || (head == NEVER && queue->derived.owners.count > LIMIT_IDLE_GROUPS)) &&
           !is_held_by_another(queue, copy->group, NULL);
}

void transition_leave_queue(struct fsm *fsm, struct queue *queue, const struct copy *copy)
{
    LIST_EACH(link, &queue->derived.passing_consumers)
    {
        struct consumer *consumer = CONTAINER_OF(link, struct consumer, derived.passing_link);
        if (btree_take(&consumer->seen, key_of(copy->sort_key), NULL))
            consumer_refresh(fsm, consumer);
    }
    if (copy->group == 0 || !packed_take_key(&queue->derived.members, member_key(copy)))
        return;
    uint64_t head = group_head(queue, copy->group);
    struct copy next;
    if (frees_group(queue, copy, head))
        forget_owner(queue, copy->group);
    if (head != NEVER && message_index_find(&queue->messages, head, &next) &&
        next.state == COPY_BLOCKED)
        make_ready_again(fsm, queue, head);
}

static void count_hold(struct consumer *consumer, uint64_t group, int64_t change)
{
    static const struct btree_shape shape = {.item_size = sizeof(struct group_hold), .wide = true};
    struct btree *holds = &consumer->queue->derived.group_holds;
    struct btree_key key = {group, consumer->id};
    size_t known = holds->count;
    struct group_hold *hold = btree_put(holds, &shape, key);
    hold->count = (holds->count > known ? 0 : hold->count) + (uint64_t)change;
    if (hold->count == 0)
        btree_take(holds, key, NULL);
}

static void review_member(struct fsm *fsm, struct queue *queue, uint64_t sort_key)
{
    struct copy copy;
    if (sort_key == NEVER || !message_index_find(&queue->messages, sort_key, &copy) ||
        copy.state > COPY_BLOCKED)
        return;
    INVARIANT(transition_remove_waiting(fsm, queue, sort_key, &copy));
    transition_make_ready(fsm, queue, &copy);
}

void transition_review_group(struct fsm *fsm, struct queue *queue, uint64_t group)
{
    review_member(fsm, queue, group_head(queue, group));
}

void transition_hold_in_group(struct consumer *consumer, const struct copy *copy)
{
    INVARIANT(packed_take_key(&consumer->queue->derived.members, member_key(copy)));
    count_hold(consumer, copy->group, 1);
}

void transition_unhold_in_group(struct fsm *fsm, struct consumer *consumer, const struct copy *copy)
{
    uint64_t former_head = group_head(consumer->queue, copy->group);
    count_hold(consumer, copy->group, -1);
    transition_join_group(consumer->queue, copy);
    review_member(fsm, consumer->queue, former_head);
}

void transition_assign_group(struct consumer *consumer, uint64_t group)
{
    struct queue *queue = consumer->queue;
    if (group_owner(queue, group) == consumer)
        return;
    forget_owner(queue, group);
    btree_link(&queue->derived.owners, group, consumer);
    btree_put(&consumer->groups, &btree_of_numbers, key_of(group));
}

size_t transition_release_groups(struct fsm *fsm, struct consumer *consumer, size_t limit)
{
    size_t done = 0;
    const uint64_t *first;
    for (; done < limit && (first = btree_first(&consumer->derived.reserved)) != NULL; done++)
        make_ready_again(fsm, consumer->queue, *first);
    for (; done < limit && (first = btree_first(&consumer->groups)) != NULL; done++)
        forget_owner(consumer->queue, *first);
    return done;
}
