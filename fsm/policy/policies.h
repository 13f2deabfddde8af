/* All policies that are set, by pattern, and how they resolve for a queue. */
#ifndef FSM_POLICY_POLICIES_H
#define FSM_POLICY_POLICIES_H

#include "fsm/policy/policy.h"

enum { POLICIES_PATTERNS_MAX = 2000 };

struct policies;

/* The version decides which keys there are, and their defaults. */
struct policies *policies_new(enum cluster_version version);
void policies_set_version(struct policies *policies, enum cluster_version version);
void policies_free(struct policies *policies);

/* Changes with every change, and is never 0. It is no part of the replicated state. */
uint64_t policies_generation(const struct policies *policies);
/* Takes time in proportion to the patterns: keep the result while its generation is current. */
void policies_resolve(const struct policies *policies, struct slice queue, struct policy *policy);

/* A key as it is set on one pattern. It borrows from the policies until they change. */
struct policy_setting {
    struct slice pattern; /* Empty for a default. */
    enum policy_key key;
    struct policy_value value;
};

/* What decides each key for a queue. */
void policies_explain(const struct policies *policies, struct slice queue,
                      struct policy_setting settings[POLICY_KEY_COUNT]);
/* Gives the value of a key that is set on this very pattern, and says whether it is. */
bool policies_find(const struct policies *policies, struct policy_setting *setting);
/* Steps through the settings, most specific pattern first. `position` starts at 0. */
bool policies_next(const struct policies *policies, size_t *position,
                   struct policy_setting *setting);

/* False, with nothing changed, if a new pattern would pass the limit. */
bool policies_set(struct policies *policies, const struct policy_setting *setting);
/* `keys` has a bit for each. Returns whether any of them was set. */
bool policies_unset(struct policies *policies, struct slice pattern, uint32_t keys);
/* Makes `policies` hold what `source` does. */
void policies_assign(struct policies *policies, const struct policies *source);

/* Dumps all policies at once, as they are small. Loading adds to what is there; false if malformed.
 */
void policies_dump(const struct policies *policies, struct buffer *out);
bool policies_load(struct policies *policies, struct slice bytes);

#endif
