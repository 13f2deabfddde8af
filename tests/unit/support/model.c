#include "tests/unit/support/model.h"

#include "wire/limits.h"

#include <assert.h>

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

void model_init(struct model *model, uint64_t now_ms)
{
    *model = (struct model){.now_ms = now_ms};
    for (int at = 0; at <= MODEL_TOPIC; at++) {
        for (size_t key = 0; key < MODEL_KEYS; key++)
            model->destinations[at].policy[key] = MODEL_NONE;
        for (size_t group = 0; group <= MODEL_GROUPS; group++)
            model->destinations[at].owners[group] = MODEL_NOBODY;
    }
}

static uint64_t policy(const struct model *model, int destination, enum model_key key)
{
    uint64_t own = model->destinations[destination].policy[key];
    return own != MODEL_NONE ? own : model->destinations[MODEL_TOPIC].policy[key];
}

/* Dead letters heed only their queue's own policy. */
static uint64_t limit_of(const struct model *model, const struct model_copy *copy,
                         enum model_key key)
{
    return copy->cause ? model->destinations[copy->queue].policy[key]
                       : policy(model, copy->queue, key);
}

static void forget_old_ids(struct model *model, int destination)
{
    for (uint64_t at = policy(model, destination, KEY_DEDUPE_SIZE); at < MODEL_IDS; at++)
        model->destinations[destination].ids[at].key = 0;
}

void model_set_policy(struct model *model, int destination, enum model_key key, uint64_t value)
{
    model->destinations[destination].policy[key] = value;
    for (int at = 0; at <= MODEL_TOPIC; at++)
        forget_old_ids(model, at);
}

uint64_t model_duplicate(const struct model *model, int destination, struct model_message message)
{
    for (size_t at = 0; at < MODEL_IDS && message.dedupe_id; at++)
        if (model->destinations[destination].ids[at].key == message.dedupe_id)
            return model->destinations[destination].ids[at].id;
    return 0;
}

static bool passes(unsigned filter, struct model_message message)
{
    return filter == 0 || filter == message.colour;
}

unsigned model_route(const struct model *model, int destination, struct model_message message)
{
    unsigned queues = 0;
    for (int queue = 0; queue < MODEL_QUEUES; queue++) {
        const struct model_destination *at = &model->destinations[queue];
        if (destination == queue ||
            (destination == MODEL_TOPIC && at->subscribed && passes(at->filter, message)))
            queues |= 1U << queue;
    }
    return model_duplicate(model, destination, message) ? 0 : queues;
}

bool model_fits(struct model *model, int queue, int change)
{
    MODEL_EACH(copy, model)
    change += copy->queue == queue;
    return (uint64_t)change <= policy(model, queue, KEY_MAX_LENGTH);
}

/* Keeps of `old` only the message and its past. A time to live of 0 is the policy's. */
static void arrive(struct model *model, int queue, const struct model_copy *old, uint64_t ttl_ms,
                   uint64_t delay_ms)
{
    assert(model->count < MODEL_COPIES);
    struct model_copy *copy = &model->copies[model->count++];
    *copy = (struct model_copy){.message = old->message,
                                .queue = queue,
                                .holder = MODEL_NOBODY,
                                .origin = old->origin,
                                .id = old->id,
                                .arrival = ++model->serial,
                                .until_ms = model->now_ms + delay_ms,
                                .attempts = old->attempts,
                                .cause = old->cause,
                                .visited_queues = old->visited_queues};
    ttl_ms = ttl_ms ? ttl_ms : limit_of(model, copy, KEY_TTL);
    copy->expires_ms = ttl_ms == MODEL_NONE ? 0 : copy->until_ms + ttl_ms;
}

static void drop(struct model *model, struct model_copy *copy)
{
    *copy = model->copies[--model->count];
}

