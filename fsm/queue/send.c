#include "fsm/queue/send.h"

#include "fsm/auth/rights.h"
#include "fsm/effects.h"
#include "fsm/queue/branch.h"
#include "fsm/queue/destination.h"
#include "fsm/queue/duplicates.h"
#include "fsm/queue/ending.h"
#include "fsm/queue/lease.h"
#include "fsm/queue/producers.h"
#include "fsm/queue/queue.h"
#include "fsm/queue/topic.h"
#include "wire/base/invariant.h"
#include "wire/name.h"

#include <inttypes.h>

/* A send or settlement, and what checking it found. */
struct send_operation {
    uint64_t ref;
    bool settles, publishes;
    union {
        struct settle settle;
        struct send send;
    };
    struct copy copy;
    struct duplicate_verdict verdict;
    size_t first_route, route_count; /* Its queues, in fsm->routes. */
};

/* A request being checked. */
struct send_check {
    struct fsm *fsm;
    struct session *session;
    struct problem *problem;
    uint64_t stamp;
    uint64_t last_id; /* Queues with a later id were created for it. */
    struct duplicate_filter filter;
    size_t selector_work, dead_letters;
    bool too_large;
};

static struct send_check check_begin(struct fsm *fsm, struct session *session,
                                     struct problem *problem)
{
    fsm->local.routes.size = 0;
    return (struct send_check){fsm,          session,
                               problem,      ++fsm->local.stamp,
                               fsm->last_id, .filter = {.fsm = fsm, .session = session}};
}

/* A refused request leaves no queue behind. */
static enum refusal check_fail(struct send_check *check, enum refusal refusal)
{
    const void *link;
    while ((link = btree_seek(&check->fsm->derived.queue_ids, key_of(check->last_id + 1))) != NULL)
        queue_delete(check->fsm, btree_target(link));
    return refusal;
}

static size_t route_total(const struct fsm *fsm)
{
    return fsm->local.routes.size / sizeof(struct queue *);
}

static struct queue *route_at(const struct fsm *fsm, size_t position)
{
    return ((struct queue **)(void *)fsm->local.routes.data)[position];
}

/* Counts wrap below zero for what the request acknowledges, and back again in the sum. */
static void plan_change(struct send_check *check, struct queue *queue, int64_t sign, uint32_t size)
{
    if (queue->local.plan_stamp != check->stamp) {
        queue->local.plan_stamp = check->stamp;
        queue->local.planned_count = queue->local.planned_bytes = 0;
    }
    queue->local.planned_count += (uint64_t)sign;
    queue->local.planned_bytes += (uint64_t)(sign * size);
}

static enum refusal refuse_full(struct send_check *check, struct queue *queue)
{
    const struct policy *policy = destination_policy(check->fsm, &queue->base);
    bool by_length =
        queue->messages.count + queue->derived.prepared_count + queue->local.planned_count >
        queue_size_limit(check->fsm, queue, policy, POLICY_MAX_LENGTH);
    enum policy_key key = by_length ? POLICY_MAX_LENGTH : POLICY_MAX_BYTES;
    char text[POLICY_TEXT_SIZE];
    problem_set(
        check->problem, "queue '%.*s' is full (%s=%s); consume from it, or raise that policy",
        SLICE_ARGS(queue->base.name), policy_key_name(key),
        policy_value_format(key, (struct policy_value){.number = policy->values[key]}, text));
    return REFUSAL_QUEUE_FULL;
}

static enum refusal check_room(struct send_check *check)
{
    for (size_t i = 0; i < route_total(check->fsm); i++) {
        struct queue *queue = route_at(check->fsm, i);
        if (!queue_has_room(check->fsm, queue, queue->local.planned_count,
                            queue->local.planned_bytes))
            return refuse_full(check, queue);
    }
    return REFUSAL_NONE;
}

static bool is_duplicate(struct send_check *check, struct send_operation *operation,
                         struct destination *destination)
{
    if (operation->verdict.dedupe_id.size > 0)
        duplicate_filter_judge(&check->filter, destination, &operation->send.message,
                               operation->copy.id, &operation->verdict);
    return operation->verdict.first_id != 0;
}

static enum refusal route_to_queue(struct send_check *check, struct send_operation *operation)
{
    struct slice name = operation->send.destination;
    struct queue *queue = queue_find(check->fsm, name);
    /* A reply that comes after its temporary queue has ended makes no copy, and is no failure. */
    if (queue == NULL && queue_has_ended(check->fsm, name))
        return REFUSAL_NONE;
    check->fsm->local.last_queue = queue;
    enum refusal refusal =
        queue ? REFUSAL_NONE : queue_use(check->fsm, name, &queue, check->problem);
    if (refusal != REFUSAL_NONE)
        return refusal;
    if (!is_duplicate(check, operation, &queue->base))
        put_raw(&check->fsm->local.routes, &queue, sizeof(struct queue *));
    return REFUSAL_NONE;
}

