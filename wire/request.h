/* Numbered requests, which take effect once and in order, and the operations that they carry. Each
 * `put` writes an operation's bytes alone; each `decode` checks structure, not limits. */
#ifndef WIRE_REQUEST_H
#define WIRE_REQUEST_H

#include "wire/frame.h"
#include "wire/message.h"
#include "wire/verb.h"

struct request {
    enum frame_type type;
    uint64_t number; /* From 1. */
    uint64_t oldest_unanswered;
    struct slice operation;
};

enum { REQUEST_FRAME_HEAD_MAX = FRAME_SIZE_BYTES + 1 + 2 * VARINT_MAX };

/* Stores a frame up to its operation, and returns where that goes. */
static inline uint8_t *request_store_head(uint8_t *head, enum frame_type type, uint64_t number,
                                          uint64_t oldest_unanswered, size_t operation_size)
{
    uint8_t *at = head + FRAME_SIZE_BYTES;
    *at++ = (uint8_t)type;
    at += store_varint(at, number);
    at += store_varint(at, number - oldest_unanswered);
    store_u32(head, (uint32_t)((size_t)(at - head) - FRAME_SIZE_BYTES + operation_size));
    return at;
}

/* Starts a frame; put the operation, then call frame_end with the result. */
static inline size_t request_begin(struct buffer *out, enum frame_type type, uint64_t number,
                                   uint64_t oldest_unanswered)
{
    size_t start = out->size;
    uint8_t *head = buffer_room(out, REQUEST_FRAME_HEAD_MAX);
    if (head != NULL)
        buffer_end_at(out, request_store_head(head, type, number, oldest_unanswered, 0));
    return start;
}

static inline __attribute__((always_inline)) bool
request_decode(enum frame_type type, struct slice payload, struct request *request)
{
    struct reader in = reader_of(payload);
    request->type = type;
    request->number = get_varint(&in);
    uint64_t distance = get_varint(&in);
    request->oldest_unanswered = request->number - distance;
    request->operation = get_rest(&in);
    return !in.failed && distance < request->number && distance < LIMIT_WINDOW;
}

/* FRAME_SEND and FRAME_PUBLISH. */
struct send {
    struct slice destination;
    struct slice encoded; /* `message`, as it came. */
    struct message message;
};

void send_put(struct buffer *out, struct slice destination, const struct message *message);
bool send_decode(struct slice operation, struct send *send);

/* The answer to a send, and to a commit one for each of its sends. */
struct sent {
    uint64_t id, copies;
    bool duplicate;
};

static inline void sent_put(struct buffer *out, const struct sent *sent)
{
    put_u64(out, sent->id);
    put_varint(out, sent->copies << 1 | sent->duplicate);
}

static inline struct sent sent_get(struct reader *in)
{
    uint64_t id = get_u64(in);
    uint64_t packed = get_varint(in);
    return (struct sent){id, packed >> 1, packed & 1};
}

enum settlement {
    SETTLE_ACK = 1,
    SETTLE_ROLLBACK = 2,
    SETTLE_REJECT = 3,
    SETTLE_EXTEND = 4,
    SETTLE_RELEASE = 5, /* Return it uncounted. */
    SETTLE_HOLD = 6,    /* Part it from its consumer, so that only its lease holds it. */
    /* From 1.1.0. */
    SETTLE_FAIL = 7, /* An attempt has failed, and the consumer keeps it to try again. */
    SETTLE_EXPIRE = 8,
    SETTLE_GIVE_UP = 9, /* The consumer has used up its own retries. */
};

/* For SETTLE_FAIL and SETTLE_GIVE_UP, in the byte of the settlement. */
enum settle_flags {
    SETTLE_SHARED = 64,        /* Other deliveries failed with it. */
    SETTLE_SAME_ATTEMPT = 128, /* Describes the failure of the last SETTLE_FAIL. */
    SETTLE_FLAGS = SETTLE_SHARED | SETTLE_SAME_ATTEMPT,
};

struct settle {
    enum settlement how;
    uint64_t tag;
    uint64_t id;   /* From a receipt; 0 if the delivery is this session's own. */
    bool has_time; /* Otherwise the policy's retry delay, or lease. */
    uint64_t time_ms;
    struct slice reason; /* For an ack in a commit, the dedupe id of the acked message. */
    uint8_t flags;
};

/* Takes a settlement with its flags. False if there is no such thing. */
bool settle_set_kind(struct settle *settle, unsigned kind);

void settle_put(struct buffer *out, const struct settle *settle);
bool settle_decode(struct slice operation, struct settle *settle);

/* FRAME_COMMIT is parts, each a type (send, publish or settle), a u32 size and an operation. One
 * more part may give its terms: FRAME_SEQUENCE, or FRAME_PREPARE with an xid as its operation. */
static inline bool part_is_terms(enum frame_type type)
{
    return type == FRAME_SEQUENCE || type == FRAME_PREPARE;
}

size_t part_begin(struct buffer *out, enum frame_type type);
void part_end(struct buffer *out, size_t start);
/* False at the end, and for malformed bytes, which also fail the reader. */
bool part_next(struct reader *in, enum frame_type *type, struct slice *operation);

/* FRAME_SEQUENCE: the commit takes effect only if the producer has not used this number before. */
struct sequence {
    uint64_t number; /* From 1 to INT64_MAX. */
    struct slice producer;
};

void sequence_put(struct buffer *out, const struct sequence *sequence);
bool sequence_decode(struct slice operation, struct sequence *sequence);

bool xid_check(struct slice xid, struct problem *problem);

enum consume_flags {
    CONSUME_ONCE = 1,          /* Never the same copy twice. */
    CONSUME_LIMITED = 2,       /* Only `credit` deliveries, and what FRAME_CREDIT adds. */
    CONSUME_TEXT_NUMBERS = 4,  /* The selector compares text with numbers as a number. */
    CONSUME_PROXY = 8,         /* Its client is never too busy to resume. */
    CONSUME_KEEP_LEASES = 16,  /* Its leases last while its session is connected. From 1.1.0. */
    CONSUME_EXCLUSIVE = 32,    /* See fsm/queue/exclusive.h. From 1.1.0. */
    CONSUME_WHOLE_GROUPS = 64, /* May hold several messages of one group. From 1.1.0. */
    CONSUME_FLAGS = 127,
};

/* In a FRAME_CREDIT, from 1.1.0: the consumer's credit becomes 0. */
#define CREDIT_WITHDRAWN UINT64_MAX

struct consume {
    uint64_t consumer; /* The client's choice, unique in its session. */
    uint8_t flags;
    uint64_t prefetch, credit;
    struct slice queue, selector;
};

void consume_put(struct buffer *out, const struct consume *consume);
bool consume_decode(struct slice operation, struct consume *consume);

/* FRAME_ADMIN's operation, and what follows the id of a FRAME_QUERY. */
struct call {
    struct slice verb;
    struct slice arguments; /* Fields. */
};

void call_put(struct buffer *out, const struct call *call);
bool call_decode(struct slice operation, struct call *call);

#endif
