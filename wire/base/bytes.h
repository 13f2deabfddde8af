/* Little-endian fields, written to a growing buffer and read from a bounded slice. Failure is
 * sticky on both sides, so that a codec checks once, at its end. */
#ifndef WIRE_BASE_BYTES_H
#define WIRE_BASE_BYTES_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t lesser(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t greater(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* Borrowed bytes. */
struct slice {
    const uint8_t *data;
    size_t size;
};

/* For "%.*s". */
#define SLICE_ARGS(s) (int)(s).size, (s).size ? (const char *)(s).data : ""

/* NULL gives the empty slice. */
static inline struct slice slice_of(const char *text)
{
    return (struct slice){(const uint8_t *)text, text ? strlen(text) : 0};
}

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

/* Byte order, with a prefix first. */
static inline int slice_compare(struct slice a, struct slice b)
{
    size_t common = a.size < b.size ? a.size : b.size;
    int order = common > 0 ? memcmp(a.data, b.data, common) : 0;
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

static inline bool slice_is(struct slice a, const char *text)
{
    return slice_equal(a, slice_of(text));
}

static inline void store_u32(uint8_t *at, uint32_t value)
{
    value = htole32(value);
    memcpy(at, &value, sizeof value);
}

static inline void store_u64(uint8_t *at, uint64_t value)
{
    value = htole64(value);
    memcpy(at, &value, sizeof value);
}

static inline uint32_t load_u32(const uint8_t *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return le32toh(value);
}

static inline uint64_t load_u64(const uint8_t *at)
{
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return le64toh(value);
}

/* Zero is an empty buffer that stops the process when memory runs out. With `recoverable`, as in
 * the client library, it sets `failed` instead, and its content is then not to be used. */
struct buffer {
    uint8_t *data;
    size_t size, capacity;
    bool recoverable, failed;
};

/* Makes room for `more` bytes past the present size. */
bool buffer_reserve(struct buffer *buffer, size_t more);
/* Frees the memory and leaves the buffer empty and usable. */
void buffer_release(struct buffer *buffer);
/* Drops the first `count` bytes. */
void buffer_consume(struct buffer *buffer, size_t count);

static inline struct slice buffer_slice(const struct buffer *buffer)
{
    return (struct slice){buffer->data, buffer->size};
}

/* Where up to `more` bytes can be stored, before buffer_end_at; NULL if memory has run out. */
static inline uint8_t *buffer_room(struct buffer *out, size_t more)
{
    bool fits = more <= out->capacity - out->size || buffer_reserve(out, more);
    return fits ? out->data + out->size : NULL;
}

static inline void buffer_end_at(struct buffer *out, const uint8_t *end)
{
    out->size = (size_t)(end - out->data);
}

static inline void put_raw(struct buffer *out, const void *bytes, size_t size)
{
    if (size == 0 || (size > out->capacity - out->size && !buffer_reserve(out, size)))
        return;
    uint8_t *at = out->data + out->size;
    out->size += size;
    memcpy(at, bytes, size);
}

static inline void put_u8(struct buffer *out, uint8_t value)
{
    put_raw(out, &value, sizeof value);
}

static inline void put_u32(struct buffer *out, uint32_t value)
{
    value = htole32(value);
    put_raw(out, &value, sizeof value);
}

static inline void put_u64(struct buffer *out, uint64_t value)
{
    value = htole64(value);
    put_raw(out, &value, sizeof value);
}

enum { VARINT_MAX = 10 };

/* Seven bits a byte, lowest first; the top bit says that more follow. Returns the size. */
static inline size_t store_varint(uint8_t *at, uint64_t value)
{
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        at[size++] = (uint8_t)(value | 0x80);
    at[size++] = (uint8_t)value;
    return size;
}

static inline void put_varint(struct buffer *out, uint64_t value)
{
    if (VARINT_MAX <= out->capacity - out->size || buffer_reserve(out, VARINT_MAX))
        out->size += store_varint(out->data + out->size, value);
}

/* A varint length, then the bytes. */
static inline void put_bytes(struct buffer *out, struct slice bytes)
{
    put_varint(out, bytes.size);
    put_raw(out, bytes.data, bytes.size);
}

/* Reading past the end sets `failed` and gives zeroes and empty slices from then on. */
struct reader {
    const uint8_t *at;
    size_t left;
    bool failed;
};

static inline struct reader reader_of(struct slice bytes)
{
    return (struct reader){bytes.data, bytes.size, false};
}

static inline void reader_fail(struct reader *in)
{
    in->failed = true;
    in->left = 0;
}

/* True when everything was read, and no more. */
static inline bool reader_done(const struct reader *in)
{
    return !in->failed && in->left == 0;
}

static inline struct slice get_raw(struct reader *in, uint64_t size)
{
    if (size > in->left)
        reader_fail(in);
    if (in->failed || size == 0)
        return (struct slice){NULL, 0};
    struct slice bytes = {in->at, (size_t)size};
    in->at += size;
    in->left -= (size_t)size;
    return bytes;
}

static inline struct slice get_rest(struct reader *in)
{
    return get_raw(in, in->left);
}

static inline uint8_t get_u8(struct reader *in)
{
    if (in->left == 0) {
        reader_fail(in);
        return 0;
    }
    in->left--;
    return *in->at++;
}

static inline uint32_t get_u32(struct reader *in)
{
    struct slice bytes = get_raw(in, 4);
    return bytes.size ? load_u32(bytes.data) : 0;
}

static inline uint64_t get_u64(struct reader *in)
{
    struct slice bytes = get_raw(in, 8);
    return bytes.size ? load_u64(bytes.data) : 0;
}

struct varint {
    uint64_t value;
    size_t size; /* 0 if it is malformed. */
};

struct varint load_varint(struct slice bytes);

/* Most varints are short. The reader is not passed on, so that it can stay in registers. */
static inline __attribute__((always_inline)) uint64_t get_varint(struct reader *in)
{
    const uint8_t *at = in->at;
    struct varint found;
    if (in->left > 0 && at[0] < 0x80)
        found = (struct varint){at[0], 1};
    else if (in->left > 1 && at[1] < 0x80)
        found = (struct varint){at[0] - 0x80U + ((unsigned)at[1] << 7), 2};
    else
        found = load_varint((struct slice){at, in->left});
    if (found.size == 0) {
        reader_fail(in);
        return 0;
    }
    in->at += found.size;
    in->left -= found.size;
    return found.value;
}

static inline struct slice get_bytes(struct reader *in)
{
    return get_raw(in, get_varint(in));
}

#endif