/* A request is applied in one turn on every node, so its work must be bounded. */
static enum refusal check_size(struct send_check *check)
{
    if (route_total(check->fsm) + check->dead_letters > LIMIT_COPIES)
        problem_set(check->problem,
                    "one request may make %d copies; publish less in each transaction",
                    LIMIT_COPIES);
    else if (check->selector_work > LIMIT_SELECTOR_WORK && check->fsm->version >= VERSION_1_1)
        problem_set(check->problem,
                    "one request would have to try too many subscriptions' selectors; publish less "
                    "in each transaction, or give the selectors an = or IN term");
    else
        return REFUSAL_NONE;
    check->too_large = true;
    return REFUSAL_LIMIT;
}

static enum refusal route_to_topic(struct send_check *check, struct send_operation *operation)
{
    struct fsm *fsm = check->fsm;
    struct slice topic = operation->send.destination;
    struct destination *destination = NULL;
    if (operation->verdict.dedupe_id.size > 0) {
        if (fsm->topics.count >= LIMIT_TOPICS && sorted_array_find(&fsm->topics, topic) == NULL) {
            problem_set(check->problem,
                        "%d topics remember dedupe ids, which is the limit; set dedupe-size=0 on "
                        "those that no longer need to",
                        LIMIT_TOPICS);
            return REFUSAL_LIMIT;
        }
        destination = topic_use(fsm, topic);
    }
    struct envelope envelope = copy_envelope(&operation->copy, fsm->wall_offset_ms);
    if (!is_duplicate(check, operation, destination))
        check->selector_work +=
            topic_route(fsm, topic, check->session->id, &operation->send.message, &envelope,
                        &fsm->local.routes);
    return check_size(check);
}

/* Every send and publication that send_directly does not take passes here. */
static enum refusal check_send(struct send_check *check, struct send_operation *operation,
                               struct slice bytes)
{
    struct fsm *fsm = check->fsm;
    if (fsm->restoring && fsm_check_not_restoring(fsm, check->problem) != REFUSAL_NONE)
        return REFUSAL_CONFLICT;
    send_decode(bytes, &operation->send);
    if (check->session->user.size > 0 &&
        rights_check_send(fsm, check->session, operation->send.destination, operation->publishes,
                          check->problem) != REFUSAL_NONE)
        return REFUSAL_DENIED;
    const struct message *message = &operation->send.message;
    operation->copy = copy_of(message, fsm->version, operation->ref,
                              fsm_message_id(fsm, operation->ref), fsm_wall_ms(fsm));
    operation->verdict = (struct duplicate_verdict){.dedupe_id = message_dedupe_id(message)};
    operation->first_route = route_total(fsm);
    enum refusal refusal =
        operation->publishes ? route_to_topic(check, operation) : route_to_queue(check, operation);
    operation->route_count = route_total(fsm) - operation->first_route;
    for (size_t i = operation->first_route; i < route_total(fsm); i++)
        plan_change(check, route_at(fsm, i), 1, operation->copy.size);
    return refusal;
}

static void skip_duplicate(struct fsm *fsm, const struct session *session,
                           const struct send_operation *operation)
{
    if (!operation->publishes)
        ((struct queue *)operation->verdict.destination)->counters[COUNTER_DUPLICATES]++;
    fsm_event(fsm, session, true, "duplicate of message %" PRIx64 " not routed to %.*s: id '%.*s'",
              operation->verdict.first_id, SLICE_ARGS(operation->send.destination),
              SLICE_ARGS(operation->verdict.dedupe_id));
    sent_put(&fsm->local.answer,
             &(struct sent){.id = operation->verdict.first_id, .duplicate = true});
}

/* With a branch, the copies wait there for its commit. */
static void enqueue(struct fsm *fsm, struct send_operation *operation, struct branch *branch)
{
    const struct message *message = &operation->send.message;
    struct copy *copy = &operation->copy;
    if (branch != NULL)
        branch_add_send(branch, &operation->verdict, operation->publishes, copy->id);
    else
        duplicate_verdict_remember(fsm, &operation->verdict, copy->id);
    if (operation->publishes && operation->route_count == 0 && fsm->version >= VERSION_1_1)
        fsm->unrouted_publications++;
    if (message->delay_ms > 0) {
        copy->state = COPY_DELAYED;
        copy->until_ms = fsm->now_ms + message->delay_ms;
    }
    for (size_t i = 0; i < operation->route_count; i++) {
        struct queue *queue = route_at(fsm, operation->first_route + i);
        copy->expires_ms = queue_expiry_ms(fsm, queue, message, false);
        if (branch != NULL) {
            branch_add_copy(fsm, branch, queue->base.id, copy);
            continue;
        }
        queue->counters[COUNTER_SENT]++;
        queue_enqueue(fsm, queue, *copy);
    }
    sent_put(&fsm->local.answer, &(struct sent){.id = copy->id, .copies = operation->route_count});
}

