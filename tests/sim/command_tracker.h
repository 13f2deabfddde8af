/* What a client remembers of the commands that it has written: which await an answer, and which it
 * replays after a failover. It follows the failover transport of ActiveMQ's client. */
#ifndef TESTS_SIM_COMMAND_TRACKER_H
#define TESTS_SIM_COMMAND_TRACKER_H

#include "wire/base/bytes.h"

/* In the order of the replay. */
enum tracked_kind {
    TRACKED_CONSUMER,
    TRACKED_TRANSACTION,
    TRACKED_SEND,     /* Outside a transaction. */
    TRACKED_PREFETCH, /* Of a consumer, which comes back without one. */
    TRACKED_ANSWER,   /* Not replayed: its answer is lost with the connection. */
};

struct tracked_command {
    enum tracked_kind kind;
    uint64_t subject; /* The number of its consumer, transaction or producer. */
    int32_t id;
    uint64_t token; /* 0 if it awaits no answer, or has had it. */
    bool is_last;   /* Any answer to it ends its subject. */
    struct buffer frame;
};

struct command_tracker {
    int32_t last_id;
    struct buffer commands; /* struct tracked_command, oldest first. */
};

/* Takes over the command's frame. */
void tracker_add(struct command_tracker *tracker, struct tracked_command command);
bool tracker_has(const struct command_tracker *tracker, enum tracked_kind kind, uint64_t subject);
void tracker_forget(struct command_tracker *tracker, enum tracked_kind kind, uint64_t subject);
/* Returns the token of that command, or 0 if it has had an answer on an earlier connection. With
 * `ends_subject` the first answer does so even if the command is not the last. */
uint64_t tracker_answer(struct command_tracker *tracker, int32_t id, bool ends_subject);
void tracker_replay(const struct command_tracker *tracker, struct buffer *out);
void tracker_release(struct command_tracker *tracker);

#endif
