/* Reads the state without changing it. This is all of fsm/ that the leader's code may call. */
#ifndef FSM_VIEW_H
#define FSM_VIEW_H

#include "fsm/selector/index.h"
#include "fsm/state.h"
#include "wire/request.h"

/* ---- Look-ups. Each returns NULL if there is none. ---- */

struct queue *queue_find(const struct fsm *fsm, struct slice name);
struct queue *queue_by_id(const struct fsm *fsm, uint64_t id);
struct session *session_find(const struct fsm *fsm, uint64_t id);
struct consumer *consumer_by_id(const struct fsm *fsm, uint64_t id);
struct consumer *consumer_by_number(const struct session *session, uint64_t number);
/* Steps through a session's consumers by number, starting from NULL. */
struct consumer *session_consumer_after(const struct session *session,
                                        const struct consumer *consumer);

/* What is found in a const state is const, as with C23's strchr. */
/* clang-format off */
#define CONST_LIKE(source, source_type, type, found) \
    _Generic((source), const struct source_type *: (const struct type *)(found), default: (found))
#define queue_find(state, name) CONST_LIKE(state, fsm, queue, queue_find(state, name))
#define queue_by_id(state, id) CONST_LIKE(state, fsm, queue, queue_by_id(state, id))
#define session_find(state, id) CONST_LIKE(state, fsm, session, session_find(state, id))
#define consumer_by_id(state, id) CONST_LIKE(state, fsm, consumer, consumer_by_id(state, id))
#define consumer_by_number(owner, number) \
    CONST_LIKE(owner, session, consumer, consumer_by_number(owner, number))
#define session_consumer_after(owner, previous) \
    CONST_LIKE(owner, session, consumer, session_consumer_after(owner, previous))
/* clang-format on */

/* ---- Queues and topics ---- */

const struct policy *destination_policy(const struct fsm *fsm,
                                        const struct destination *destination);
struct dedupe_rule destination_dedupe_rule(const struct fsm *fsm,
                                           const struct destination *destination);
/* Its max-length or max-bytes. A temporary subscription takes neither from `>`: one that is idle
 * would have every publication refused, and is ended for its backlog instead. */
static inline uint64_t queue_size_limit(const struct fsm *fsm, const struct queue *queue,
                                        const struct policy *policy, enum policy_key key)
{
    bool is_exempt = queue->session != NULL && !list_empty(&queue->derived.subscriptions) &&
                     policy->general_keys >> key & 1 && fsm->version >= VERSION_1_1;
    return is_exempt ? POLICY_NONE : policy->values[key];
}
/* Whether max-length and max-bytes allow that many more messages and bytes. */
bool queue_has_room(const struct fsm *fsm, const struct queue *queue, uint64_t count,
                    uint64_t bytes);
/* When a copy that arrives now expires; 0 for never. `message` may be NULL. */
uint64_t queue_expiry_ms(const struct fsm *fsm, const struct queue *queue,
                         const struct message *message, bool dead);
/* How long the queue retains a copy that has ended; 0 if it does not. */
static inline uint64_t queue_retain_ms(const struct fsm *fsm, const struct queue *queue)
{
    uint64_t retain_ms = destination_policy(fsm, &queue->base)->values[POLICY_RETAIN];
    return retain_ms != POLICY_NONE ? retain_ms : 0;
}

/* The copies that ended before this time are retained no longer. */
static inline uint64_t queue_retains_since_ms(const struct fsm *fsm, const struct queue *queue,
                                              uint64_t now_ms)
{
    uint64_t retain_ms = queue_retain_ms(fsm, queue);
    return retain_ms == 0 ? NEVER : now_ms - lesser(retain_ms, now_ms);
}

/* VirtualTopic.<rest> for the queue Consumer.<name>.VirtualTopic.<rest>; empty for any other. */
struct slice virtual_topic_of(struct slice queue);

/* Visits each subscription to `topic` whose selector can match the message, some perhaps twice;
 * with a NULL message, all of them. Returns the work of the look-up, as selector_work counts it. */
size_t subscriptions_visit(const struct fsm *fsm, struct slice topic, const struct message *message,
                           const struct envelope *envelope, selector_visitor *visit, void *context);
