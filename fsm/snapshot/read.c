/* Rebuilds the state from a snapshot, and with it every derived index. A function here fails its
 * reader for bytes that are malformed or name what is not there. */
#include "fsm/auth/user.h"
#include "fsm/queue/branch.h"
#include "fsm/queue/consumer.h"
#include "fsm/queue/destination.h"
#include "fsm/queue/lease.h"
#include "fsm/queue/producers.h"
#include "fsm/queue/queue.h"
#include "fsm/queue/readiness.h"
#include "fsm/queue/retention.h"
#include "fsm/queue/topic.h"
#include "fsm/queue/transition.h"
#include "fsm/session.h"
#include "fsm/snapshot/format.h"
#include "fsm/timer.h"
#include "wire/base/alloc.h"
#include "wire/name.h"

static bool require(struct reader *in, bool condition)
{
    if (!condition)
        reader_fail(in);
    return !in->failed;
}

static void get_each(struct reader *in, uint64_t *const *fields, size_t count)
{
    for (size_t i = 0; i < count; i++)
        *fields[i] = get_varint(in);
}

/* Fields that are often NEVER are stored one higher, so that they wrap to a single byte. */
static uint64_t get_time(struct reader *in)
{
    return get_varint(in) - 1;
}

/* Reads an id, which must have been given out. The highest number is refused, since a walk by id
 * would never end there. */
static uint64_t get_id(const struct fsm *fsm, struct reader *in)
{
    uint64_t id = get_varint(in);
    require(in, id != 0 && id != NEVER && id <= fsm->last_id);
    return id;
}

static struct selector *get_selector(struct reader *in)
{
    uint64_t flags = get_varint(in);
    struct slice text = get_bytes(in);
    if (!(flags & HAS_SELECTOR))
        return NULL;
    struct problem problem;
    struct selector *selector =
        selector_parse(text, flags & HAS_TEXT_NUMBERS, VERSION_NEWEST, &problem);
    require(in, selector != NULL);
    return selector;
}

static void load_globals(struct fsm *fsm, struct reader *in)
{
    uint64_t *const fields[] = {
        &fsm->now_ms,   &fsm->ref,       &fsm->id_offset,         &fsm->last_id,
        &fsm->last_tag, &fsm->leader_ms, &fsm->last_served_queue, &fsm->garbage,
        &fsm->restoring};
    uint64_t version = get_varint(in);
    if (!require(in, version >= VERSION_1_0 && version <= VERSION_NEWEST))
        return;
    fsm->version = (enum cluster_version)version;
    policies_set_version(fsm->policies, fsm->version);
    get_each(in, fields, COUNT_OF(fields));
    if (version == VERSION_1_0)
        return;
    fsm->unrouted_publications = get_varint(in);
    fsm->wall_offset_ms = (int64_t)get_varint(in);
}

static void load_policy_changes(struct fsm *fsm, struct reader *in)
{
    require(in, policy_changes_load(&fsm->policy_changes, get_rest(in)));
}

static void load_ended_temporary_queues(struct fsm *fsm, struct reader *in)
{
    get_varint(in);
    require(in, dedupe_load(fsm->ended_temporary_queues, get_rest(in)));
}

static void load_policies(struct fsm *fsm, struct reader *in)
{
    require(in, policies_load(fsm->policies, get_rest(in)));
}

static void load_user(struct fsm *fsm, struct reader *in)
{
    bool restoring = get_u8(in);
    require(in, user_load(fsm, in, restoring));
}

