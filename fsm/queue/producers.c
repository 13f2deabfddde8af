#include "fsm/queue/producers.h"

#include "fsm/timer.h"

#include <inttypes.h>
#include <xxhash.h>

enum { PRODUCER_RUNS = 4 };

struct number_run {
    uint64_t first, last;
};

struct producer {
    uint64_t key, check; /* The two halves of a hash of its user and its id. */
    uint64_t closed;     /* The highest number that was refused, or has left the runs. */
    struct number_run runs[PRODUCER_RUNS]; /* Rising; the unused ones are zero. */
};

static const struct btree_shape producer_shape = {.item_size = sizeof(struct producer)};

/* Gives a producer without runs if it is not known. */
static struct producer look_up(const struct fsm *fsm, const struct session *session,
                               struct slice id)
{
    XXH128_hash_t hash = XXH3_128bits_withSeed(id.data, id.size, name_hash(session->user));
    for (size_t generation = 0; generation < 2; generation++) {
        const struct producer *known = btree_find(&fsm->producers[generation], key_of(hash.low64));
        if (known != NULL && known->check == hash.high64)
            return *known;
    }
    return (struct producer){.key = hash.low64, .check = hash.high64};
}

enum refusal producer_check(const struct fsm *fsm, const struct session *session,
                            struct slice terms, bool *repeated, struct problem *problem)
{
    struct sequence sequence;
    sequence_decode(terms, &sequence);
    struct producer producer = look_up(fsm, session, sequence.producer);
    for (const struct number_run *run = producer.runs; run < producer.runs + PRODUCER_RUNS; run++)
        *repeated |= run->first <= sequence.number && sequence.number <= run->last;
    if (*repeated || sequence.number > producer.closed)
        return REFUSAL_NONE;
    problem_set(problem, "the producer's message %" PRIu64 " %s", sequence.number,
                sequence.number > producer.runs[0].first
                    ? "has been refused before, and is not stored; send it as a new message"
                    : "is too old to tell whether it was stored; check before you send it again");
    return REFUSAL_CONFLICT;
}

static void add_number(struct producer *producer, uint64_t number)
{
    struct number_run runs[PRODUCER_RUNS + 1] = {0}, added = {number, number};
    const struct number_run *old = producer->runs, *end = old + PRODUCER_RUNS;
    size_t count = 0;
    for (; old < end && old->last != 0 && old->first <= number + 1; old++) {
        if (old->last + 1 < number)
            runs[count++] = *old;
        else
            added = (struct number_run){lesser(old->first, added.first),
                                        greater(old->last, added.last)};
    }
    runs[count++] = added;
    while (old < end && old->last != 0)
        runs[count++] = *old++;
    if (count > PRODUCER_RUNS)
        producer->closed = greater(producer->closed, runs[0].last);
    memcpy(producer->runs, runs + (count > PRODUCER_RUNS), sizeof producer->runs);
}

static void keep(struct btree *generation, const struct producer *producer)
{
    *(struct producer *)btree_put(generation, &producer_shape, key_of(producer->key)) = *producer;
}

static void keep_as_latest(struct fsm *fsm, const struct producer *producer)
{
    keep(&fsm->producers[0], producer);
    if (fsm->producers[0].count < LIMIT_PRODUCERS)
        return;
    timer_discard(fsm, &fsm->producers[1]);
    fsm->producers[1] = fsm->producers[0];
    fsm->producers[0] = (struct btree){0};
}

void producer_remember(struct fsm *fsm, const struct session *session, struct slice terms)
{
    struct sequence sequence;
    sequence_decode(terms, &sequence);
    struct producer producer = look_up(fsm, session, sequence.producer);
    add_number(&producer, sequence.number);
    keep_as_latest(fsm, &producer);
}

void producer_remember_refusal(struct fsm *fsm, const struct session *session, struct slice terms)
{
    struct sequence sequence;
    sequence_decode(terms, &sequence);
    struct producer producer = look_up(fsm, session, sequence.producer);
    producer.closed = greater(producer.closed, sequence.number);
    keep_as_latest(fsm, &producer);
}

void producer_put(struct buffer *out, const void *item)
{
    const struct producer *producer = item;
    put_u64(out, producer->key);
    put_u64(out, producer->check);
    put_varint(out, producer->closed);
    for (size_t i = 0; i < PRODUCER_RUNS; i++) {
        put_varint(out, producer->runs[i].first);
        put_varint(out, producer->runs[i].last);
    }
}

void producer_load(struct btree *generation, struct reader *in)
{
    struct producer producer;
    producer.key = get_u64(in);
    producer.check = get_u64(in);
    producer.closed = get_varint(in);
    for (size_t i = 0; i < PRODUCER_RUNS; i++) {
        producer.runs[i].first = get_varint(in);
        producer.runs[i].last = get_varint(in);
    }
    keep(generation, &producer);
}
