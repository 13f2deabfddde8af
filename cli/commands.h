/* The commands of qctl. Each file has a list of its own, with their help, which ends with a zeroed
 * one. A new list goes here and into a section of commands.c. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "cli/core/call.h"

extern const struct qctl_command send_commands[], recv_commands[], settle_commands[],
    work_commands[];
extern const struct qctl_command peek_commands[], why_commands[], replay_commands[],
    redrive_commands[], xa_commands[];
extern const struct qctl_command reasons_commands[], edit_commands[];
extern const struct qctl_command queue_commands[], subscription_commands[], policy_commands[];
extern const struct qctl_command status_commands[], top_commands[], cluster_commands[];
extern const struct qctl_command client_commands[];
extern const struct qctl_command backup_commands[], bench_commands[], user_commands[];

/* Each command in turn, with the title of its section of the help; NULL past the last. */
const struct qctl_command *command_at(size_t index, const char **section);
/* Whether it is one of the commands that start with `noun`, such as "queue". */
bool command_has_noun(const struct qctl_command *command, const char *noun);
bool commands_have_noun(const char *noun);
/* Sets the call's command from its first words, which it drops, if they name one. */
void commands_find(struct qctl_call *call);
/* Explains why the call's words name no command, and returns the exit code. */
int commands_refuse(const struct qctl_call *call);

#endif
