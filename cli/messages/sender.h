/* Pipelines the messages of `send` and `publish`, and reports on each as it is confirmed. */
#ifndef CLI_MESSAGES_SENDER_H
#define CLI_MESSAGES_SENDER_H

#include "cli/core/call.h"

struct sender;

/* To the queue or topic in the call's first word; with --atomic, in one transaction. */
struct sender *sender_new(const struct qctl_call *call, bool to_topic);
/* Waits while too many are unconfirmed. `line` is where it stood in the input, or 0. */
void sender_put(struct sender *sender, const qc_message *message, size_t line);
/* Prints the confirmations so far, then waits for more or for `fd`. Returns whether `fd` is
 * readable. */
bool sender_wait(struct sender *sender, int fd);
/* After a failure, nothing more should be put. */
bool sender_failed(const struct sender *sender);
/* Waits for all confirmations, frees the sender and returns the exit code. A transaction commits
 * only if the input was `whole`. */
int sender_finish(struct sender *sender, bool whole);

#endif
