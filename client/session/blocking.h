/* A blocking call is its _async twin, and then turns until `done`. */
#ifndef CLIENT_SESSION_BLOCKING_H
#define CLIENT_SESSION_BLOCKING_H

#include "client/core.h"

struct blocked {
    qc_client *client;
    bool done;
    qc_result result;
};

/* Checks that the client can block, and makes room for the answers to this many sends. */
qc_status blocked_begin(struct blocked *call, qc_client *client, size_t sends);
/* The `done` for the twin, with the call as its context. */
void blocked_done(void *context, const qc_result *result);
/* Both take the twin's status, and wait if that is QC_OK. The first leaves the result in the call,
 * and the second moves it to qc_last. */
qc_status blocked_wait(struct blocked *call, qc_status started);
qc_status blocked_end(struct blocked *call, qc_status started);

/* `start` is evaluated only if the client can block. */
#define BLOCK(call, client, sends, start)                                                          \
    (blocked_begin(call, client, sends) == QC_OK ? blocked_end(call, start)                        \
                                                 : qc_result_status(qc_last(client)))

/* Keeps the client going for this long. */
void blocking_pause(qc_client *client, uint64_t duration_ms);
/* qc_receive, in any mode. */
qc_status blocking_receive(qc_consumer *consumer, int64_t wait_ms, qc_message **message);

#endif