void model_send(struct model *model, int destination, struct model_message message, uint64_t id)
{
    unsigned queues = model_route(model, destination, message);
    struct model_destination *at = &model->destinations[destination];
    if (message.dedupe_id && !model_duplicate(model, destination, message)) {
        memmove(at->ids + 1, at->ids, sizeof at->ids - sizeof at->ids[0]);
        at->ids[0].key = message.dedupe_id;
        at->ids[0].id = id;
        forget_old_ids(model, destination);
    }
    for (int queue = 0; queue < MODEL_QUEUES; queue++) {
        if (queues >> queue & 1) {
            model->destinations[queue].sent++;
            arrive(model, queue, &(struct model_copy){.message = message, .id = id}, message.ttl_ms,
                   message.delay_ms);
        }
    }
}

static void die(struct model *model, struct model_copy *copy, enum dead_cause cause)
{
    struct model_destination *from = &model->destinations[copy->queue];
    uint64_t target = policy(model, copy->queue, KEY_EXPIRY);
    if (cause != DEAD_EXPIRED || target == MODEL_NONE)
        target = policy(model, copy->queue, KEY_DEAD_LETTER);
    struct model_copy letter = *copy;
    letter.cause = cause;
    letter.origin = copy->queue;
    letter.visited_queues |= 1U << copy->queue;
    from->expired += cause == DEAD_EXPIRED;
    if (target == MODEL_DISCARD) {
        from->discarded++;
        drop(model, copy);
    } else if (letter.visited_queues >> target & 1) {
        *copy = copy->cause ? *copy : letter;
        copy->parked = true;
        copy->expires_ms = 0;
    } else {
        from->dead_lettered++;
        drop(model, copy);
        arrive(model, (int)target, &letter, 0, 0);
    }
}

static void back_off(const struct model *model, struct model_copy *copy, uint64_t delay_ms)
{
    copy->holder = MODEL_NOBODY;
    copy->deliveries--;
    copy->until_ms = model->now_ms +
                     (delay_ms != MODEL_NONE ? delay_ms : 250U << least(copy->refused_commits, 4));
    copy->refused_commits++;
}

/* `lost` tells a lost consumer or a lapsed lease from a rollback. */
static void fail(struct model *model, struct model_copy *copy, bool shared, bool lost,
                 uint64_t delay_ms)
{
    if (copy->excused) {
        back_off(model, copy, delay_ms);
        return;
    }
    copy->refused_commits = 0;
    bool used_up = copy->deliveries - copy->shared_failures[!lost] >=
                   limit_of(model, copy, KEY_MAX_DELIVERIES);
    if (delay_ms == MODEL_NONE) {
        delay_ms = policy(model, copy->queue, KEY_RETRY_DELAY);
        for (uint64_t attempt = 1; attempt < copy->deliveries; attempt++)
            delay_ms = least(delay_ms * policy(model, copy->queue, KEY_RETRY_MULTIPLIER),
                             LIMIT_DURATION_MS);
    }
    copy->holder = MODEL_NOBODY;
    copy->attempts++;
    copy->until_ms = model->now_ms + delay_ms;
    if (shared && !copy->isolated) {
        copy->shared_failures[lost]++;
        copy->isolated = copy->shared_failures[0] + copy->shared_failures[1] == 2 || used_up;
    } else if (used_up)
        die(model, copy, DEAD_MAX_DELIVERIES);
}

bool model_precedes(const struct model_copy *a, const struct model_copy *b)
{
    return a->message.priority != b->message.priority ? a->message.priority > b->message.priority
                                                      : a->arrival < b->arrival;
}

static void release_groups(struct model *model, int consumer)
{
    int *owners = model->destinations[model->consumers[consumer].queue].owners;
    for (size_t group = 0; group <= MODEL_GROUPS; group++)
        if (owners[group] == consumer)
            owners[group] = MODEL_NOBODY;
}

void model_open(struct model *model, int consumer, int queue, unsigned filter)
{
    model->consumers[consumer] = (struct model_consumer){
        .queue = queue, .filter = filter, .opened = ++model->serial, .lost_ms = MODEL_NONE};
}

