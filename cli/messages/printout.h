/* Prints received messages in batches, and knows how many of them really left. */
#ifndef CLI_MESSAGES_PRINTOUT_H
#define CLI_MESSAGES_PRINTOUT_H

#include "cli/core/call.h"

#include <sys/uio.h>

/* With a line ending each, this is as many pieces as one system call takes. */
enum { PRINTOUT_MESSAGES = 512 };

struct printout {
    enum { PRINT_BODY, PRINT_ESCAPED, PRINT_RAW, PRINT_JSON } form;
    qc_message *messages[PRINTOUT_MESSAGES];
    char *texts[PRINTOUT_MESSAGES]; /* For a form that is not the body itself. */
    struct iovec pieces[2 * PRINTOUT_MESSAGES];
    size_t count, bytes;
    bool to_pipe;
    size_t left_unread; /* In the pipe, by a reader that took too long over the last batch. */
    int error;          /* Why the last write fell short. */
};

void printout_start(struct printout *printout, const struct qctl_call *call);
/* Takes `message` over. */
void printout_add(struct printout *printout, qc_message *message);
bool printout_full(const struct printout *printout);
/* Returns how many of the messages were written whole, less those that a pipe's reader left behind
 * when it closed. */
size_t printout_write(struct printout *printout);
void printout_clear(struct printout *printout);

#endif
