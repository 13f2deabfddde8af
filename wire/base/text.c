#include "wire/base/text.h"

static bool is_continuation(uint8_t byte)
{
    return (byte & 0xc0) == 0x80;
}

size_t text_character_size(struct slice text)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text.size == 0)
        return 0;
    uint8_t lead = text.data[0];
    if (lead < 0x80)
        return 1;
    size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc0 || lead > 0xf4 || size > text.size)
        return 0;
    uint32_t point = lead & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if (!is_continuation(text.data[i]))
            return 0;
        point = point << 6 | (text.data[i] & 0x3fU);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < least[size] || point > 0x10ffff || surrogate ? 0 : size;
}

static size_t printable_size(struct slice text)
{
    uint8_t lead = text.data[0];
    if (lead < 0x80)
        return lead >= 0x20 && lead != 0x7f;
    size_t size = text_character_size(text);
    return size == 2 && lead == 0xc2 && text.data[1] < 0xa0 ? 0 : size;
}

static inline bool consists_of(struct slice text, size_t (*measure)(struct slice))
{
    while (text.size > 0) {
        size_t size = measure(text);
        if (size == 0)
            return false;
        text = (struct slice){text.data + size, text.size - size};
    }
    return true;
}

/* Most text is ASCII, which passes a word at a time. */
static size_t utf8_run_size(struct slice text)
{
    const uint64_t top_bits = UINT64_MAX / 0xff * 0x80;
    size_t size = 0;
    while (text.size - size >= sizeof top_bits && !(load_u64(text.data + size) & top_bits))
        size += sizeof top_bits;
    return size > 0 ? size : text.data[0] < 0x80 ? 1 : text_character_size(text);
}

bool text_is_utf8(struct slice text)
{
    return consists_of(text, utf8_run_size);
}

bool text_is_printable(struct slice text)
{
    return consists_of(text, printable_size);
}

struct slice text_cut(struct slice text, size_t limit)
{
    if (text.size <= limit)
        return text;
    while (limit > 0 && is_continuation(text.data[limit]))
        limit--;
    return (struct slice){text.data, limit};
}

static bool is_blank(uint8_t byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

struct slice text_trim(struct slice text)
{
    while (text.size > 0 && is_blank(text.data[text.size - 1]))
        text.size--;
    while (text.size > 0 && is_blank(text.data[0]))
        text = (struct slice){text.data + 1, text.size - 1};
    return text;
}

char *text_trim_string(char *text)
{
    struct slice kept = text_trim((struct slice){(const uint8_t *)text, strlen(text)});
    text += kept.data - (const uint8_t *)text;
    text[kept.size] = '\0';
    return text;
}

static int lower(int byte)
{
    return byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte;
}

bool text_is_any_case(struct slice text, const char *word)
{
    if (text.size != strlen(word))
        return false;
    for (size_t at = 0; at < text.size; at++)
        if (lower(text.data[at]) != lower((uint8_t)word[at]))
            return false;
    return true;
}

void text_make_printable(char *text)
{
    for (size_t left = strlen(text); left > 0;) {
        size_t size = printable_size((struct slice){(const uint8_t *)text, left});
        if (size == 0) {
            *text = '?';
            size = 1;
        }
        text += size;
        left -= size;
    }
}

struct slice text_without_bom(struct slice text)
{
    struct slice mark = slice_of("\xef\xbb\xbf");
    if (text.size < mark.size || memcmp(text.data, mark.data, mark.size) != 0)
        return text;
    return (struct slice){text.data + mark.size, text.size - mark.size};
}

bool text_take_prefix(struct slice *text, const char *prefix)
{
    size_t size = strlen(prefix);
    if (text->size <= size || memcmp(text->data, prefix, size) != 0)
        return false;
    *text = (struct slice){text->data + size, text->size - size};
    return true;
}