static bool is_free_for(struct model *model, const struct model_copy *copy, int consumer)
{
    if (copy->holder != MODEL_NOBODY || copy->parked || copy->until_ms > model->now_ms)
        return false;
    if (copy->message.group == 0)
        return true;
    MODEL_EACH(other, model)
    if (other->queue == copy->queue && other->message.group == copy->message.group &&
        other->arrival < copy->arrival && !other->parked)
        return false;
    int owner = model->destinations[copy->queue].owners[copy->message.group];
    return owner == MODEL_NOBODY || owner == consumer;
}

struct model_copy *model_next(struct model *model, int consumer)
{
    const struct model_consumer *taker = &model->consumers[consumer];
    struct model_copy *best = NULL, *held = model_held(model, consumer, 0);
    if (model->destinations[taker->queue].paused || (held && held->isolated))
        return NULL;
    MODEL_EACH(copy, model)
    if (copy->queue == taker->queue && passes(taker->filter, copy->message) &&
        is_free_for(model, copy, consumer) && (!best || model_precedes(copy, best)))
        best = copy;
    return best && best->isolated && held ? NULL : best;
}

void model_deliver(struct model *model, int consumer, struct model_copy *copy, uint64_t tag)
{
    copy->holder = consumer;
    copy->tag = tag;
    copy->excused = false;
    copy->deliveries++;
    copy->renewed_ms = model->now_ms;
    copy->lease_ms = MODEL_NONE;
    model->destinations[copy->queue].owners[copy->message.group] = consumer;
    model->consumers[consumer].stalled = false;
}

struct model_copy *model_held(struct model *model, int consumer, uint64_t tag)
{
    struct model_copy *first = NULL;
    MODEL_EACH(copy, model)
    if (copy->holder == consumer && copy->tag > tag && (!first || copy->tag < first->tag))
        first = copy;
    return first;
}

void model_settle(struct model *model, int consumer, const struct settle *settle, bool shared)
{
    MODEL_EACH(copy, model)
    if (copy->holder == consumer && copy->tag >= settle->tag)
        copy->renewed_ms = model->now_ms;
    model->consumers[consumer].stalled = false;
    struct model_copy *copy = model_held(model, consumer, settle->tag - 1);
    uint64_t time_ms = settle->has_time ? settle->time_ms : MODEL_NONE;
    if (settle->how == SETTLE_ACK) {
        model->destinations[copy->queue].acked++;
        drop(model, copy);
    } else if (settle->how == SETTLE_ROLLBACK) {
        fail(model, copy, shared, model->consumers[consumer].lost_ms <= model->now_ms, time_ms);
    } else if (settle->how == SETTLE_EXTEND) {
        copy->lease_ms = time_ms;
    } else if (settle->how == SETTLE_RELEASE && copy->excused) {
        back_off(model, copy, MODEL_NONE);
    } else if (settle->how == SETTLE_RELEASE) {
        copy->holder = MODEL_NOBODY;
        copy->deliveries--;
    } else {
        copy->holder = MODEL_NOBODY;
        copy->attempts++;
        die(model, copy, DEAD_REJECTED);
    }
}

static size_t held_up_to(struct model *model, int consumer, uint64_t tag)
{
    size_t count = 0;
    MODEL_EACH(copy, model)
    count += copy->holder == consumer && copy->tag <= tag;
    return count;
}

void model_close(struct model *model, int consumer, uint64_t last_seen)
{
    bool shared = held_up_to(model, consumer, last_seen) > 1;
    for (struct model_copy *copy; (copy = model_held(model, consumer, 0));) {
        enum settlement how = copy->tag <= last_seen ? SETTLE_ROLLBACK : SETTLE_RELEASE;
        model_settle(model, consumer, &(struct settle){.how = how, .tag = copy->tag}, shared);
    }
    release_groups(model, consumer);
}

