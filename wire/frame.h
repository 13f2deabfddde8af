/* The client protocol's frames: a u32 size, then that many bytes, of which the first is the type.
 * docs/internals/protocol.md gives each payload. */
#ifndef WIRE_FRAME_H
#define WIRE_FRAME_H

#include "wire/base/bytes.h"
#include "wire/limits.h"

/* The first four bytes that a client sends. */
#define PROTOCOL_MAGIC "RQCL"

enum { PROTOCOL_VERSION = 1, PROTOCOL_MAGIC_SIZE = 4, FRAME_SIZE_BYTES = 4 };

enum frame_type {
    FRAME_HELLO = 1,
    FRAME_LOGIN = 2,
    FRAME_ATTACH = 3,
    FRAME_PING = 4,
    FRAME_QUERY = 5,
    FRAME_GONE = 6,

    /* Numbered requests: wire/request.h. */
    FRAME_SEND = 16,
    FRAME_PUBLISH = 17,
    FRAME_SETTLE = 18,
    FRAME_COMMIT = 19,
    FRAME_ABORT = 20,
    FRAME_CONSUME = 21,
    FRAME_CREDIT = 22,
    FRAME_CANCEL = 23,
    FRAME_ADMIN = 24,
    FRAME_SKIP = 25,
    FRAME_BYE = 26,
    /* From 1.1.0, and only as the terms of a FRAME_COMMIT. */
    FRAME_SEQUENCE = 27,
    FRAME_PREPARE = 28,

    FRAME_WELCOME = 64,
    FRAME_ACCEPTED = 65,
    FRAME_ATTACHED = 66,
    FRAME_PONG = 67,
    FRAME_ANSWER = 68,
    FRAME_RESULT = 69,
    FRAME_DELIVERY = 70,
    FRAME_NOTICE = 71,
    FRAME_ERROR = 72,
};

/* The payload of a gateway's PING while its client's settlements wait for the cluster. */
enum { PING_HELD_UP = 1 };

/* The numbers are also those of qc_refusal. */
enum refusal {
    REFUSAL_NONE = 0,
    REFUSAL_INVALID = 1,
    REFUSAL_NOT_FOUND = 2,
    REFUSAL_QUEUE_FULL = 3,
    REFUSAL_DISK_FULL = 4,
    REFUSAL_NOT_HELD = 5,
    REFUSAL_LOGIN = 6,
    REFUSAL_DENIED = 7,
    REFUSAL_CONFLICT = 8,
    REFUSAL_LIMIT = 9,
    REFUSAL_PROTOCOL = 10,
};

/* The text of a FRAME_ERROR with REFUSAL_DENIED, which only a kick causes. */
#define KICKED_TEXT                                                                                \
    "an administrator has kicked this client, and what it held has gone back to its queues"

/* What a FRAME_NOTICE says of a consumer. */
enum consumer_state { CONSUMER_ACTIVE, CONSUMER_STALLED, CONSUMER_ENDED };

struct frame {
    enum frame_type type;
    struct slice payload;
    size_t size; /* With its size field. 0 while that has not arrived. */
};

enum frame_found { FRAME_WHOLE, FRAME_PARTIAL, FRAME_BAD_SIZE };

/* Looks at the frame that starts `bytes`. */
static inline enum frame_found frame_find(struct slice bytes, struct frame *frame)
{
    frame->size = 0;
    if (bytes.size < FRAME_SIZE_BYTES)
        return FRAME_PARTIAL;
    size_t size = load_u32(bytes.data);
    frame->size = FRAME_SIZE_BYTES + size;
    if (size == 0 || size > LIMIT_FRAME)
        return FRAME_BAD_SIZE;
    if (bytes.size < frame->size)
        return FRAME_PARTIAL;
    frame->type = (enum frame_type)bytes.data[FRAME_SIZE_BYTES];
    frame->payload = (struct slice){bytes.data + FRAME_SIZE_BYTES + 1, size - 1};
    return FRAME_WHOLE;
}

/* Returns the frame's start, for frame_end once the payload has been put. */
static inline size_t frame_begin(struct buffer *out, enum frame_type type)
{
    size_t start = out->size;
    put_raw(out, (uint8_t[]){0, 0, 0, 0, (uint8_t)type}, FRAME_SIZE_BYTES + 1);
    return start;
}

static inline void frame_end(struct buffer *out, size_t start)
{
    if (!out->failed)
        store_u32(out->data + start, (uint32_t)(out->size - start - FRAME_SIZE_BYTES));
}

#endif
