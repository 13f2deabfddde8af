#include "wire/java_data.h"

#include "wire/base/text.h"

void java_patch_size(struct buffer *out, size_t start, size_t size_bytes)
{
    for (size_t i = 0; i < size_bytes && !out->failed; i++)
        out->data[start - 1 - i] = (uint8_t)((out->size - start) >> 8 * i);
}

/* ---- Modified UTF-8: NUL takes two bytes, and a character past U+FFFF is a surrogate pair ---- */

/* How many of the first bytes are ASCII other than NUL. */
static size_t ascii_size(struct slice text)
{
    const uint64_t ones = UINT64_MAX / 0xff;
    size_t size = 0;
    for (; text.size - size >= sizeof ones; size += sizeof ones) {
        uint64_t bytes = load_u64(text.data + size);
        if ((bytes | (bytes - ones)) & (ones * 0x80))
            break;
    }
    while (size < text.size && text.data[size] > 0 && text.data[size] < 0x80)
        size++;
    return size;
}

bool java_text_is_portable(struct slice text)
{
    return ascii_size(text) == text.size;
}

/* Copies the ASCII at the start, and returns what follows it. */
static struct slice copy_ascii(struct buffer *out, struct reader *in)
{
    struct slice ascii = get_raw(in, ascii_size((struct slice){in->at, in->left}));
    put_raw(out, ascii.data, ascii.size);
    return (struct slice){in->at, in->left};
}

/* The surrogate that starts at this offset, or 0. */
static uint32_t surrogate_at(struct slice text, size_t at)
{
    const uint8_t *bytes = text.data;
    if (text.size < at + 3 || bytes[at] != 0xed || (bytes[at + 1] & 0xe0) != 0xa0 ||
        (bytes[at + 2] & 0xc0) != 0x80)
        return 0;
    return 0xd000U | (bytes[at + 1] & 0x3fU) << 6 | (bytes[at + 2] & 0x3fU);
}

static void put_point(struct buffer *out, uint32_t point, unsigned size)
{
    put_u8(out, (uint8_t)(0xff00U >> size | point >> 6 * (size - 1)));
    for (unsigned left = size - 1; left > 0; left--)
        put_u8(out, (uint8_t)(0x80 | (point >> 6 * (left - 1) & 0x3f)));
}

bool java_text_decode(struct buffer *out, struct slice modified)
{
    struct reader in = reader_of(modified);
    for (struct slice rest; (rest = copy_ascii(out, &in)).size > 0;) {
        uint32_t high = surrogate_at(rest, 0), low = surrogate_at(rest, 3);
        size_t size = high ? 3 : text_character_size(rest);
        if (high && high < 0xdc00 && low >= 0xdc00) {
            put_point(out, 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff)), 4);
            size = 6;
        } else if (size > 0) {
            put_raw(out, rest.data, size);
        } else if (rest.size >= 2 && rest.data[0] == 0xc0 && rest.data[1] == 0x80) {
            put_u8(out, 0);
            size = 2;
        } else {
            return false;
        }
        get_raw(&in, size);
    }
    return true;
}

void java_text_encode(struct buffer *out, struct slice text)
{
    struct reader in = reader_of(text);
    for (struct slice rest; (rest = copy_ascii(out, &in)).size > 0;) {
        size_t size = surrogate_at(rest, 0) ? 3 : text_character_size(rest);
        if (size == 4) {
            uint32_t point = rest.data[0] & 7U;
            for (size_t i = 1; i < size; i++)
                point = point << 6 | (rest.data[i] & 0x3fU);
            put_point(out, 0xd800 | (point - 0x10000) >> 10, 3);
            put_point(out, 0xdc00 | (point & 0x3ff), 3);
        } else if (size > 1) {
            put_raw(out, rest.data, size);
        } else if (rest.data[0] == 0) {
            put_point(out, 0, 2);
        } else {
            put_point(out, 0xfffd, 3);
        }
        get_raw(&in, greater(size, 1));
    }
}