void model_restart_leases(struct model *model)
{
    MODEL_EACH(copy, model)
    copy->renewed_ms = model->now_ms;
}

uint64_t model_purge(struct model *model, int queue, unsigned filter)
{
    size_t before = model->count;
    for (size_t at = model->count; at > 0; at--) {
        struct model_copy *copy = &model->copies[at - 1];
        if (copy->queue == queue && copy->holder == MODEL_NOBODY && passes(filter, copy->message))
            drop(model, copy);
    }
    return before - model->count;
}

uint64_t model_redrive(struct model *model, int queue, unsigned filter)
{
    uint64_t moved = 0;
    for (uint64_t arrival = 1, last = model->serial; arrival <= last; arrival++) {
        MODEL_EACH(copy, model)
        {
            if (copy->arrival != arrival || copy->queue != queue || !copy->cause ||
                copy->holder != MODEL_NOBODY || !passes(filter, copy->message) ||
                (copy->origin != queue && !model_fits(model, copy->origin, 1)))
                continue;
            struct model_copy old = {
                .message = copy->message, .id = copy->id, .attempts = copy->attempts};
            int origin = copy->origin;
            drop(model, copy);
            arrive(model, origin, &old, old.message.ttl_ms, 0);
            moved++;
            break;
        }
    }
    return moved;
}

static uint64_t lease_end_ms(const struct model *model, const struct model_copy *copy)
{
    return copy->renewed_ms +
           (copy->lease_ms != MODEL_NONE ? copy->lease_ms : policy(model, copy->queue, KEY_LEASE));
}

static void run_consumer(struct model *model, int consumer)
{
    struct model_consumer *holder = &model->consumers[consumer];
    if (holder->lost_ms <= model->now_ms) {
        model_close(model, consumer, MODEL_NONE);
        holder->lost_ms = MODEL_NONE;
    }
    bool shared = held_up_to(model, consumer, MODEL_NONE) > 1 || holder->stalled;
    uint64_t tag = 0;
    for (struct model_copy *copy; (copy = model_held(model, consumer, tag));) {
        tag = copy->tag;
        if (lease_end_ms(model, copy) <= model->now_ms) {
            fail(model, copy, shared, true, MODEL_NONE);
            holder->stalled = true;
            release_groups(model, consumer);
        }
    }
}

static bool is_expiring(const struct model_copy *copy)
{
    return copy->holder == MODEL_NOBODY && copy->expires_ms != 0;
}

/* The rules leave open the order of what dies at one instant. This is the one that fsm/ takes. */
static bool expires_first(const struct model_copy *a, const struct model_copy *b)
{
    if (a->queue != b->queue)
        return a->queue < b->queue;
    return a->expires_ms != b->expires_ms ? a->expires_ms < b->expires_ms : model_precedes(a, b);
}

static bool expire_one(struct model *model)
{
    struct model_copy *first = NULL;
    MODEL_EACH(copy, model)
    if (is_expiring(copy) && copy->expires_ms <= model->now_ms &&
        (!first || expires_first(copy, first)))
        first = copy;
    if (first)
        die(model, first, DEAD_EXPIRED);
    return first != NULL;
}

uint64_t model_run(struct model *model)
{
    uint64_t next_ms = MODEL_NONE;
    for (uint64_t serial = 1, last = model->serial; serial <= last; serial++)
        for (int consumer = 0; consumer < MODEL_CONSUMERS; consumer++)
            if (model->consumers[consumer].opened == serial)
                run_consumer(model, consumer);
    while (expire_one(model))
        continue;
    for (int consumer = 0; consumer < MODEL_CONSUMERS; consumer++)
        next_ms = least(next_ms, model->consumers[consumer].lost_ms);
    MODEL_EACH(copy, model)
    {
        if (is_expiring(copy))
            next_ms = least(next_ms, copy->expires_ms);
        if (copy->holder != MODEL_NOBODY)
            next_ms = least(next_ms, lease_end_ms(model, copy));
    }
    return next_ms;
}
