/* Data as ActiveMQ's clients write it: big-endian numbers, Java's modified UTF-8, and the tagged
 * values of which properties, map messages and stream messages consist. */
#ifndef WIRE_JAVA_DATA_H
#define WIRE_JAVA_DATA_H

#include "wire/base/bytes.h"

/* The content types of the bodies that are stored as JMS sent them. */
#define CONTENT_TYPE_MAP "application/x-jms-map"
#define CONTENT_TYPE_STREAM "application/x-jms-stream"
#define CONTENT_TYPE_OBJECT "application/x-java-serialized-object"

/* Signed numbers of 1 to 8 bytes, or 0 for none. */
static inline int64_t java_get_number(struct reader *in, size_t size)
{
    struct slice bytes = get_raw(in, size);
    uint64_t value = 0;
    if (size == 0 || bytes.size == 0)
        return 0;
    memcpy(&value, bytes.data, size);
    return (int64_t)be64toh(value) >> 8 * (sizeof value - size);
}

static inline void java_put_number(struct buffer *out, int64_t value, size_t size)
{
    uint64_t bytes = htobe64((uint64_t)value);
    put_raw(out, (const uint8_t *)&bytes + sizeof bytes - size, size);
}

/* Bytes after their size, which is a u16 or an i32. */
static inline struct slice java_get_sized(struct reader *in, size_t size_bytes)
{
    return get_raw(in, size_bytes == 2 ? (uint16_t)java_get_number(in, 2)
                                       : (uint64_t)java_get_number(in, 4));
}

/* Writes the size of what was appended since `start` into the `size_bytes` before that. */
void java_patch_size(struct buffer *out, size_t start, size_t size_bytes);

/* Whether the text is the same in modified and in true UTF-8, which spares most text a copy. */
bool java_text_is_portable(struct slice text);
/* From modified to true UTF-8. Half of a surrogate pair keeps its three bytes, so that it can be
 * given back. False for bytes that are neither. */
bool java_text_decode(struct buffer *out, struct slice modified);
/* The reverse. A byte that is not UTF-8 becomes the replacement character. */
void java_text_encode(struct buffer *out, struct slice text);

enum java_tag {
    JAVA_NULL,
    JAVA_BOOLEAN,
    JAVA_BYTE,
    JAVA_CHAR,
    JAVA_SHORT,
    JAVA_INT,
    JAVA_LONG,
    JAVA_DOUBLE,
    JAVA_FLOAT,
    JAVA_STRING,
    JAVA_BYTES,
    JAVA_MAP,
    JAVA_LIST,
    JAVA_LONG_STRING, /* Read as JAVA_STRING. */
};

enum { JAVA_NESTING_MAX = 16 };

struct java_value {
    enum java_tag tag;
    int64_t integer; /* Also a boolean's 0 or 1, and a char's code. */
    double real;
    /* A string in modified UTF-8, bytes, a map's entries or a list's values. */
    struct slice bytes;
};

/* These return false at the end, and for malformed bytes or maps and lists nested too deeply, which
 * also fail the reader. */
bool java_next_value(struct reader *in, struct java_value *value);
bool java_next_entry(struct reader *in, struct slice *name, struct java_value *value);
/* The entries of a map that starts with their count. No bytes at all are an empty map. */
bool java_map_entries(struct slice map, struct slice *entries);

/* An entry that is a boolean, a number or a string. The name and a string are in true UTF-8. */
void java_put_entry(struct buffer *out, struct slice name, const struct java_value *value);

#endif
