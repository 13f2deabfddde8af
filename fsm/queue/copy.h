/* A copy: one message in one queue. Its body stays in the log. */
#ifndef FSM_QUEUE_COPY_H
#define FSM_QUEUE_COPY_H

#include "fsm/queue/history.h"
#include "wire/message.h"
#include "wire/version.h"

/* A sort key names a copy for as long as it is in its queue, and sort keys rise in delivery order.
 * Its top bits are the priority class, which is 0 for the highest priority; the rest is a number
 * that rises with arrival. */
enum { ARRIVAL_BITS = 60, PRIORITY_CLASSES = LIMIT_PRIORITY + 1 };

static inline uint64_t sort_key_of(unsigned priority_class, uint64_t arrival)
{
    return (uint64_t)priority_class << ARRIVAL_BITS | arrival;
}

static inline unsigned sort_key_class(uint64_t sort_key)
{
    return (unsigned)(sort_key >> ARRIVAL_BITS);
}

static inline uint64_t sort_key_arrival(uint64_t sort_key)
{
    return sort_key & ((1ULL << ARRIVAL_BITS) - 1);
}

/* Users see the first four as ready. Snapshots hold these numbers. */
enum copy_state {
    COPY_READY,
    COPY_ISOLATED, /* Waits for a consumer that holds nothing. */
    COPY_RESERVED, /* Waits for the consumer that its group stays with. */
    COPY_BLOCKED,  /* Waits behind an older copy of its group. */
    COPY_DELAYED,
    COPY_PARKED,
    COPY_HELD,
    COPY_STATES,
};

struct copy {
    uint64_t sort_key, ref, id, timestamp_ms;
    uint64_t expires_ms; /* 0 for never. */
    uint64_t group;      /* The name_hash of its name; 0 for none. */
    union {
        uint64_t until_ms; /* COPY_DELAYED */
        uint64_t consumer; /* COPY_RESERVED */
        uint64_t tag;      /* COPY_HELD */
    };
    struct copy_history *history;
    uint64_t dead_ms;
    uint64_t attempts_ref; /* The record with its attempts before those of `history`; 0 for none. */
    uint32_t size;         /* Body, properties and headers. */
    uint32_t deliveries;
    uint16_t attempts_size; /* Of those in the record. */
    uint8_t state;
    uint8_t shared_failures;  /* Counted deliveries that failed together with others. */
    uint8_t shared_losses;    /* How many of those were a lost consumer or a lapsed lease. */
    uint8_t isolated_retries; /* Isolated deliveries that failed with another consumer's. */
    uint8_t refused_commits;  /* In a row; they set its back-off. */
    bool isolated : 1, non_persistent : 1;
    bool returned : 1; /* An application has seen it in a delivery that was not counted. */
    bool excused : 1;  /* The cluster has refused the commit of its present delivery. */
    bool closes_group : 1;
    bool first_of_group : 1; /* As in its envelope. It is kept only while the copy is held. */
};

/* The hash is the same on every node, and never 0. */
uint64_t name_hash(struct slice name);

/* Makes a copy of `message` for queue_enqueue, with its priority class, group, size and
 * persistence. */
struct copy copy_of(const struct message *message, enum cluster_version version, uint64_t ref,
                    uint64_t id, uint64_t timestamp_ms);

static inline bool copy_is_dead(const struct copy *copy)
{
    return copy->history != NULL && copy->history->cause != DEAD_NOT;
}

/* Converts between cluster time and wall time. 0 stands for no time, before and after. */
static inline uint64_t time_shift(uint64_t time_ms, int64_t by_ms)
{
    uint64_t shifted_ms = time_ms + (uint64_t)by_ms;
    return time_ms == 0 ? 0 : (int64_t)shifted_ms > 0 ? shifted_ms : 1;
}

/* The attempts that are in memory. */
static inline struct slice copy_attempts(const struct copy *copy)
{
    return copy->history != NULL ? copy->history->attempts : (struct slice){0};
}

static inline bool copy_has_expired(const struct copy *copy, uint64_t now_ms)
{
    return copy->expires_ms != 0 && copy->expires_ms <= now_ms;
}

/* A copy of the message for another queue: ready, and with no count or expiry. Of its history it
 * keeps only the attempts that are in the log. */
struct copy copy_afresh(const struct copy *copy);

/* The envelope borrows from the copy's history, and lacks the attempts that are in the log. */
struct envelope copy_envelope(const struct copy *copy, int64_t wall_offset_ms);

/* Writes all of a copy, its history included. */
void copy_put(struct buffer *out, const struct copy *copy);
/* The caller releases the copy's history. Malformed bytes fail the reader, and give no history. */
void copy_get(struct reader *in, struct copy *copy);

#endif
