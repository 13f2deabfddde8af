/* The verb backup. Its first step takes a view of the state, which shares memory with it, and holds
 * the records; each step then gives one chunk of that view. */
#ifndef FSM_LEADER_BACKUP_EXPORT_H
#define FSM_LEADER_BACKUP_EXPORT_H

#include "fsm/admin/task.h"

/* The backups that are being taken. */
struct backups;

struct backups *backups_new(const struct log_host *log);
void backups_free(struct backups *backups);
/* Runs one step of the verb, as a verb_reader. */
bool backups_step(struct backups *backups, struct task *task);
/* Drops the backup of a connection that has ended. */
void backups_forget(struct backups *backups, uint64_t connection);
/* Drops the backups that their clients have left alone, and returns when to call it again. */
uint64_t backups_expire(struct backups *backups, uint64_t now_ms);

#endif
