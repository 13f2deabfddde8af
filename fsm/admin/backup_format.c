#include "fsm/admin/backup_format.h"

#include "wire/name.h"

enum { IS_DELAYED = 1, IS_PARKED = 2, IS_ISOLATED = 4, HAS_COUNTS = 8 };

/* Far beyond any real time, and far from overflowing. */
#define TIME_MAX_MS (1ULL << 48)

void backup_item_put(struct buffer *out, enum backup_item_kind kind, struct slice payload)
{
    put_u8(out, (uint8_t)kind);
    put_bytes(out, payload);
}

bool backup_item_next(struct reader *in, struct backup_item *item)
{
    if (in->left == 0)
        return false;
    item->kind = (enum backup_item_kind)get_u8(in);
    item->payload = get_bytes(in);
    return !in->failed;
}

void backup_put_copy(struct buffer *out, const struct copy *copy, int64_t wall_offset_ms)
{
    struct envelope envelope = copy_envelope(copy, wall_offset_ms);
    envelope_put(out, &envelope);
    bool has_counts = copy->shared_losses | copy->isolated_retries;
    put_u8(out, (uint8_t)((copy->state == COPY_DELAYED ? IS_DELAYED : 0) |
                          (copy->state == COPY_PARKED ? IS_PARKED : 0) |
                          (copy->isolated ? IS_ISOLATED : 0) | (has_counts ? HAS_COUNTS : 0)));
    if (copy->state == COPY_DELAYED)
        put_varint(out, time_shift(copy->until_ms, wall_offset_ms));
    put_u8(out, copy->shared_failures);
    if (has_counts) {
        put_u8(out, copy->shared_losses);
        put_u8(out, copy->isolated_retries);
    }
    put_bytes(out, copy->history ? copy->history->visited_queues : (struct slice){0});
}

static bool is_sound_history(struct slice history)
{
    struct reader in = reader_of(history);
    struct attempt attempt;
    for (size_t count = 1; attempt_next(&in, &attempt); count++)
        if (count > LIMIT_HISTORY || attempt.consumer.size > LIMIT_NAME ||
            attempt.reason.size > LIMIT_REASON)
            return false;
    return !in.failed;
}

static bool is_sound(const struct envelope *envelope, struct slice visited_queues)
{
    if (envelope->dead_cause > DEAD_EXPIRED ||
        (envelope->dead_cause && !name_check(envelope->dead_origin, "origin", NULL)))
        return false;
    return envelope->id != 0 && envelope->deliveries <= UINT32_MAX &&
           envelope->timestamp_ms < TIME_MAX_MS && envelope->expires_ms < TIME_MAX_MS &&
           visited_queues.size % sizeof(uint64_t) == 0 &&
           visited_queues.size <= VISITED_QUEUES_MAX * sizeof(uint64_t) &&
           is_sound_history(envelope->history);
}

bool backup_get_copy(struct slice bytes, struct copy *copy)
{
    struct reader in = reader_of(bytes);
    struct envelope envelope;
    envelope_get(&in, &envelope);
    copy->id = envelope.id;
    copy->timestamp_ms = envelope.timestamp_ms;
    uint8_t flags = get_u8(&in);
    copy->state = flags & IS_DELAYED ? COPY_DELAYED : flags & IS_PARKED ? COPY_PARKED : COPY_READY;
    copy->isolated = flags & IS_ISOLATED;
    copy->until_ms = flags & IS_DELAYED ? get_varint(&in) : 0;
    copy->shared_failures = get_u8(&in);
    if (flags & HAS_COUNTS) {
        copy->shared_losses = (uint8_t)lesser(get_u8(&in), copy->shared_failures);
        copy->isolated_retries = get_u8(&in);
    }
    copy->returned = envelope.returned;
    copy->dead_ms = envelope.dead_ms;
    copy->expires_ms = envelope.expires_ms;
    copy->deliveries = (uint32_t)envelope.deliveries;
    struct slice visited_queues = get_bytes(&in);
    if (!reader_done(&in) || !is_sound(&envelope, visited_queues) || copy->until_ms >= TIME_MAX_MS)
        return false;
    copy->history = copy_history_new(&(struct copy_history){.cause = envelope.dead_cause,

                                                            .origin = envelope.dead_origin,
                                                            .attempts = envelope.history,
                                                            .visited_queues = visited_queues});
    return true;
}