/* At most how many copies a dead letter of the queue makes in the target; 0 unless that is a topic.
 */
uint64_t target_fan_out(const struct fsm *fsm, const struct queue *queue, struct target target);
/* At most how many copies this settlement of a consumer's delivery makes by dead-lettering it. */
uint64_t settlement_fan_out(const struct fsm *fsm, const struct consumer *holder,
                            const struct settle *settle);

/* ---- Consumers ---- */

/* How many more copies the consumer may be given now. */
uint64_t consumer_room(const struct consumer *consumer);
/* The first sort key from `from` on whose copy could go to the consumer, and the index that has it;
 * NEVER if there is none. */
uint64_t consumer_next_sort_key(const struct consumer *consumer, uint64_t from, bool isolated_too,
                                enum state_index *index);

/* Whether the consumer may be given an isolated copy: see fsm/queue/isolation.h. */
static inline bool isolation_is_possible(const struct consumer *consumer)
{
    return consumer->held.count == 0 && consumer->session->derived.isolated_holder == NULL;
}

static inline const struct lease *lease_after(const struct consumer *consumer, uint64_t tag)
{
    return btree_seek(&consumer->held, key_of(tag + 1));
}

/* The consumer that holds a delivery, or NULL. */
struct consumer *lease_consumer(const struct fsm *fsm, uint64_t tag);

/* The copy of a delivery that the consumer holds. */
static inline const struct copy *lease_copy(const struct consumer *consumer, uint64_t tag)
{
    const struct lease *lease = btree_find(&consumer->held, key_of(tag));
    return btree_find(&consumer->queue->messages.by_state[INDEX_HELD], key_of(lease->sort_key));
}

/* ---- Sessions ---- */

/* Since when a detached session has been away. Time without a leader to return to does not count.
 */
uint64_t session_absent_since_ms(const struct fsm *fsm, const struct session *session);
/* When a session's absence costs it its consumer of the queue, or the queue if that is temporary;
 * NEVER while it is connected. */
uint64_t session_loss_ms(const struct fsm *fsm, const struct session *session,
                         const struct queue *queue);

/* Whether the session is away through something that the cluster did: the loss of a leader, a relay
 * or a gateway, or an eviction. */
static inline bool session_is_cut_off(const struct session *session)
{
    return session->connection == 0 && (!session->closed || session->gateway);
}

/* ---- Prepared transactions ---- */

static inline uint64_t prepared_queue_id(const struct prepared_copy *prepared)
{
    return prepared->key >> BRANCH_POSITION_BITS;
}

static inline const struct prepared_copy *prepared_after(const struct branch *branch,
                                                         const struct prepared_copy *prepared)
{
    return btree_seek(&branch->copies, key_of(prepared->key + 1));
}

/* How many deliveries the branch will ack. */
uint64_t branch_held_count(const struct branch *branch);
/* Writes all of a branch but its copies and deliveries, for a snapshot or a backup. */
void branch_put(struct buffer *out, const struct branch *branch);

/* ---- Timers ---- */

/* The time in the first key of a tree of timers, or NEVER. */
static inline uint64_t timer_first_ms(const struct btree *timers)
{
    const struct btree_key *when = btree_first(timers);
    return when ? when->high : NEVER;
}

/* The queue, topic, session or consumer whose timer is first of its kind; NULL if none runs. */
void *timer_first(const struct fsm *fsm, enum timer_kind kind);
/* When a tick next has work of one kind, and of any; or NEVER. */
uint64_t timer_due_ms(const struct fsm *fsm, enum timer_kind kind);
uint64_t timer_next_ms(const struct fsm *fsm);

/* ---- Refusals that both the leader and apply make ---- */

/* Refuses sends and new consumers during a restore. */
enum refusal fsm_check_not_restoring(const struct fsm *fsm, struct problem *problem);
/* Refuses a feature that the cluster's version does not have yet. */
enum refusal fsm_refuse_newer(const char *feature, struct problem *problem);
enum refusal consumer_refuse_unknown(uint64_t number, struct problem *problem);

#endif