static void load_session(struct fsm *fsm, struct reader *in)
{
    struct slice name = get_bytes(in);
    struct slice user = get_bytes(in);
    uint64_t id = get_id(fsm, in);
    if (!require(in, session_find(fsm, id) == NULL))
        return;
    struct session *session = session_open(fsm, id, name, user);
    uint64_t *const fields[] = {&session->token,      &session->attempt,     &session->epoch,
                                &session->connection, &session->detached_ms, &session->first_kept};
    get_each(in, fields, COUNT_OF(fields));
    timer_set(fsm, TIMER_SESSION, id, session, &session->due_ms, get_time(in));
    uint64_t flags = get_varint(in);
    session->closed = flags & SESSION_CLOSED;
    session->shared_loss = flags & SESSION_SHARED_LOSS;
    session->gateway = flags & SESSION_GATEWAY;
    session->kicked = flags & SESSION_KICKED;
    if (fsm->version >= VERSION_1_1)
        session->origin = client_origin_get(in);
    if (session->connection != 0)
        btree_link(&fsm->derived.connections, session->connection, session);
    for (session->next_number = session->first_kept; in->left > 0;)
        session_keep_answer(session, get_bytes(in));
}

static void load_claim(struct fsm *fsm, struct reader *in)
{
    struct session *session = session_find(fsm, get_varint(in));
    struct slice client_id = get_bytes(in);
    if (require(in, session != NULL && session->claim == NULL &&
                        sorted_array_find(&fsm->claims, client_id) == NULL))
        session_claim(fsm, session, client_id, get_bytes(in));
}

static void load_queue(struct fsm *fsm, struct reader *in)
{
    struct slice name = get_bytes(in);
    uint64_t id = get_id(fsm, in);
    uint64_t session_id = get_varint(in);
    struct session *session = session_find(fsm, session_id);
    if (!require(in, name_check(name, "", NULL) && queue_find(fsm, name) == NULL &&
                         queue_by_id(fsm, id) == NULL && (session != NULL || session_id == 0)))
        return;
    struct queue *queue = queue_open(fsm, name, id, session);
    timer_set(fsm, TIMER_QUEUE, id, queue, &queue->base.due_ms, get_time(in));
    uint64_t *const fields[] = {&queue->last_arrival, &queue->turn, &queue->isolation_consumer,
                                &queue->messages.id_offset, &queue->messages.epoch_ms};
    get_each(in, fields, COUNT_OF(fields));
    uint64_t flags = get_varint(in);
    queue->paused = flags & QUEUE_PAUSED;
    queue_set_dispatchable(fsm, queue, flags & QUEUE_DISPATCHABLE);
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        queue->counters[i] = get_varint(in);
    if (fsm->version >= VERSION_1_1) {
        queue->retained.last_number = get_varint(in);
        queue->retained.evicted = get_varint(in);
    }
    if (fsm->version >= VERSION_1_1)
        queue->exclusive_consumer = get_varint(in);
}

static void load_topic(struct fsm *fsm, struct reader *in)
{
    struct slice name = get_bytes(in);
    uint64_t id = get_id(fsm, in);
    if (!require(in, name_check(name, "", NULL) && sorted_array_find(&fsm->topics, name) == NULL))
        return;
    struct destination *topic = topic_open(fsm, name, id);
    timer_set(fsm, TIMER_TOPIC, id, topic, &topic->due_ms, get_time(in));
}

static struct queue *get_queue(struct fsm *fsm, struct reader *in)
{
    struct queue *queue = queue_by_id(fsm, get_varint(in));
    return require(in, queue != NULL) ? queue : NULL;
}

static void load_subscription(struct fsm *fsm, struct reader *in)
{
    struct slice topic = get_bytes(in);
    struct queue *queue = get_queue(fsm, in);
    if (queue == NULL || !require(in, pattern_check(topic, "", NULL)))
        return;
    struct subscription *subscription = subscription_set(fsm, topic, queue, get_selector(in));
    subscription->no_local = in->left > 0;
    subscription->skipped_session = subscription->no_local ? get_varint(in) : 0;
}

/* Refreshes a consumer but keeps its timer as it was dumped, which may be earlier than its state
 * asks for. */
static void refresh(struct fsm *fsm, struct consumer *consumer, uint64_t due_ms)
{
    consumer_refresh(fsm, consumer);
    timer_set(fsm, TIMER_CONSUMER, consumer->id, consumer, &consumer->due_ms, due_ms);
}

