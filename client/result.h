/* How a call ended, and what it gave. */
#ifndef CLIENT_RESULT_H
#define CLIENT_RESULT_H

#include "client/message/row.h"
#include "wire/envelope.h"
#include "wire/request.h"

/* The most bytes that the answer to one send takes. */
enum { SENT_SIZE_MAX = 8 + VARINT_MAX };

struct failure {
    qc_status status;
    qc_refusal refusal;
    struct problem problem;
};

struct qc_result {
    struct slice sent; /* Borrowed. */
    size_t sent_count;
    qc_row *rows; /* Owned, like the cursor. */
    char *cursor;

    /* Where the last look-up ended, which makes a walk through all of them linear. */
    size_t sent_index, sent_offset, row_index;
    const qc_row *row_at;
    char id[ID_TEXT_SIZE];

    struct failure failure;
};

/* Both leave an empty QC_OK. result_init is for new memory; result_clear frees the old rows. */
void result_init(qc_result *result);
void result_clear(qc_result *result);

/* Both setters return the status. */
__attribute__((format(printf, 3, 4))) qc_status
failure_set(struct failure *failure, qc_status status, const char *format, ...);
qc_status failure_refuse(struct failure *failure, qc_refusal refusal, struct slice text);

/* Reads a refusal code and what follows it, in the answer to a frame of this type. */
enum decoded result_decode(qc_result *result, enum frame_type type, struct reader *in);

#endif
