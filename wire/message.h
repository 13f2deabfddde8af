/* A message as its sender made it. The same bytes travel in frames and lie in the log, and carry
 * a version of their own. */
#ifndef WIRE_MESSAGE_H
#define WIRE_MESSAGE_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"
#include "wire/field.h"

enum { MESSAGE_VERSION = 1, MESSAGE_DEFAULT_PRIORITY = 4 };

enum message_header {
    HEADER_CORRELATION_ID,
    HEADER_REPLY_TO,
    HEADER_TYPE,
    HEADER_CONTENT_TYPE,
    HEADER_GROUP,
    HEADER_DEDUPE_ID,
    HEADER_COUNT,
};

/* The header's name in JSON and in an HTTP query. */
static inline const char *header_key(unsigned header)
{
    static const char *const keys[HEADER_COUNT] = {"correlation_id", "reply_to", "type",
                                                   "content_type",   "group",    "dedupe_id"};
    return keys[header];
}

/* Borrows all its bytes. An empty header is an absent one. */
struct message {
    uint8_t priority;
    bool non_persistent;
    bool has_ttl; /* With a `ttl_ms` of 0 it expires at once. */
    uint64_t ttl_ms, delay_ms;
    struct slice headers[HEADER_COUNT];
    struct slice properties; /* Fields, with the annotations among them: see annotation.h. */
    struct slice body;
};

static inline size_t message_headers_size(const struct message *message)
{
    size_t size = 0;
#pragma GCC unroll 8
    for (unsigned h = 0; h < HEADER_COUNT; h++)
        size += message->headers[h].size;
    return size;
}

void message_put(struct buffer *out, const struct message *message);
/* Checks the structure alone; message_check does the rest. */
bool message_decode(struct slice bytes, struct message *message);
/* Checks the limits, and that all text is UTF-8 without NUL. */
bool message_check(const struct message *message, struct problem *problem);
/* The header, or else the property _HQ_DUPL_ID or _AMQ_DUPL_ID; empty for none. */
struct slice message_dedupe_id(const struct message *message);
bool property_is_dedupe_id(struct slice name);

#define PROPERTY_GROUP_SEQUENCE "JMSXGroupSeq"

/* False unless it is that property, with a 32-bit integer or the text of one. */
bool property_group_sequence(const struct field *property, int32_t *sequence);
/* Whether it has a group and a negative sequence. */
bool message_closes_group(const struct message *message);

#endif
