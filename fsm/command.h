/* The records of the log. docs/internals/log-commands.md gives their bytes. */
#ifndef FSM_COMMAND_H
#define FSM_COMMAND_H

#include "wire/request.h"
#include "wire/version.h"

enum command {
    COMMAND_NEW_LEADER = 1,
    COMMAND_ATTACH = 2,
    COMMAND_DETACH = 3,
    COMMAND_TICK = 4,
    COMMAND_DELIVER = 5,
    COMMAND_DELIVER_PROPOSED = 6,
    COMMAND_CHECK = 7,
    COMMAND_RECOVERY = 8,

    /* The parts that follow a COMMAND_COMMIT or COMMAND_ADMIN. */
    COMMAND_PART_SEND = 9,
    COMMAND_PART_PUBLISH = 10,
    COMMAND_PART_SETTLE = 11,

    COMMAND_UPGRADE = 12,
    COMMAND_RENEW = 13,
    COMMAND_SET_ASIDE = 14,
    COMMAND_END_BACKLOG = 15,

    /* Numbered requests, with the numbers of their frames. */
    COMMAND_ENQUEUE = FRAME_SEND,
    COMMAND_PUBLISH = FRAME_PUBLISH,
    COMMAND_SETTLE = FRAME_SETTLE,
    COMMAND_COMMIT = FRAME_COMMIT,
    COMMAND_ABORT = FRAME_ABORT,
    COMMAND_CONSUME = FRAME_CONSUME,
    COMMAND_CREDIT = FRAME_CREDIT,
    COMMAND_CANCEL = FRAME_CANCEL,
    COMMAND_ADMIN = FRAME_ADMIN,
    COMMAND_SKIP = FRAME_SKIP,
    COMMAND_BYE = FRAME_BYE,
    /* A commit with terms, which are its operation. */
    COMMAND_SEQUENCED = FRAME_SEQUENCE,
    COMMAND_PREPARE = FRAME_PREPARE,
    COMMAND_ACKS = 29, /* Stands for several requests in a row, each an ack. */
    COMMAND_REFUSE_UNLESS_REPEAT = 30,
    COMMAND_REFUSE = 31,

    COMMAND_WALL_OFFSET = 32,
    COMMAND_STORE_ATTEMPTS = 36,
    COMMAND_EVICT = 48,
};

enum { COMMAND_HEAD_BYTES = 2 };

struct record {
    enum command command;
    uint8_t version;
    /* Only in a numbered request. */
    uint64_t session, epoch, number, oldest_unanswered;
    struct slice operation;
};

/* The cluster version that introduced a command, which its records carry; 0 for an unknown one. */
static inline unsigned command_version(enum command command)
{
    if ((command >= COMMAND_UPGRADE && command <= COMMAND_END_BACKLOG) ||
        (command >= COMMAND_SEQUENCED && command <= COMMAND_REFUSE_UNLESS_REPEAT) ||
        command == COMMAND_WALL_OFFSET || command == COMMAND_STORE_ATTEMPTS ||
        command == COMMAND_EVICT)
        return VERSION_1_1;
    bool known = (command >= COMMAND_NEW_LEADER && command <= COMMAND_PART_SETTLE) ||
                 (command >= COMMAND_ENQUEUE && command <= COMMAND_BYE) ||
                 command == COMMAND_REFUSE;
    return known ? VERSION_1_0 : 0;
}

static inline bool command_is_request(enum command command)
{
    return command >= COMMAND_ENQUEUE && command <= COMMAND_REFUSE;
}

static inline __attribute__((always_inline)) bool record_decode(struct slice bytes,
                                                                struct record *record)
{
    struct reader in = reader_of(bytes);
    record->command = (enum command)get_u8(&in);
    record->version = get_u8(&in);
    bool numbered = command_is_request(record->command);
    record->session = numbered ? get_varint(&in) : 0;
    record->epoch = numbered ? get_varint(&in) : 0;
    record->number = numbered ? get_varint(&in) : 0;
    record->oldest_unanswered = numbered ? record->number - get_varint(&in) : 0;
    record->operation = get_rest(&in);
    return !in.failed;
}

/* The operation of a COMMAND_STORE_ATTEMPTS. */
struct stored_attempts {
    uint64_t queue_id, sort_key;
    uint64_t older_ref, newer_size; /* What it was made from: the copy's record, and its memory. */
    struct slice attempts;
};

void stored_attempts_put(struct buffer *out, const struct stored_attempts *stored);
struct stored_attempts stored_attempts_get(struct slice operation);

/* What it takes to tell whether a commit with terms repeats an earlier one, without its bodies. */
struct commit_summary {
    enum command command;
    struct slice terms;
    uint64_t send_count;
    uint64_t fingerprint; /* Of a COMMAND_PREPARE: a hash of its user and sends, never 0. */
};

struct commit_summary commit_summary_begin(enum command command, struct slice terms,
                                           struct slice user);
void commit_summary_add_send(struct commit_summary *summary, struct slice operation);
void commit_summary_put(struct buffer *out, const struct commit_summary *summary);
struct commit_summary commit_summary_get(struct reader *in);

/* The message in a stored record. `send->destination` is its topic, and empty if it was sent to a
 * queue. False for a record that holds none. */
bool record_message(struct slice bytes, struct send *send);

#endif
