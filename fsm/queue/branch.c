#include "fsm/queue/branch.h"

#include "fsm/queue/consumer.h"
#include "fsm/queue/destination.h"
#include "fsm/queue/isolation.h"
#include "fsm/queue/lease.h"
#include "fsm/queue/queue.h"
#include "fsm/queue/transition.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"
#include "wire/name.h"

#include <stdlib.h>
#include <xxhash.h>

_Static_assert(LIMIT_COPIES < 1 << BRANCH_POSITION_BITS,
               "a branch's copies need keys of their own");

/* ---- Branches that have been committed ---- */

static struct dedupe_rule committed_rule(const struct fsm *fsm)
{
    return (struct dedupe_rule){.size = LIMIT_COMMITTED_BRANCHES, .now_ms = fsm->now_ms};
}

/* An xid may be longer than a dedupe id, so its hash stands for it. */
static struct slice committed_key(struct slice xid, XXH128_canonical_t *key)
{
    XXH128_canonicalFromHash(key, XXH3_128bits(xid.data, xid.size));
    return (struct slice){key->digest, sizeof key->digest};
}

/* 0 if the latest branch with this xid was not committed, or is forgotten. */
static uint64_t committed_fingerprint(const struct fsm *fsm, struct slice xid)
{
    XXH128_canonical_t key;
    uint64_t fingerprint;
    return dedupe_find(fsm->committed_branches, committed_rule(fsm), committed_key(xid, &key),
                       &fingerprint)
               ? fingerprint
               : 0;
}

static void remember_commit(struct fsm *fsm, struct slice xid, uint64_t fingerprint)
{
    XXH128_canonical_t key;
    dedupe_add(fsm->committed_branches, committed_rule(fsm), committed_key(xid, &key), fingerprint);
}

bool branch_was_committed(const struct fsm *fsm, struct slice xid)
{
    return committed_fingerprint(fsm, xid) != 0;
}

/* ---- Preparing ---- */

enum refusal branch_check(const struct fsm *fsm, const struct session *session,
                          const struct commit_summary *summary, const struct slice *parts,
                          size_t count, bool *repeated, struct problem *problem)
{
    struct slice xid = summary->terms;
    const struct branch *prepared = sorted_array_find(&fsm->branches, xid);
    uint64_t known = prepared != NULL ? prepared->fingerprint : committed_fingerprint(fsm, xid);
    *repeated = known == summary->fingerprint;
    struct settle settle;
    for (size_t i = 0; i < count && *repeated; i++)
        *repeated = lease_find_part(fsm, session, parts[i], &settle) == NULL;
    if (*repeated || prepared == NULL)
        return fsm_check_not_restoring(fsm, problem);
    problem_set(problem, "another transaction is prepared under this xid; qctl xa list shows it");
    return REFUSAL_CONFLICT;
}

enum refusal branch_check_limits(const struct fsm *fsm, uint64_t weight, struct problem *problem)
{
    if (fsm->branches.count < LIMIT_BRANCHES &&
        fsm->derived.branch_weight + weight <= LIMIT_BRANCH_OPERATIONS)
        return consumer_check_new(fsm, problem);
    problem_set(problem,
                "the cluster has its limit of %d prepared transactions, or of %d operations and "
                "copies in them; end some with qctl xa",
                LIMIT_BRANCHES, LIMIT_BRANCH_OPERATIONS);
    return REFUSAL_LIMIT;
}

static struct branch *branch_open(struct fsm *fsm, struct branch fields)
{
    struct branch *branch = must_alloc(sizeof *branch);
    *branch = fields;
    branch->xid = name_copy(fields.xid);
    branch->user = name_copy(fields.user);
    branch->client = name_copy(fields.client);
    sorted_array_insert(&fsm->branches, sorted_array_seek(&fsm->branches, branch->xid), branch);
    fsm->derived.branch_weight += branch->weight;
    return branch;
}

struct branch *branch_prepare(struct fsm *fsm, const struct session *session, struct slice xid,
                              uint64_t fingerprint, uint64_t weight)
{
    if (branch_was_committed(fsm, xid))
        remember_commit(fsm, xid, 0);
    return branch_open(fsm, (struct branch){xid, session->user, session->name, fsm_wall_ms(fsm),
                                            fingerprint, .weight = weight});
}