/* Remembers a lone send's dedupe id. False, having done nothing, if the send is a duplicate. */
static bool remember_if_new(struct fsm *fsm, struct queue *queue, const struct message *message,
                            uint64_t id)
{
    struct slice dedupe_id = message_dedupe_id(message);
    if (dedupe_id.size == 0)
        return true;
    struct duplicate_verdict verdict = {.dedupe_id = dedupe_id};
    duplicate_filter_judge(&(struct duplicate_filter){.fsm = fsm}, &queue->base, message, id,
                           &verdict);
    if (verdict.first_id == 0)
        duplicate_verdict_remember(fsm, &verdict, id);
    return verdict.first_id == 0;
}

/* A short cut for the usual send, which goes at once into a queue that exists and takes it. For any
 * other it does nothing, and returns false. */
static bool send_directly(struct fsm *fsm, struct session *session, struct slice operation,
                          struct problem *problem)
{
    struct send send;
    send_decode(operation, &send);
    struct queue *queue = fsm->local.last_queue = queue_find(fsm, send.destination);
    if (queue == NULL || fsm->restoring || send.message.delay_ms > 0 ||
        (session->user.size > 0 &&
         rights_check_send(fsm, session, send.destination, false, problem) != REFUSAL_NONE))
        return false;
    struct copy copy = copy_of(&send.message, fsm->version, fsm->ref, fsm_message_id(fsm, fsm->ref),
                               fsm_wall_ms(fsm));
    if (!queue_has_room(fsm, queue, 1, copy.size) ||
        !remember_if_new(fsm, queue, &send.message, copy.id))
        return false;
    copy.expires_ms = queue_expiry_ms(fsm, queue, &send.message, false);
    queue->counters[COUNTER_SENT]++;
    sent_put(&fsm->local.answer, &(struct sent){.id = copy.id, .copies = 1});
    queue_enqueue_in_place(fsm, queue, &copy);
    return true;
}

enum refusal send_one(struct fsm *fsm, struct session *session, const struct record *record,
                      struct problem *problem)
{
    if (record->command == COMMAND_ENQUEUE &&
        send_directly(fsm, session, record->operation, problem))
        return REFUSAL_NONE;
    struct send_check check = check_begin(fsm, session, problem);
    struct send_operation operation;
    operation.ref = fsm->ref;
    operation.publishes = record->command == COMMAND_PUBLISH;
    enum refusal refusal = check_send(&check, &operation, record->operation);
    if (refusal == REFUSAL_NONE)
        refusal = check_room(&check);
    if (refusal != REFUSAL_NONE)
        return check_fail(&check, refusal);
    if (operation.verdict.first_id != 0)
        skip_duplicate(fsm, session, &operation);
    else
        enqueue(fsm, &operation, NULL);
    return REFUSAL_NONE;
}

static enum refusal check_settle(struct send_check *check, struct settle *settle,
                                 struct slice bytes, struct btree *tags)
{
    settle_decode(bytes, settle);
    const struct consumer *consumer =
        lease_find(check->fsm, check->session, settle->tag, settle->id);
    size_t distinct = tags->count;
    btree_put(tags, &btree_of_numbers, key_of(settle->tag));
    if (consumer == NULL || tags->count == distinct)
        return lease_refuse(check->fsm, check->session, settle, check->problem);
    if (settle->how == SETTLE_ACK)
        plan_change(check, consumer->queue, -1, lease_copy(consumer, settle->tag)->size);
    if (check->fsm->version == VERSION_1_0)
        return REFUSAL_NONE;
    check->dead_letters += settlement_fan_out(check->fsm, consumer, settle);
    return check_size(check);
}

