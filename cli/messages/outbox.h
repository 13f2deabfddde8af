/* Pipelines the messages of `send` and `publish`, and reports on each as it is confirmed. */
#ifndef CLI_MESSAGES_OUTBOX_H
#define CLI_MESSAGES_OUTBOX_H

#include "cli/core/call.h"

struct outbox;

/* To the queue or topic in the call's first word; with --atomic, in one transaction. */
struct outbox *outbox_new(const struct call *call, bool to_topic);
/* Waits while too many are unconfirmed. `line` is where it stood in the input, or 0. */
void outbox_put(struct outbox *outbox, const qc_message *message, size_t line);
/* Prints the confirmations so far, then waits for more or for `fd`. Returns whether `fd` is
 * readable. */
bool outbox_wait(struct outbox *outbox, int fd);
/* After a failure, nothing more should be put. */
bool outbox_failed(const struct outbox *outbox);
/* Waits for all confirmations, frees the outbox and returns the exit code. A transaction commits
 * only if the input was `whole`. */
int outbox_finish(struct outbox *outbox, bool whole);

#endif