/* A pause takes the credit of the session's consumers, also of those that are loaded already. */
static void refresh_session(struct fsm *fsm, struct session *session)
{
    for (struct consumer *consumer = session_consumer_after(session, NULL); consumer != NULL;
         consumer = session_consumer_after(session, consumer))
        refresh(fsm, consumer, consumer->due_ms);
}

static void load_pause(struct fsm *fsm, struct consumer *consumer, struct reader *in)
{
    uint64_t until_ms = get_varint(in);
    struct session *session = consumer->session;
    if (until_ms == 0 || !require(in, session != NULL && session->derived.paused_for == NULL) ||
        session == NULL)
        return;
    consumer->pause_until_ms = until_ms;
    session->derived.paused_for = consumer;
    refresh_session(fsm, session);
}

static void load_branch(struct fsm *fsm, struct reader *in)
{
    require(in, branch_load(fsm, in));
}

static void load_stand_in(struct fsm *fsm, struct consumer *consumer, struct reader *in)
{
    struct branch *branch = sorted_array_find(&fsm->branches, get_bytes(in));
    uint64_t origin = get_id(fsm, in);
    if (require(in, branch != NULL && consumer->session == NULL &&
                        btree_find(&branch->holders, key_of(origin)) == NULL))
        branch_adopt(branch, consumer, origin);
}

static void load_prepared_copies(struct fsm *fsm, struct reader *in)
{
    uint64_t position = get_varint(in);
    while (in->left > 0 && require(in, position < fsm->branches.count)) {
        struct branch *branch = fsm->branches.items[position];
        uint64_t queue_id = get_id(fsm, in);
        struct copy copy;
        copy_get(in, &copy);
        if (require(in, copy_is_fresh(&copy) && branch->copies.count < LIMIT_COPIES &&
                            queue_id < NEVER >> BRANCH_POSITION_BITS))
            branch_add_copy(fsm, branch, queue_id, &copy);
        copy_history_release(copy.history);
    }
}

static void load_committed_branches(struct fsm *fsm, struct reader *in)
{
    get_varint(in);
    require(in, dedupe_load(fsm->committed_branches, get_rest(in)));
}

static void load_producers(struct fsm *fsm, struct reader *in)
{
    uint64_t generation = get_varint(in);
    while (in->left > 0 && require(in, generation < COUNT_OF(fsm->producers)))
        producer_load(&fsm->producers[generation], in);
}

static void load_taker(struct consumer *consumer, struct reader *in)
{
    struct taker taker = {.id = get_varint(in)};
    if (taker.id == 0)
        return;
    taker.user = get_bytes(in);
    taker.origin = client_origin_get(in);
    consumer_set_taker(consumer, taker);
}

static void load_consumer(struct fsm *fsm, struct reader *in)
{
    struct slice name = get_bytes(in);
    uint64_t id = get_id(fsm, in);
    struct session *session = session_find(fsm, get_varint(in));
    uint64_t number = get_varint(in);
    struct queue *queue = queue_by_id(fsm, get_varint(in));
    bool placed = session != NULL ? consumer_by_number(session, number) == NULL : queue != NULL;
    if (!require(in, placed && consumer_by_id(fsm, id) == NULL))
        return;
    struct consumer *consumer = consumer_open(fsm, id, session, number, queue, name);
    consumer->prefetch = get_varint(in);
    consumer->credit = get_time(in);
    consumer->renewed_ms = get_varint(in);
    consumer->check_ms = get_time(in);
    uint64_t due_ms = get_time(in);
    uint64_t flags = get_varint(in);
    consumer->once = flags & IS_ONCE;
    consumer->proxy = flags & IS_PROXY;
    consumer->exclusive = flags & IS_EXCLUSIVE;
    consumer->whole_groups = flags & TAKES_WHOLE_GROUPS;
    consumer->lost = flags & IS_LOST;
    consumer->ending = flags & IS_DENIED         ? ENDING_DENIED
                       : flags & PASSED_MAX_HOLD ? ENDING_MAX_HOLD
                       : flags & FELL_BEHIND     ? ENDING_BACKLOG
                                                 : ENDING_QUEUE_DELETED;
    consumer->keeps_leases = flags & KEEPS_LEASES;
    consumer->pause_timed_out = flags & PAUSE_TIMED_OUT;
    consumer->isolating = flags & IS_ISOLATING;
    consumer->releasing = flags & IS_RELEASING;
    consumer_set_stalled(consumer, flags & IS_STALLED);
    consumer->selector = get_selector(in);
    fsm->derived.selector_memory += selector_memory(consumer->selector);
    if (fsm->version >= VERSION_1_1) {
        consumer->oldest_since_ms = get_varint(in);
        load_pause(fsm, consumer, in);
        load_taker(consumer, in);
    }
    if (flags & HOLDS_FOR_BRANCH)
        load_stand_in(fsm, consumer, in);
    refresh(fsm, consumer, due_ms);
}