/* A dedupe id is remembered only at the commit, since the retry of a branch that was rolled back is
 * no duplicate. */
struct deferred_id {
    bool of_topic, provisional;
    struct slice destination, key, dedupe_id;
    uint64_t message_id;
};

void branch_add_send(struct branch *branch, const struct duplicate_verdict *verdict, bool publishes,
                     uint64_t message_id)
{
    branch->sends++;
    if (verdict->key.size == 0)
        return;
    struct buffer *out = &branch->dedupe_ids;
    put_u8(out, publishes);
    put_bytes(out, verdict->destination->name);
    put_bytes(out, verdict->key);
    put_bytes(out, verdict->dedupe_id);
    put_varint(out, message_id);
    put_u8(out, verdict->provisional);
}

/* False at the end, and for malformed bytes, which also fail the reader. */
static bool next_deferred_id(struct reader *in, struct deferred_id *id)
{
    if (in->left == 0)
        return false;
    id->of_topic = get_u8(in);
    id->destination = get_bytes(in);
    id->key = get_bytes(in);
    id->dedupe_id = get_bytes(in);
    id->message_id = get_varint(in);
    id->provisional = get_u8(in);
    if (!name_check(id->destination, "", NULL) || id->dedupe_id.size == 0 ||
        id->dedupe_id.size > LIMIT_DEDUPE_ID ||
        (id->key.size != RESEND_KEY_SIZE && !slice_equal(id->key, id->dedupe_id)))
        reader_fail(in);
    return !in->failed;
}

static void count_copy(struct fsm *fsm, const struct prepared_copy *prepared, int64_t sign)
{
    struct queue *queue = queue_by_id(fsm, prepared_queue_id(prepared));
    uint64_t bytes = (uint64_t)(sign * prepared->copy.size);
    fsm->derived.stored_count += (uint64_t)sign;
    fsm->derived.stored_bytes += bytes;
    if (queue != NULL) {
        queue->derived.prepared_count += (uint64_t)sign;
        queue->derived.prepared_bytes += bytes;
    }
}

void branch_add_copy(struct fsm *fsm, struct branch *branch, uint64_t queue_id,
                     const struct copy *copy)
{
    static const struct btree_shape shape = {.item_size = sizeof(struct prepared_copy)};
    uint64_t key = queue_id << BRANCH_POSITION_BITS | branch->copies.count;
    struct prepared_copy *prepared = btree_put(&branch->copies, &shape, key_of(key));
    prepared->copy = *copy;
    count_copy(fsm, prepared, 1);
}

void branch_adopt(struct branch *branch, struct consumer *stand_in, uint64_t origin)
{
    stand_in->branch = branch;
    stand_in->origin = origin;
    btree_link(&branch->holders, origin, stand_in);
}

static struct consumer *stand_in_for(struct fsm *fsm, struct branch *branch, uint64_t origin,
                                     struct queue *queue)
{
    struct consumer *stand_in = btree_target(btree_find(&branch->holders, key_of(origin)));
    if (stand_in == NULL) {
        stand_in = consumer_open(fsm, ++fsm->last_id, NULL, 0, queue, branch->client);
        stand_in->oldest_since_ms = fsm->now_ms;
        branch_adopt(branch, stand_in, origin);
    }
    return stand_in;
}

/* Clears the copy's excuse, and its isolation unless it `stays_alone`. */
static void unmark(struct fsm *fsm, struct consumer *holder, uint64_t tag, bool stays_alone)
{
    struct copy copy;
    INVARIANT(transition_remove(fsm, holder->queue, INDEX_HELD, lease_copy(holder, tag)->sort_key,
                                &copy));
    copy.isolated = copy.isolated && stays_alone;
    copy.excused = false;
    transition_insert(fsm, holder->queue, &copy);
}

void branch_hold(struct fsm *fsm, struct branch *branch, struct consumer *consumer, uint64_t tag)
{
    struct consumer *stand_in = stand_in_for(fsm, branch, consumer->id, consumer->queue);
    unmark(fsm, consumer, tag, true);
    lease_move(fsm, consumer, stand_in, tag);
    consumer_changed(fsm, stand_in);
    consumer_set_stalled(consumer, false);
    consumer_changed(fsm, consumer);
}

