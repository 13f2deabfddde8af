/* A copy: one message in one queue. Its body stays in the log. */
#ifndef FSM_QUEUE_COPY_H
#define FSM_QUEUE_COPY_H

#include "wire/envelope.h"
#include "wire/limits.h"
#include "wire/message.h"

/* A place names a copy in its queue for as long as it is there, and places rise in delivery order:
 * a rank, which is 0 for the highest priority, then a number that rises with arrival. */
enum { PLACE_ARRIVAL_BITS = 60, PLACE_RANKS = LIMIT_PRIORITY + 1 };

static inline uint64_t place_of(unsigned rank, uint64_t arrival)
{
    return (uint64_t)rank << PLACE_ARRIVAL_BITS | arrival;
}

static inline unsigned place_rank(uint64_t place)
{
    return (unsigned)(place >> PLACE_ARRIVAL_BITS);
}

static inline uint64_t place_arrival(uint64_t place)
{
    return place & ((1ULL << PLACE_ARRIVAL_BITS) - 1);
}

enum { PAST_GRAVES_MAX = 16 };

/* What has gone wrong for a message. It never changes, so copies and snapshots share it. */
struct past {
    size_t references;
    enum dead_cause cause; /* DEAD_NOT unless it is a dead letter. */
    uint64_t dead_ms;
    struct slice origin;
    struct slice history; /* Attempts, oldest first. */
    struct slice graves;  /* A u64 name_hash for each queue that it died in since its redrive. */
};

/* Copies `parts` and what it points to. The result has one reference; it is NULL if all is empty.
 */
struct past *past_new(const struct past *parts);
/* Both accept NULL. */
struct past *past_retain(struct past *past);
void past_release(struct past *past);
void past_put(struct buffer *out, const struct past *past);
/* Fails the reader for malformed bytes. */
struct past *past_get(struct reader *in);

/* Users see the first four as ready. Snapshots hold these numbers. */
enum copy_state {
    COPY_READY,
    COPY_ALONE,    /* Waits for a consumer that holds nothing. */
    COPY_RESERVED, /* Waits for the consumer that its group stays with. */
    COPY_BLOCKED,  /* Waits behind an older one of its group. */
    COPY_DELAYED,
    COPY_PARKED,
    COPY_HELD,
    COPY_STATES,
};

struct copy {
    uint64_t place, ref, id, timestamp_ms;
    uint64_t expires_ms; /* 0 for never. */
    uint64_t group;      /* The name_hash of its name; 0 for none. */
    union {
        uint64_t until_ms; /* COPY_DELAYED */
        uint64_t consumer; /* COPY_RESERVED */
        uint64_t tag;      /* COPY_HELD */
    };
    struct past *past;
    uint32_t size; /* Body, properties and headers. */
    uint32_t deliveries;
    uint8_t state, shared_failures;
    bool alone, non_persistent;
};

/* The same on every node, and never 0. */
uint64_t name_hash(struct slice name);

/* A copy of `message` for queue_enqueue, with its rank, group, size and flag. */
struct copy copy_of(const struct message *message, uint64_t ref, uint64_t id,
                    uint64_t timestamp_ms);

static inline bool copy_is_dead(const struct copy *copy)
{
    return copy->past != NULL && copy->past->cause != DEAD_NOT;
}

static inline bool copy_has_expired(const struct copy *copy, uint64_t now_ms)
{
    return copy->expires_ms != 0 && copy->expires_ms <= now_ms;
}

/* The same message for another queue: ready, and with no count, expiry or past. */
struct copy copy_afresh(const struct copy *copy);

/* Borrows from the copy's past. */
struct envelope copy_envelope(const struct copy *copy);

/* All of a copy, its past included. */
void copy_put(struct buffer *out, const struct copy *copy);
/* The caller releases its past. Fails the reader, and gives no past, for malformed bytes. */
void copy_get(struct reader *in, struct copy *copy);

#endif
