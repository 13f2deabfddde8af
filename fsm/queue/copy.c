#include "fsm/queue/copy.h"

#include <xxhash.h>

/* The flags are a varint, which for those of 1.0.0 is the byte that it wrote. */
enum {
    IS_ISOLATED = 1,
    IS_NON_PERSISTENT = 2,
    HAS_HISTORY = 4,
    IS_RETURNED = 8,
    IS_EXCUSED = 16,
    HAS_COUNTS = 32,
    HAS_LOGGED_ATTEMPTS = 64,
    IS_FIRST_OF_GROUP = 128,
    CLOSES_GROUP = 256,
};

uint64_t name_hash(struct slice name)
{
    uint64_t hash = XXH3_64bits(name.data, name.size);
    return hash != 0 ? hash : 1;
}

struct copy copy_of(const struct message *message, enum cluster_version version, uint64_t ref,
                    uint64_t id, uint64_t timestamp_ms)
{
    size_t size = message->body.size + message->properties.size + message_headers_size(message);
    struct slice group = message->headers[HEADER_GROUP];
    unsigned priority_class =
        message->priority < LIMIT_PRIORITY ? PRIORITY_CLASSES - 1U - message->priority : 0U;
    return (struct copy){.sort_key = sort_key_of(priority_class, 0),
                         .ref = ref,
                         .id = id,
                         .timestamp_ms = timestamp_ms,
                         .group = group.size > 0 ? name_hash(group) : 0,
                         .size = (uint32_t)size,
                         .non_persistent = message->non_persistent,
                         .closes_group = group.size > 0 && version >= VERSION_1_1 &&
                                         message_closes_group(message)};
}

struct copy copy_afresh(const struct copy *copy)
{
    return (struct copy){.sort_key = copy->sort_key,
                         .ref = copy->ref,
                         .id = copy->id,
                         .timestamp_ms = copy->timestamp_ms,
                         .group = copy->group,
                         .attempts_ref = copy->attempts_ref,
                         .attempts_size = copy->attempts_size,
                         .size = copy->size,
                         .non_persistent = copy->non_persistent,
                         .closes_group = copy->closes_group};
}

struct envelope copy_envelope(const struct copy *copy, int64_t wall_offset_ms)
{
    struct envelope envelope = {.id = copy->id,
                                .timestamp_ms = copy->timestamp_ms,
                                .deliveries = copy->deliveries,
                                .returned = copy->returned,
                                .first_of_group = copy->first_of_group,
                                .expires_ms = time_shift(copy->expires_ms, wall_offset_ms)};
    if (copy->history != NULL) {
        envelope.dead_cause = copy->history->cause;
        envelope.dead_origin = copy->history->origin;
        envelope.dead_ms = copy->dead_ms;
        envelope.history = copy->history->attempts;
    }
    return envelope;
}

void copy_put(struct buffer *out, const struct copy *copy)
{
    put_u64(out, copy->sort_key);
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
    bool has_counts = copy->shared_losses | copy->isolated_retries | copy->refused_commits;
    put_varint(out,
               (unsigned)((copy->isolated ? IS_ISOLATED : 0) |
                          (copy->non_persistent ? IS_NON_PERSISTENT : 0) |
                          (copy->history ? HAS_HISTORY : 0) | (copy->returned ? IS_RETURNED : 0) |
                          (copy->excused ? IS_EXCUSED : 0) | (has_counts ? HAS_COUNTS : 0) |
                          (copy->attempts_ref ? HAS_LOGGED_ATTEMPTS : 0) |
                          (copy->first_of_group ? IS_FIRST_OF_GROUP : 0) |
                          (copy->closes_group ? CLOSES_GROUP : 0)));
    if (has_counts) {
        put_u8(out, copy->shared_losses);
        put_u8(out, copy->isolated_retries);
        put_u8(out, copy->refused_commits);
    }
    if (copy->attempts_ref != 0) {
        put_varint(out, copy->attempts_ref);
        put_varint(out, copy->attempts_size);
    }
    if (copy->history != NULL)
        copy_history_put(out, copy->history, copy->dead_ms);
}

void copy_get(struct reader *in, struct copy *copy)
{
    *copy = (struct copy){.sort_key = get_u64(in)};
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
    uint64_t flags = get_varint(in);
    copy->isolated = flags & IS_ISOLATED;
    copy->non_persistent = flags & IS_NON_PERSISTENT;
    copy->returned = flags & IS_RETURNED;
    copy->excused = flags & IS_EXCUSED;
    copy->first_of_group = flags & IS_FIRST_OF_GROUP;
    copy->closes_group = flags & CLOSES_GROUP;
    if (flags & HAS_COUNTS) {
        copy->shared_losses = get_u8(in);
        copy->isolated_retries = get_u8(in);
        copy->refused_commits = get_u8(in);
    }
    if (flags & HAS_LOGGED_ATTEMPTS) {
        copy->attempts_ref = get_varint(in);
        copy->attempts_size = (uint16_t)get_varint(in);
    }
    if (copy->shared_losses > copy->shared_failures || copy->state >= COPY_STATES ||
        sort_key_class(copy->sort_key) >= PRIORITY_CLASSES)
        reader_fail(in);
    if (flags & HAS_HISTORY)
        copy->history = copy_history_get(in, &copy->dead_ms);
}
