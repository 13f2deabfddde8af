#include "wire/envelope.h"

enum { HAS_EXPIRY = 1, IS_DEAD = 2, HAS_HISTORY = 4, IS_RETURNED = 8, IS_FIRST_OF_GROUP = 16 };

void envelope_put(struct buffer *out, const struct envelope *envelope)
{
    uint8_t *at = buffer_room(out, 2 * sizeof(uint64_t) + VARINT_MAX + 1);
    if (at == NULL)
        return;
    store_u64(at, envelope->id);
    store_u64(at + sizeof(uint64_t), envelope->timestamp_ms);
    at += 2 * sizeof(uint64_t);
    at += store_varint(at, envelope->deliveries);
    *at++ =
        (uint8_t)((envelope->expires_ms ? HAS_EXPIRY : 0) | (envelope->dead_cause ? IS_DEAD : 0) |
                  (envelope->history.size ? HAS_HISTORY : 0) |
                  (envelope->returned ? IS_RETURNED : 0) |
                  (envelope->first_of_group ? IS_FIRST_OF_GROUP : 0));
    buffer_end_at(out, at);
    if (envelope->expires_ms)
        put_varint(out, envelope->expires_ms);
    if (envelope->dead_cause) {
        put_u8(out, (uint8_t)envelope->dead_cause);
        put_bytes(out, envelope->dead_origin);
        put_varint(out, envelope->dead_ms);
    }
    if (envelope->history.size)
        put_bytes(out, envelope->history);
}

void envelope_get(struct reader *in, struct envelope *envelope)
{
    *envelope = (struct envelope){.id = get_u64(in)};
    envelope->timestamp_ms = get_u64(in);
    envelope->deliveries = get_varint(in);
    uint8_t parts = get_u8(in);
    envelope->returned = parts & IS_RETURNED;
    envelope->first_of_group = parts & IS_FIRST_OF_GROUP;
    if (parts & HAS_EXPIRY)
        envelope->expires_ms = get_varint(in);
    if (parts & IS_DEAD) {
        envelope->dead_cause = (enum dead_cause)get_u8(in);
        envelope->dead_origin = get_bytes(in);
        envelope->dead_ms = get_varint(in);
    }
    if (parts & HAS_HISTORY)
        envelope->history = get_bytes(in);
}

void attempt_put(struct buffer *out, const struct attempt *attempt)
{
    put_varint(out, attempt->time_ms);
    put_u8(out, (uint8_t)attempt->outcome);
    put_bytes(out, attempt->consumer);
    put_bytes(out, attempt->reason);
}

bool attempt_next(struct reader *in, struct attempt *attempt)
{
    if (in->left == 0)
        return false;
    attempt->time_ms = get_varint(in);
    attempt->outcome = (enum outcome)get_u8(in);
    attempt->consumer = get_bytes(in);
    attempt->reason = get_bytes(in);
    return !in->failed;
}

struct slice attempts_last_reason(struct slice attempts)
{
    struct slice reason = {0};
    struct reader in = reader_of(attempts);
    for (struct attempt attempt; attempt_next(&in, &attempt);)
        if (attempt.outcome != OUTCOME_EDITED)
            reason =
                attempt.reason.size > 0 ? attempt.reason : slice_of(outcome_name(attempt.outcome));
    return reason;
}

const char *dead_cause_name(enum dead_cause cause)
{
    static const char *const names[] = {"", "max-deliveries", "rejected", "expired"};
    return cause <= DEAD_EXPIRED ? names[cause] : "unknown";
}

const char *outcome_name(enum outcome outcome)
{
    static const char *const names[] = {"failed",        "rolled back",  "rejected",
                                        "consumer lost", "lease lapsed", "edited"};
    return names[outcome <= OUTCOME_EDITED ? outcome : 0];
}

size_t id_format(uint64_t id, char text[ID_TEXT_SIZE])
{
    size_t size = (size_t)(67 - __builtin_clzll(id | 1)) / 4;
    text[size] = '\0';
    for (size_t at = size; at > 0; id >>= 4)
        text[--at] = "0123456789abcdef"[id & 15];
    return size;
}

bool id_parse(struct slice text, uint64_t *id)
{
    *id = 0;
    for (size_t at = 0; at < text.size; at++) {
        unsigned digit = text.data[at] - (unsigned)'0';
        unsigned letter = (text.data[at] | 0x20U) - (unsigned)'a';
        if (digit > 9 && letter > 5)
            return false;
        *id = *id << 4 | (digit <= 9 ? digit : letter + 10);
    }
    return text.size > 0 && text.size < ID_TEXT_SIZE;
}
