#include "fsm/queue/copy.h"

#include "wire/base/alloc.h"

#include <stdlib.h>
#include <xxhash.h>

enum { IS_ALONE = 1, IS_NON_PERSISTENT = 2, HAS_PAST = 4 };

static struct slice keep(uint8_t **at, struct slice bytes)
{
    struct slice kept = {*at, bytes.size};
    if (bytes.size > 0)
        memcpy(*at, bytes.data, bytes.size);
    *at += bytes.size;
    return kept;
}

struct past *past_new(const struct past *parts)
{
    size_t size = parts->origin.size + parts->history.size + parts->graves.size;
    if (size == 0 && parts->cause == DEAD_NOT)
        return NULL;
    struct past *past = must_realloc(NULL, sizeof *past + size);
    uint8_t *at = (uint8_t *)(past + 1);
    *past = (struct past){.references = 1, .cause = parts->cause, .dead_ms = parts->dead_ms};
    past->origin = keep(&at, parts->origin);
    past->history = keep(&at, parts->history);
    past->graves = keep(&at, parts->graves);
    return past;
}

struct past *past_retain(struct past *past)
{
    if (past != NULL)
        past->references++;
    return past;
}

void past_release(struct past *past)
{
    if (past != NULL && --past->references == 0)
        free(past);
}

void past_put(struct buffer *out, const struct past *past)
{
    put_u8(out, (uint8_t)past->cause);
    put_varint(out, past->dead_ms);
    put_bytes(out, past->origin);
    put_bytes(out, past->history);
    put_bytes(out, past->graves);
}

static bool is_history(struct slice history)
{
    struct reader in = reader_of(history);
    struct attempt attempt;
    size_t count = 0;
    while (attempt_next(&in, &attempt))
        count++;
    return !in.failed && count <= LIMIT_HISTORY;
}

struct past *past_get(struct reader *in)
{
    struct past parts = {.cause = (enum dead_cause)get_u8(in)};
    parts.dead_ms = get_varint(in);
    parts.origin = get_bytes(in);
    parts.history = get_bytes(in);
    parts.graves = get_bytes(in);
    if (parts.cause > DEAD_EXPIRED || parts.origin.size > LIMIT_NAME ||
        !is_history(parts.history) || parts.graves.size % sizeof(uint64_t) != 0 ||
        parts.graves.size > PAST_GRAVES_MAX * sizeof(uint64_t))
        reader_fail(in);
    return in->failed ? NULL : past_new(&parts);
}

uint64_t name_hash(struct slice name)
{
    uint64_t hash = XXH3_64bits(name.data, name.size);
    return hash != 0 ? hash : 1;
}

struct copy copy_of(const struct message *message, uint64_t ref, uint64_t id, uint64_t timestamp_ms)
{
    size_t size = message->body.size + message->properties.size;
    for (size_t i = 0; i < HEADER_COUNT; i++)
        size += message->headers[i].size;
    struct slice group = message->headers[HEADER_GROUP];
    unsigned rank = message->priority < LIMIT_PRIORITY ? PLACE_RANKS - 1U - message->priority : 0U;
    return (struct copy){.place = place_of(rank, 0),
                         .ref = ref,
                         .id = id,
                         .timestamp_ms = timestamp_ms,
                         .group = group.size > 0 ? name_hash(group) : 0,
                         .size = (uint32_t)size,
                         .non_persistent = message->non_persistent};
}

struct copy copy_afresh(const struct copy *copy)
{
    return (struct copy){.place = copy->place,
                         .ref = copy->ref,
                         .id = copy->id,
                         .timestamp_ms = copy->timestamp_ms,
                         .group = copy->group,
                         .size = copy->size,
                         .non_persistent = copy->non_persistent};
}

struct envelope copy_envelope(const struct copy *copy)
{
    struct envelope envelope = {.id = copy->id,
                                .timestamp_ms = copy->timestamp_ms,
                                .deliveries = copy->deliveries,
                                .expires_ms = copy->expires_ms};
    if (copy->past != NULL) {
        envelope.dead_cause = copy->past->cause;
        envelope.dead_origin = copy->past->origin;
        envelope.dead_ms = copy->past->dead_ms;
        envelope.history = copy->past->history;
    }
    return envelope;
}

void copy_put(struct buffer *out, const struct copy *copy)
{
    put_u64(out, copy->place);
    put_varint(out, copy->ref);
    put_varint(out, copy->id);
    put_varint(out, copy->timestamp_ms);
    put_varint(out, copy->expires_ms);
    put_varint(out, copy->group);
    put_varint(out, copy->until_ms);
    put_varint(out, copy->size);
    put_varint(out, copy->deliveries);
    put_u8(out, copy->state);
    put_u8(out, copy->shared_failures);
    put_u8(out,
           (uint8_t)((copy->alone ? IS_ALONE : 0) | (copy->non_persistent ? IS_NON_PERSISTENT : 0) |
                     (copy->past ? HAS_PAST : 0)));
    if (copy->past != NULL)
        past_put(out, copy->past);
}

void copy_get(struct reader *in, struct copy *copy)
{
    *copy = (struct copy){.place = get_u64(in)};
    copy->ref = get_varint(in);
    copy->id = get_varint(in);
    copy->timestamp_ms = get_varint(in);
    copy->expires_ms = get_varint(in);
    copy->group = get_varint(in);
    copy->until_ms = get_varint(in);
    copy->size = (uint32_t)get_varint(in);
    copy->deliveries = (uint32_t)get_varint(in);
    copy->state = get_u8(in);
    copy->shared_failures = get_u8(in);
    uint8_t flags = get_u8(in);
    copy->alone = flags & IS_ALONE;
    copy->non_persistent = flags & IS_NON_PERSISTENT;
    if (copy->state >= COPY_STATES || place_rank(copy->place) >= PLACE_RANKS)
        reader_fail(in);
    if (flags & HAS_PAST)
        copy->past = past_get(in);
}