/* ---- The queues that branches use ---- */

static bool sends_to(const struct branch *branch, const struct queue *queue)
{
    const struct prepared_copy *first =
        btree_seek(&branch->copies, key_of(queue->base.id << BRANCH_POSITION_BITS));
    return first != NULL && prepared_queue_id(first) == queue->base.id;
}

const struct branch *branch_using(const struct fsm *fsm, const struct queue *queue)
{
    for (size_t i = 0; queue->derived.prepared_count > 0 && i < fsm->branches.count; i++)
        if (sends_to(fsm->branches.items[i], queue))
            return fsm->branches.items[i];
    LIST_EACH(link, &queue->derived.consumers)
    {
        const struct consumer *consumer = CONTAINER_OF(link, struct consumer, derived.queue_link);
        if (consumer->branch != NULL)
            return consumer->branch;
    }
    return NULL;
}

/* ---- Ending ---- */

static void branch_free(struct fsm *fsm, struct branch *branch)
{
    INVARIANT(branch->holders.count == 0);
    for (const struct prepared_copy *at = btree_first(&branch->copies); at != NULL;
         at = prepared_after(branch, at))
        count_copy(fsm, at, -1);
    fsm->derived.branch_weight -= branch->weight;
    sorted_array_remove(&fsm->branches, sorted_array_seek(&fsm->branches, branch->xid));
    btree_clear(&branch->copies);
    buffer_release(&branch->dedupe_ids);
    name_free(branch->xid);
    name_free(branch->user);
    name_free(branch->client);
    free(branch);
}

void branches_drop(struct fsm *fsm)
{
    while (fsm->branches.count > 0)
        branch_free(fsm, fsm->branches.items[fsm->branches.count - 1]);
}

/* NULL for a temporary queue that has ended. A later queue of its name does not get the message, so
 * it must not remember the dedupe id. */
static struct destination *destination_of(struct fsm *fsm, const struct branch *branch,
                                          const struct deferred_id *id)
{
    if (id->of_topic)
        return topic_use(fsm, id->destination);
    struct queue *queue = queue_find(fsm, id->destination);
    return queue != NULL && sends_to(branch, queue) ? &queue->base : NULL;
}

/* Gives the ids of the messages that another send has made duplicates since the prepare, and
 * remembers the dedupe ids of the others. */
static struct btree settle_dedupe_ids(struct fsm *fsm, const struct branch *branch)
{
    struct btree duplicates = {0};
    struct deferred_id id;
    for (struct reader in = reader_of(buffer_slice(&branch->dedupe_ids));
         next_deferred_id(&in, &id);) {
        struct destination *to = destination_of(fsm, branch, &id);
        struct duplicate_verdict verdict = {id.dedupe_id, .destination = to, .key = id.key};
        if (to == NULL)
            continue;
        if (!slice_equal(id.key, id.dedupe_id))
            verdict.key.data = memcpy(verdict.resend_key, id.key.data, RESEND_KEY_SIZE);
        if (id.provisional &&
            dedupe_find(to->dedupe, destination_dedupe_rule(fsm, to), id.key, &verdict.first_id))
            btree_put(&duplicates, &btree_of_numbers, key_of(id.message_id));
        else
            duplicate_verdict_remember(fsm, &verdict, id.message_id);
    }
    return duplicates;
}

void branch_commit(struct fsm *fsm, struct branch *branch, struct slice user)
{
    for (struct consumer *holder; (holder = btree_target(btree_first(&branch->holders))) != NULL;)
        lease_settle(fsm, user, holder,
                     &(struct settle){.how = SETTLE_ACK, .tag = lease_after(holder, 0)->tag});
    struct btree duplicates = settle_dedupe_ids(fsm, branch);
    for (const struct prepared_copy *at = btree_first(&branch->copies); at != NULL;
         at = prepared_after(branch, at)) {
        struct queue *queue = queue_by_id(fsm, prepared_queue_id(at));
        bool duplicate = btree_find(&duplicates, key_of(at->copy.id)) != NULL;
        if (queue != NULL)
            queue->counters[duplicate ? COUNTER_DUPLICATES : COUNTER_SENT]++;
        if (queue != NULL && !duplicate)
            queue_enqueue(fsm, queue, at->copy);
    }
    btree_clear(&duplicates);
    remember_commit(fsm, branch->xid, branch->fingerprint);
    branch_free(fsm, branch);
}