static enum refusal check_parts(struct send_check *check, const struct slice *parts,
                                struct send_operation *operations, size_t count)
{
    enum refusal refusal = REFUSAL_NONE;
    struct btree tags = {0};
    for (size_t i = 0; i < count && refusal == REFUSAL_NONE; i++) {
        struct send_operation *operation = &operations[i];
        struct record part;
        record_decode(parts[i], &part);
        operation->ref = check->fsm->ref + 1 + i;
        operation->settles = part.command == COMMAND_PART_SETTLE;
        operation->publishes = part.command == COMMAND_PART_PUBLISH;
        refusal = operation->settles
                      ? check_settle(check, &operation->settle, part.operation, &tags)
                      : check_send(check, operation, part.operation);
    }
    btree_clear(&tags);
    return refusal != REFUSAL_NONE ? refusal : check_room(check);
}

/* Whether the refusal of a commit says nothing against the messages that it settles. One that is
 * invalid, denied or too large would be refused for ever, so it has to count. */
static bool excuses_inputs(const struct send_check *check, enum refusal refusal)
{
    return refusal == REFUSAL_QUEUE_FULL || refusal == REFUSAL_CONFLICT ||
           refusal == REFUSAL_NOT_HELD || (refusal == REFUSAL_LIMIT && !check->too_large);
}

static void apply_parts(struct fsm *fsm, struct session *session, struct send_operation *operations,
                        size_t count, struct branch *branch)
{
    for (struct send_operation *operation = operations; operation < operations + count;
         operation++) {
        const struct settle *settle = &operation->settle;
        fsm->ref = operation->ref;
        if (operation->settles) {
            struct consumer *holder = lease_find(fsm, session, settle->tag, settle->id);
            INVARIANT(holder != NULL);
            if (branch != NULL)
                branch_hold(fsm, branch, holder, settle->tag);
            else
                lease_settle(fsm, session->user, holder, settle);
        } else if (operation->verdict.first_id != 0)
            skip_duplicate(fsm, session, operation);
        else
            enqueue(fsm, operation, branch);
    }
}

enum refusal send_check_terms(struct fsm *fsm, const struct session *session,
                              const struct commit_summary *summary, const struct slice *parts,
                              size_t count, bool *repeated, struct problem *problem)
{
    enum refusal refusal = REFUSAL_NONE;
    if (summary->command == COMMAND_SEQUENCED)
        refusal = producer_check(fsm, session, summary->terms, repeated, problem);
    else if (summary->command == COMMAND_PREPARE)
        refusal = branch_check(fsm, session, summary, parts, count, repeated, problem);
    for (size_t i = 0; i < summary->send_count && *repeated; i++)
        sent_put(&fsm->local.answer, &(struct sent){.duplicate = true});
    return refusal;
}

static struct commit_summary summarize(const struct session *session, const struct record *head,
                                       const struct slice *parts, size_t count)
{
    struct commit_summary summary =
        commit_summary_begin(head->command, head->operation, session->user);
    for (size_t i = 0; i < count && head->command != COMMAND_COMMIT; i++) {
        struct record part;
        record_decode(parts[i], &part);
        if (part.command != COMMAND_PART_SETTLE)
            commit_summary_add_send(&summary, part.operation);
    }
    return summary;
}

enum refusal send_commit(struct fsm *fsm, struct session *session, const struct record *head,
                         const struct slice *parts, size_t count, struct problem *problem)
{
    struct send_check check = check_begin(fsm, session, problem);
    bool repeated = false, prepares = head->command == COMMAND_PREPARE;
    struct commit_summary summary = summarize(session, head, parts, count);
    enum refusal refusal =
        send_check_terms(fsm, session, &summary, parts, count, &repeated, problem);
    if (refusal != REFUSAL_NONE || repeated)
        return refusal;
    buffer_reserve(&fsm->local.operations, count * sizeof(struct send_operation));
    struct send_operation *operations = (struct send_operation *)(void *)fsm->local.operations.data;
    check.filter.parts = parts;
    check.filter.part_count = count;
    check.filter.prepares = prepares;
    refusal = check_parts(&check, parts, operations, count);
    duplicate_filter_release(&check.filter);
    uint64_t weight = count + route_total(fsm);
    if (refusal == REFUSAL_NONE && prepares)
        refusal = branch_check_limits(fsm, weight, problem);
    if (excuses_inputs(&check, refusal))
        lease_excuse_parts(fsm, session, parts, count);
    if (refusal != REFUSAL_NONE && head->command == COMMAND_SEQUENCED)
        producer_remember_refusal(fsm, session, head->operation);
    if (refusal != REFUSAL_NONE)
        return check_fail(&check, refusal);
    if (head->command == COMMAND_SEQUENCED)
        producer_remember(fsm, session, head->operation);
    apply_parts(fsm, session, operations, count,
                prepares
                    ? branch_prepare(fsm, session, head->operation, summary.fingerprint, weight)
                    : NULL);
    return REFUSAL_NONE;
}
