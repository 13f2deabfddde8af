#include "wire/request.h"

#include "wire/base/alloc.h"
#include "wire/field.h"

void send_put(struct buffer *out, struct slice destination, const struct message *message)
{
    put_bytes(out, destination);
    message_put(out, message);
}

bool send_decode(struct slice operation, struct send *send)
{
    struct reader in = reader_of(operation);
    send->destination = get_bytes(&in);
    send->encoded = get_rest(&in);
    return message_decode(send->encoded, &send->message);
}

bool settle_set_kind(struct settle *settle, unsigned kind)
{
    unsigned how = kind & ~(unsigned)SETTLE_FLAGS;
    settle->how = (enum settlement)how;
    settle->flags = kind & SETTLE_FLAGS;
    return how == SETTLE_FAIL || how == SETTLE_GIVE_UP ||
           (kind >= SETTLE_ACK && kind <= SETTLE_EXPIRE);
}

void settle_put(struct buffer *out, const struct settle *settle)
{
    uint8_t *at = buffer_room(out, 1 + 3 * VARINT_MAX);
    if (at == NULL)
        return;
    *at++ = (uint8_t)(settle->how | settle->flags);
    at += store_varint(at, settle->tag);
    at += store_varint(at, settle->id);
    at += store_varint(at, settle->has_time ? settle->time_ms + 1 : 0);
    buffer_end_at(out, at);
    put_raw(out, settle->reason.data, settle->reason.size);
}

bool settle_decode(struct slice operation, struct settle *settle)
{
    struct reader in = reader_of(operation);
    bool known = settle_set_kind(settle, get_u8(&in));
    settle->tag = get_varint(&in);
    settle->id = get_varint(&in);
    uint64_t time = get_varint(&in);
    settle->has_time = time > 0;
    settle->time_ms = time > 0 ? time - 1 : 0;
    settle->reason = get_rest(&in);
    return !in.failed && known;
}

size_t part_begin(struct buffer *out, enum frame_type type)
{
    put_u8(out, (uint8_t)type);
    size_t start = out->size;
    put_u32(out, 0);
    return start;
}

void part_end(struct buffer *out, size_t start)
{
    frame_end(out, start);
}

bool part_next(struct reader *in, enum frame_type *type, struct slice *operation)
{
    if (in->left == 0)
        return false;
    *type = (enum frame_type)get_u8(in);
    *operation = get_raw(in, get_u32(in));
    if (*type != FRAME_SEND && *type != FRAME_PUBLISH && *type != FRAME_SETTLE &&
        !part_is_terms(*type))
        reader_fail(in);
    return !in->failed;
}

void sequence_put(struct buffer *out, const struct sequence *sequence)
{
    put_varint(out, sequence->number);
    put_raw(out, sequence->producer.data, sequence->producer.size);
}

bool sequence_decode(struct slice operation, struct sequence *sequence)
{
    struct reader in = reader_of(operation);
    sequence->number = get_varint(&in);
    sequence->producer = get_rest(&in);
    return !in.failed;
}

bool xid_check(struct slice xid, struct problem *problem)
{
    bool valid = xid.size > 0 && xid.size <= LIMIT_XID;
    for (size_t i = 0; valid && i < xid.size; i++)
        valid = xid.data[i] > ' ' && xid.data[i] <= '~';
    return valid ||
           problem_set(problem, "an xid takes 1 to %d printable ASCII characters, without spaces",
                       LIMIT_XID);
}

void consume_put(struct buffer *out, const struct consume *consume)
{
    put_varint(out, consume->consumer);
    put_u8(out, consume->flags);
    put_varint(out, consume->prefetch);
    put_varint(out, consume->credit);
    put_bytes(out, consume->queue);
    put_bytes(out, consume->selector);
}

bool consume_decode(struct slice operation, struct consume *consume)
{
    struct reader in = reader_of(operation);
    consume->consumer = get_varint(&in);
    consume->flags = get_u8(&in);
    consume->prefetch = get_varint(&in);
    consume->credit = get_varint(&in);
    consume->queue = get_bytes(&in);
    consume->selector = get_bytes(&in);
    return reader_done(&in) && consume->flags <= CONSUME_FLAGS;
}

void call_put(struct buffer *out, const struct call *call)
{
    put_bytes(out, call->verb);
    put_raw(out, call->arguments.data, call->arguments.size);
}

bool call_decode(struct slice operation, struct call *call)
{
    struct reader in = reader_of(operation);
    call->verb = get_bytes(&in);
    call->arguments = (struct slice){in.at, in.left};
    struct field argument;
    while (field_next(&in, &argument))
        continue;
    return !in.failed;
}