/* The consumer may have been given more meanwhile, and an isolated copy must be its only one. */
static void give_back(struct fsm *fsm, struct consumer *holder, struct consumer *origin,
                      const struct settle *failure)
{
    if (origin->session->derived.isolated_holder == origin) {
        unmark(fsm, origin, lease_after(origin, 0)->tag, false);
        isolation_consumer_emptied(fsm, origin);
    }
    unmark(fsm, holder, failure->tag, isolation_is_possible(origin));
    lease_move(fsm, holder, origin, failure->tag);
    if (lease_copy(origin, failure->tag)->isolated) {
        origin->session->derived.isolated_holder = origin;
        origin->isolating = true;
    }
    lease_settle(fsm, origin->session->user, origin, failure);
}

void branch_roll_back(struct fsm *fsm, struct branch *branch, struct slice reason,
                      const struct session *keeper)
{
    struct delivery_failure failure = {.outcome = OUTCOME_ROLLED_BACK,
                                       .reason = reason,
                                       .shared = branch_held_count(branch) > 1,
                                       .delay_ms = NEVER};
    for (struct consumer *holder; (holder = btree_target(btree_first(&branch->holders))) != NULL;) {
        struct consumer *origin = consumer_by_id(fsm, holder->origin);
        uint64_t tag = lease_after(holder, 0)->tag;
        if (keeper != NULL && origin != NULL && origin->session == keeper &&
            origin->queue == holder->queue)
            give_back(fsm, holder, origin,
                      &(struct settle){SETTLE_FAIL, tag, .reason = reason,
                                       .flags = failure.shared ? SETTLE_SHARED : 0});
        else
            lease_fail(fsm, holder, tag, &failure);
        consumer_changed(fsm, holder);
    }
    branch_free(fsm, branch);
}

/* ---- Snapshots and backups ---- */

bool branch_load(struct fsm *fsm, struct reader *in)
{
    struct branch fields = {.xid = get_bytes(in)};
    fields.user = get_bytes(in);
    fields.client = get_bytes(in);
    fields.prepared_ms = get_varint(in);
    fields.fingerprint = get_u64(in);
    fields.sends = get_varint(in);
    fields.weight = get_varint(in);
    struct slice dedupe_ids = get_rest(in);
    struct reader ids = reader_of(dedupe_ids);
    for (struct deferred_id id; next_deferred_id(&ids, &id);)
        continue;
    if (in->failed || ids.failed || !xid_check(fields.xid, NULL) || fields.user.size > LIMIT_NAME ||
        fields.client.size > LIMIT_CLIENT_NAME || fields.weight > LIMIT_BRANCH_OPERATIONS ||
        sorted_array_find(&fsm->branches, fields.xid) != NULL)
        return false;
    put_raw(&branch_open(fsm, fields)->dedupe_ids, dedupe_ids.data, dedupe_ids.size);
    return true;
}

void branch_hold_restored(struct fsm *fsm, struct branch *branch, struct queue *queue,
                          uint64_t message_id)
{
    struct copy copy;
    uint64_t from = 0;
    do {
        if (!message_index_next_with_id(&queue->messages, message_id, from, &copy))
            return;
        from = copy.sort_key + 1;
    } while (copy.state > COPY_BLOCKED);
    INVARIANT(transition_remove_waiting(fsm, queue, copy.sort_key, &copy));
    struct consumer *stand_in = stand_in_for(fsm, branch, queue->base.id, queue);
    copy.state = COPY_HELD;
    copy.tag = ++fsm->last_tag;
    copy.deliveries += copy.deliveries == 0;
    copy.isolated = false;
    transition_insert(fsm, queue, &copy);
    lease_add(
        fsm, stand_in,
        &(struct lease){copy.tag, copy.sort_key, fsm->now_ms, NEVER, copy.size, LEASE_NOT_FAILED});
    consumer_changed(fsm, stand_in);
}
