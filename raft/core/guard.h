/* Nine guards against faults of libraft 0.22.1's core. Without them it can lose acknowledged
 * entries, let logs diverge, or never elect a leader; tests/unit/raft/guards.c shows each fault. */
#ifndef RAFT_CORE_GUARD_H
#define RAFT_CORE_GUARD_H

#include "raft/core/core.h"

/* Starts a core that was just initialised. */
void guard_start(struct core *core, const struct core_stored *stored);
/* Steps a message that has passed validation, and may alter it. The core takes an
 * InstallSnapshot's configuration; entries stay the caller's. */
void guard_receive(struct core *core, struct raft_message *message);
/* Makes the core a follower that is not in the configuration, with its log and term intact. */
void guard_change_identity(struct core *core, uint64_t identity);

#endif