static void load_plain_copies(struct fsm *fsm, struct reader *in)
{
    struct queue *queue = get_queue(fsm, in);
    struct copy copy = {0};
    while (queue != NULL && in->left > 0) {
        uint64_t step = get_varint(in);
        copy.sort_key += step;
        copy.timestamp_ms += get_varint(in);
        uint64_t facts = get_varint(in);
        copy.ref = sort_key_arrival(copy.sort_key);
        copy.id = copy.ref + queue->messages.id_offset;
        copy.size = (uint32_t)(facts >> 1);
        copy.non_persistent = facts & 1;
        if (require(in, step > 0 && sort_key_class(copy.sort_key) < PRIORITY_CLASSES))
            transition_insert(fsm, queue, &copy);
    }
}

static void load_copy(struct fsm *fsm, struct queue *queue, struct reader *in)
{
    struct copy copy;
    struct copy other;
    copy_get(in, &copy);
    bool reserved = copy.state == COPY_RESERVED;
    struct consumer *owner = reserved ? consumer_by_id(fsm, copy.consumer) : NULL;
    if (!require(in, (!reserved || (owner != NULL && owner->queue == queue)) &&
                         !message_index_find(&queue->messages, copy.sort_key, &other))) {
        copy_history_release(copy.history);
        return;
    }
    uint64_t due_ms = owner != NULL ? owner->due_ms : NEVER;
    transition_join_group(queue, &copy);
    transition_insert(fsm, queue, &copy);
    if (owner != NULL)
        refresh(fsm, owner, due_ms);
}

static void load_copies(struct fsm *fsm, struct reader *in)
{
    struct queue *queue = get_queue(fsm, in);
    while (queue != NULL && in->left > 0)
        load_copy(fsm, queue, in);
}

static void load_retained(struct fsm *fsm, struct reader *in)
{
    struct queue *queue = get_queue(fsm, in);
    if (queue != NULL)
        retention_load(fsm, queue, in);
}

static void load_queue_ids(struct fsm *fsm, struct reader *in)
{
    struct queue *queue = get_queue(fsm, in);
    if (queue != NULL)
        require(in, dedupe_load(destination_dedupe(fsm, &queue->base), get_rest(in)));
}

static void load_topic_ids(struct fsm *fsm, struct reader *in)
{
    uint64_t position = get_varint(in);
    if (require(in, position < fsm->topics.count))
        require(in,
                dedupe_load(destination_dedupe(fsm, fsm->topics.items[position]), get_rest(in)));
}

