/* The policy of one queue: its keys, their values as text, and what follows from them. */
#ifndef FSM_POLICY_POLICY_H
#define FSM_POLICY_POLICY_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"
#include "wire/limits.h"
#include "wire/version.h"

/* Snapshots hold these numbers. */
enum policy_key {
    POLICY_MAX_DELIVERIES,
    POLICY_RETRY_DELAY,
    POLICY_RETRY_MULTIPLIER,
    POLICY_RETRY_MAX_DELAY,
    POLICY_RETRY_JITTER,
    POLICY_DEAD_LETTER,
    POLICY_EXPIRY,
    POLICY_DEAD_LETTER_NON_PERSISTENT,
    POLICY_TTL,
    POLICY_LEASE,
    POLICY_DEDUPE_SIZE,
    POLICY_DEDUPE_WINDOW,
    POLICY_MAX_LENGTH,
    POLICY_MAX_BYTES,
    POLICY_AUTO_CREATE,
    POLICY_MAX_HOLD,
    POLICY_RETRY_IN_CLUSTER,
    POLICY_RETAIN,
    POLICY_KEY_COUNT,
};

/* The value of `none` and `unlimited`. */
#define POLICY_NONE UINT64_MAX

enum { POLICY_ONE = 1000000 }; /* The multiplier and the jitter count in millionths. */

enum target_kind { TARGET_QUEUE, TARGET_TOPIC, TARGET_DISCARD };

/* Where dead or expired messages go. */
struct target {
    enum target_kind kind;
    struct slice name; /* May hold {queue}: see target_name. */
};

/* Zero is a policy that has yet to be resolved. */
struct policy {
    uint64_t generation;
    /* By key: counts, bytes, milliseconds, millionths, 0 or 1, or POLICY_NONE. */
    uint64_t values[POLICY_KEY_COUNT];
    struct target dead_letter, expiry; /* Borrowed from the policies, for this generation. */
    uint32_t exact_keys;               /* A bit for each key set on the queue's very name. */
    uint32_t general_keys;             /* A bit for each key set on `>`. */
};

/* `max-deliveries` and `ttl`, or POLICY_NONE. A dead letter has them only from a policy that names
 * its queue exactly. */
static inline uint64_t policy_limit(const struct policy *policy, enum policy_key key, bool dead)
{
    return dead && !(policy->exact_keys >> key & 1) ? POLICY_NONE : policy->values[key];
}

/* The wait after a message's `attempt`th delivery, counted from 1, has failed. */
uint64_t policy_retry_delay_ms(const struct policy *policy, uint64_t id, uint64_t attempt);

/* The target's name for messages of `queue`, written to `name`. Always valid: one that is too long
 * is cut. */
struct slice target_name(struct target target, struct slice queue, uint8_t name[LIMIT_NAME]);
/* Whether the target is the same for every queue, having no {queue} in its name. */
bool target_is_fixed(struct target target);
/* Whether the target is the queue of this name for some queue. */
bool target_may_be(struct target target, struct slice name);
/* DLQ.{queue}, which also stands in for a topic without subscriptions. */
struct target target_default(void);

/* A key's value. For the two targets `number` is the kind and `name` is borrowed. */
struct policy_value {
    uint64_t number;
    struct slice name;
};

static inline bool policy_key_is_target(enum policy_key key)
{
    return key == POLICY_DEAD_LETTER || key == POLICY_EXPIRY;
}

static inline struct target target_of(struct policy_value value)
{
    return (struct target){(enum target_kind)value.number, value.name};
}

enum { POLICY_TEXT_SIZE = LIMIT_NAME + 16 };

const char *policy_key_name(enum policy_key key);
/* Keys are only ever added, so a cluster of this version knows the first so many. */
static inline enum policy_key policy_key_count(enum cluster_version version)
{
    return version == VERSION_1_0 ? POLICY_MAX_HOLD : POLICY_KEY_COUNT;
}

/* Takes any letter case, and `_` for `-`. The problem suggests the nearest key. */
bool policy_key_parse(enum cluster_version version, struct slice text, enum policy_key *key,
                      struct problem *problem);
struct policy_value policy_default(enum policy_key key);
bool policy_value_parse(enum policy_key key, struct slice text, struct policy_value *value,
                        struct problem *problem);
/* Returns `text`, which parses back to the same value. */
const char *policy_value_format(enum policy_key key, struct policy_value value,
                                char text[POLICY_TEXT_SIZE]);

#endif
