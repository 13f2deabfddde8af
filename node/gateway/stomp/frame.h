/* STOMP frames from bytes and to bytes. No I/O and no state beyond the arguments. */
#ifndef NODE_GATEWAY_STOMP_FRAME_H
#define NODE_GATEWAY_STOMP_FRAME_H

#include "node/gateway/decimal.h"
#include "wire/base/problem.h"

enum stomp_version { STOMP_1_0, STOMP_1_1, STOMP_1_2 };

enum {
    STOMP_LIMIT_HEAD = 80 << 10, /* The command and the headers, as sent. */
    STOMP_LIMIT_HEADERS = 1024,
};

struct stomp_header {
    const char *name, *value;
};

struct stomp_frame {
    const char *command;
    size_t header_count;
    struct slice body; /* Borrowed from the parsed bytes. */
    struct stomp_header headers[STOMP_LIMIT_HEADERS];
    char text[STOMP_LIMIT_HEAD + 1]; /* Where the command and the headers point. */
};

struct stomp_parser {
    enum stomp_version version;
    size_t body_limit;
    /* Of an unfinished frame, so that a large one is not read again with each piece. Zero at first.
     */
    size_t size_needed, searched_for_end;
};

enum stomp_parsed { STOMP_COMPLETE, STOMP_INCOMPLETE, STOMP_MALFORMED };

/* Reads the first frame. `used` is what to drop before the next call: heart-beats, and the frame if
 * it is complete. A malformed frame keeps the headers that came before its fault. */
enum stomp_parsed stomp_parse(struct stomp_parser *parser, struct slice bytes,
                              struct stomp_frame *frame, size_t *used, struct problem *problem);

/* The first of that name, or NULL. */
const char *stomp_header(const struct stomp_frame *frame, const char *name);

struct stomp_writer {
    struct buffer bytes;
    enum stomp_version version;
};

/* For a header whose name a user has chosen. */
void stomp_put_property(struct stomp_writer *out, const char *name, const char *value);
/* Escapes the value, and ends the line. */
void stomp_put_value(struct stomp_writer *out, const char *value);

/* The names of these need no escapes. They are inline, so that a literal's size is known. */

static inline void stomp_put_command(struct stomp_writer *out, const char *command)
{
    put_raw(&out->bytes, command, strlen(command));
    put_u8(&out->bytes, '\n');
}

/* Leaves the header out if `value` is NULL, as the next does. */
static inline void stomp_put_prefixed(struct stomp_writer *out, const char *name,
                                      const char *prefix, const char *value)
{
    if (!value)
        return;
    put_raw(&out->bytes, name, strlen(name));
    put_u8(&out->bytes, ':');
    put_raw(&out->bytes, prefix, strlen(prefix));
    stomp_put_value(out, value);
}

static inline void stomp_put_header(struct stomp_writer *out, const char *name, const char *value)
{
    stomp_put_prefixed(out, name, "", value);
}

static inline void stomp_put_number(struct stomp_writer *out, const char *name, int64_t value)
{
    put_raw(&out->bytes, name, strlen(name));
    put_u8(&out->bytes, ':');
    put_decimal(&out->bytes, value);
    put_u8(&out->bytes, '\n');
}

/* Either ends the frame. */
void stomp_put_body(struct stomp_writer *out, struct slice body);
void stomp_put_end(struct stomp_writer *out);

#endif