static void load_lease(struct fsm *fsm, struct consumer *consumer, struct reader *in)
{
    struct lease lease;
    uint64_t *const fields[] = {&lease.tag, &lease.sort_key, &lease.renewed_ms};
    get_each(in, fields, COUNT_OF(fields));
    lease.lease_ms = get_time(in);
    lease.failure = fsm->version >= VERSION_1_1 ? get_u8(in) : LEASE_NOT_FAILED;
    const struct copy *copy =
        btree_find(&consumer->queue->messages.by_state[INDEX_HELD], key_of(lease.sort_key));
    lease.size = copy != NULL ? copy->size : 0;
    if (!require(in, copy != NULL && copy->deliveries > (lease.failure == LEASE_FAILED_ALONE) &&
                         lease.failure <= LEASE_FAILED_EXCUSED && copy->tag == lease.tag &&
                         lease.tag != NEVER &&
                         btree_find(&fsm->derived.holders, key_of(lease.tag)) == NULL) ||
        copy == NULL)
        return;
    lease_add(fsm, consumer, &lease);
    if (copy->isolated && consumer->session != NULL)
        consumer->session->derived.isolated_holder = consumer;
}

static void load_consumer_run(struct fsm *fsm, enum snapshot_item kind, struct reader *in)
{
    struct consumer *consumer = consumer_by_id(fsm, get_varint(in));
    if (!require(in, consumer != NULL && consumer->queue != NULL) || consumer == NULL)
        return;
    while (in->left > 0) {
        if (kind == ITEM_LEASES)
            load_lease(fsm, consumer, in);
        else if (kind == ITEM_GROUPS)
            transition_assign_group(consumer, get_u64(in));
        else
            btree_put(&consumer->seen, &btree_of_numbers, key_of(get_u64(in)));
    }
    refresh(fsm, consumer, consumer->due_ms);
    if (consumer->session != NULL && consumer->session->derived.paused_for != NULL)
        refresh_session(fsm, consumer->session);
}

static void load_item(struct fsm *fsm, enum snapshot_item kind, struct reader *in)
{
    static void (*const loaders[ITEM_KINDS])(struct fsm * fsm, struct reader * in) = {
        [ITEM_GLOBALS] = load_globals,
        [ITEM_POLICIES] = load_policies,
        [ITEM_SESSION] = load_session,
        [ITEM_QUEUE] = load_queue,
        [ITEM_TOPIC] = load_topic,
        [ITEM_SUBSCRIPTION] = load_subscription,
        [ITEM_CONSUMER] = load_consumer,
        [ITEM_PLAIN_COPIES] = load_plain_copies,
        [ITEM_COPIES] = load_copies,
        [ITEM_QUEUE_IDS] = load_queue_ids,
        [ITEM_TOPIC_IDS] = load_topic_ids,
        [ITEM_RETAINED] = load_retained,
        [ITEM_USER] = load_user,
        [ITEM_CLAIM] = load_claim,
        [ITEM_BRANCH] = load_branch,
        [ITEM_PREPARED_COPIES] = load_prepared_copies,
        [ITEM_COMMITTED_BRANCHES] = load_committed_branches,
        [ITEM_PRODUCERS] = load_producers,
        [ITEM_POLICY_CHANGES] = load_policy_changes,
        [ITEM_ENDED_TEMPORARY_QUEUES] = load_ended_temporary_queues,
    };
    if (kind < ITEM_GLOBALS || kind >= ITEM_KINDS)
        reader_fail(in);
    else if (loaders[kind] != NULL)
        loaders[kind](fsm, in);
    else
        load_consumer_run(fsm, kind, in);
}

bool fsm_load(struct fsm *fsm, struct slice chunk)
{
    struct reader in = reader_of(chunk);
    while (in.left > 0) {
        enum snapshot_item kind = (enum snapshot_item)get_u8(&in);
        struct reader item = reader_of(get_raw(&in, get_u32(&in)));
        if (!in.failed)
            load_item(fsm, kind, &item);
        require(&in, reader_done(&item));
    }
    /* Loading marks queues as changed, but the snapshot already says which are due and
     * dispatchable. */
    LIST_EACH(link, &fsm->local.changed_queues)
    {
        queue_count_fan_out(fsm, CONTAINER_OF(link, struct queue, base.local.changed));
        list_remove(link);
    }
    return !in.failed;
}
