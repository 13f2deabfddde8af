/* The rules of queues, written as plainly as can be: one array of copies, searched afresh for every
 * question. It shares no code with fsm/. */
#ifndef TESTS_UNIT_SUPPORT_MODEL_H
#define TESTS_UNIT_SUPPORT_MODEL_H

#include "wire/envelope.h"
#include "wire/request.h"

/* Destinations are numbers. The queues come first, then the topic, which follows the policy that is
 * set on all. */
enum { MODEL_QUEUES = 4, MODEL_TOPIC = MODEL_QUEUES, MODEL_DISCARD, MODEL_NOBODY = -1 };
enum { MODEL_CONSUMERS = 3, MODEL_GROUPS = 3, MODEL_COPIES = 512, MODEL_IDS = 8 };

/* As a value, none or unlimited; in a queue's own policy, not set. */
#define MODEL_NONE UINT64_MAX

enum model_key {
    KEY_MAX_DELIVERIES,
    KEY_RETRY_DELAY,
    KEY_RETRY_MULTIPLIER,
    KEY_DEAD_LETTER,
    KEY_EXPIRY,
    KEY_TTL,
    KEY_LEASE,
    KEY_DEDUPE_SIZE,
    KEY_MAX_LENGTH,
    MODEL_KEYS
};

/* Zero is absent. A filter is the colour that it lets through, or 0 for all. */
struct model_message {
    unsigned priority, group, colour, dedupe_id;
    uint64_t ttl_ms, delay_ms;
};

struct model_copy {
    struct model_message message;
    int queue, holder, origin;
    uint64_t id, arrival, expires_ms, until_ms;
    uint64_t deliveries, attempts;
    uint64_t shared_failures[2]; /* Rollbacks, and losses. */
    uint64_t tag, renewed_ms, lease_ms;
    enum dead_cause cause;
    unsigned visited_queues;
    unsigned refused_commits;
    bool isolated, parked, excused;
};

struct model_consumer {
    int queue;
    unsigned filter;
    uint64_t opened, lost_ms;
    bool stalled;
};

struct model_destination {
    uint64_t policy[MODEL_KEYS];
    struct {
        unsigned key;
        uint64_t id;
    } ids[MODEL_IDS]; /* The latest first. */
    int owners[MODEL_GROUPS + 1];
    bool subscribed, paused;
    unsigned filter;
    uint64_t sent, acked, expired, dead_lettered, discarded;
};

struct model {
    uint64_t now_ms, serial;
    struct model_destination destinations[MODEL_QUEUES + 1];
    struct model_consumer consumers[MODEL_CONSUMERS];
    struct model_copy copies[MODEL_COPIES];
    size_t count;
};

#define MODEL_EACH(copy, model)                                                                    \
    for (struct model_copy * (copy) = (model)->copies; (copy) < (model)->copies + (model)->count;  \
         (copy)++)

/* The policy on all has to be set next, key by key. */
void model_init(struct model *model, uint64_t now_ms);
/* `destination` is MODEL_TOPIC for the policy on all. */
void model_set_policy(struct model *model, int destination, enum model_key key, uint64_t value);

/* The id of the message that it duplicates, or 0. */
uint64_t model_duplicate(const struct model *model, int destination, struct model_message message);
/* A bit for each queue that would get it. */
unsigned model_route(const struct model *model, int destination, struct model_message message);
bool model_fits(struct model *model, int queue, int change);
void model_send(struct model *model, int destination, struct model_message message, uint64_t id);

/* Whether `a` stands before `b` in their queue. */
bool model_precedes(const struct model_copy *a, const struct model_copy *b);
void model_open(struct model *model, int consumer, int queue, unsigned filter);
/* What the consumer gets next, or NULL. */
struct model_copy *model_next(struct model *model, int consumer);
void model_deliver(struct model *model, int consumer, struct model_copy *copy, uint64_t tag);
/* Its first delivery after that tag, or NULL. */
struct model_copy *model_held(struct model *model, int consumer, uint64_t tag);
void model_settle(struct model *model, int consumer, const struct settle *settle, bool shared);
void model_close(struct model *model, int consumer, uint64_t last_seen);
void model_restart_leases(struct model *model);

uint64_t model_purge(struct model *model, int queue, unsigned filter);
/* Returns how many moved. */
uint64_t model_redrive(struct model *model, int queue, unsigned filter);

/* Does what is due, and returns when something next is. */
uint64_t model_run(struct model *model);

#endif
