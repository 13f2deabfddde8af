/* The latest changes of policy, from which the policies of an earlier time can be worked out. That
 * lets `why` name the policy that decided a message's fate at no cost for each message. */
#ifndef FSM_POLICY_CHANGES_H
#define FSM_POLICY_CHANGES_H

#include "fsm/policy/policies.h"

enum { POLICY_CHANGES_BYTES_MAX = 256 << 10 };

/* Zero is a record of no change. */
struct policy_changes {
    uint64_t since_ms;   /* Changes before this time have been forgotten. */
    struct buffer bytes; /* Oldest first: a time, a pattern, a key and the value that it had. */
};

/* Records how `after` differs from `before`, and forgets the oldest changes past the limit. */
void policy_changes_record(struct policy_changes *changes, const struct policies *before,
                           const struct policies *after, uint64_t now_ms);
void policy_changes_forget(struct policy_changes *changes, uint64_t now_ms);
/* Takes back from `policies`, which are the present ones, the changes made after `time_ms`. */
void policy_changes_undo(const struct policy_changes *changes, struct policies *policies,
                         uint64_t time_ms);

/* For snapshots and backups. Loading replaces all; it returns false if the bytes are malformed. */
void policy_changes_put(struct buffer *out, const struct policy_changes *changes);
bool policy_changes_load(struct policy_changes *changes, struct slice bytes);

#endif
