/* A job: the command of `qctl work`, running on one message. */
#ifndef CLI_MESSAGES_JOB_H
#define CLI_MESSAGES_JOB_H

#include "qclient.h"

#include <sys/types.h>

/* As much as the cluster keeps of a reason. */
enum { JOB_REASON_SIZE = 256 };

struct job {
    qc_message *message;
    pid_t pid;
    int stderr_fd; /* -1 once the pipe has closed. */
    int status;    /* As waitpid gives it. */
    char tail[JOB_REASON_SIZE + 1];
    size_t tail_size;
    bool tail_cut;
};

/* The body is its stdin and the headers are QMSG_* variables; no shell sees either. With
 * `to_stderr` its stdout goes to ours. Borrows `message`. Returns 0, or an errno. */
int job_start(struct job *job, char *const *command, qc_message *message, bool to_stderr);
/* Passes on what the command wrote to stderr, without waiting. Returns whether there was any. */
bool job_relay(struct job *job);
/* Whether the command has ended, without waiting. True only once. */
bool job_ended(struct job *job);
/* Why a job failed: the end of its stderr, or else its exit status or signal. */
const char *job_reason(struct job *job);

#endif