/* ---- Tagged values ---- */

static const uint8_t number_sizes[] = {
    [JAVA_BOOLEAN] = 1, [JAVA_BYTE] = 1, [JAVA_CHAR] = 2,   [JAVA_SHORT] = 2,
    [JAVA_INT] = 4,     [JAVA_LONG] = 8, [JAVA_DOUBLE] = 8, [JAVA_FLOAT] = 4,
};

static void get_value(struct reader *in, struct java_value *value, unsigned depth);

/* A map without any entry may give its count as -1. */
static struct slice get_items(struct reader *in, bool are_named, unsigned depth)
{
    int64_t count = java_get_number(in, 4);
    if (count < -1 || depth >= JAVA_NESTING_MAX)
        reader_fail(in);
    struct reader start = *in;
    for (struct java_value item; count > 0 && !in->failed; count--) {
        if (are_named)
            java_get_sized(in, 2);
        get_value(in, &item, depth + 1);
    }
    return get_raw(&start, in->failed ? 0 : start.left - in->left);
}

static void get_value(struct reader *in, struct java_value *value, unsigned depth)
{
    uint8_t tag = get_u8(in);
    *value = (struct java_value){.tag = tag == JAVA_LONG_STRING ? JAVA_STRING : (enum java_tag)tag};
    if (tag > JAVA_LONG_STRING)
        reader_fail(in);
    else if (tag == JAVA_MAP || tag == JAVA_LIST)
        value->bytes = get_items(in, tag == JAVA_MAP, depth);
    else if (tag >= JAVA_STRING)
        value->bytes = java_get_sized(in, tag == JAVA_STRING ? 2 : 4);
    else
        value->integer = java_get_number(in, number_sizes[tag]);

    if (tag == JAVA_BOOLEAN) {
        value->integer = value->integer != 0;
    } else if (tag == JAVA_CHAR) {
        value->integer &= 0xffff;
    } else if (tag == JAVA_DOUBLE) {
        memcpy(&value->real, &value->integer, sizeof value->real);
    } else if (tag == JAVA_FLOAT) {
        float real;
        memcpy(&real, &(uint32_t){(uint32_t)value->integer}, sizeof real);
        value->real = real;
    }
}

bool java_next_value(struct reader *in, struct java_value *value)
{
    if (in->left == 0)
        return false;
    get_value(in, value, 1);
    return !in->failed;
}

bool java_next_entry(struct reader *in, struct slice *name, struct java_value *value)
{
    if (in->left == 0)
        return false;
    *name = java_get_sized(in, 2);
    get_value(in, value, 1);
    return !in->failed;
}

bool java_map_entries(struct slice map, struct slice *entries)
{
    struct reader in = reader_of(map);
    *entries = map.size > 0 ? get_items(&in, true, 0) : map;
    return reader_done(&in);
}

static void put_text(struct buffer *out, struct slice text, size_t size_bytes)
{
    java_put_number(out, 0, size_bytes);
    size_t start = out->size;
    java_text_encode(out, text);
    java_patch_size(out, start, size_bytes);
}

void java_put_entry(struct buffer *out, struct slice name, const struct java_value *value)
{
    put_text(out, name, 2);
    if (value->tag == JAVA_STRING) {
        /* Encoding makes a text three times as long at most, and some clients read a signed size.
         */
        bool is_long = value->bytes.size > INT16_MAX / 3;
        put_u8(out, is_long ? JAVA_LONG_STRING : JAVA_STRING);
        put_text(out, value->bytes, is_long ? 4 : 2);
        return;
    }
    int64_t bits = value->integer;
    if (value->tag == JAVA_DOUBLE) {
        memcpy(&bits, &value->real, sizeof bits);
    } else if (value->tag == JAVA_FLOAT) {
        int32_t narrow;
        memcpy(&narrow, &(float){(float)value->real}, sizeof narrow);
        bits = narrow;
    }
    put_u8(out, (uint8_t)value->tag);
    java_put_number(out, bits, number_sizes[value->tag]);
}
