#include "fsm/selector/reason_kind.h"

#include "wire/base/text.h"

/* An id may by chance have no digit, and few words are this long and all hexadecimal. */
enum { HEX_ID_MIN = 6, UUID_PART_MIN = 4 };

/* A reason that fills its limit was cut, at a place that depends on the length of its numbers. So
 * only the start of its kind counts. */
enum { CUT_REASON_MIN = LIMIT_REASON - 3, CUT_KIND_MAX = 160 };

static bool is_digit(uint8_t byte)
{
    return byte >= '0' && byte <= '9';
}

static bool is_letter_up_to(uint8_t byte, char last)
{
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= last;
}

static bool is_in_word(uint8_t byte)
{
    return is_digit(byte) || is_letter_up_to(byte, 'z');
}

static bool is_id(struct slice word, size_t hex_min)
{
    bool hexadecimal = word.size >= hex_min;
    for (size_t i = 0; i < word.size; i++) {
        if (is_digit(word.data[i]))
            return true;
        hexadecimal = hexadecimal && is_letter_up_to(word.data[i], 'f');
    }
    return hexadecimal;
}

struct slice reason_kind(struct slice reason, uint8_t room[LIMIT_REASON])
{
    reason = text_cut(reason, LIMIT_REASON);
    size_t size = 0;
    for (size_t at = 0; at < reason.size;) {
        struct slice word = {reason.data + at, 0};
        for (; at < reason.size && is_in_word(reason.data[at]); at++)
            word.size++;
        uint8_t before = size >= 1 ? room[size - 1] : ' ',
                earlier = size >= 2 ? room[size - 2] : ' ';
        /* The parts of a UUID, an address, a time or an amount make one star. */
        bool continues = earlier == '*' && strchr("-+_.,:/", before) != NULL;
        if (word.size == 0) {
            room[size++] = reason.data[at] < ' ' ? ' ' : reason.data[at];
            at++;
        } else if (!is_id(word, continues && before == '-' ? UUID_PART_MIN : HEX_ID_MIN)) {
            memcpy(room + size, word.data, word.size);
            size += word.size;
        } else if (continues) {
            size--;
        } else if (before == '-' && !is_in_word(earlier)) {
            room[size - 1] = '*';
        } else {
            room[size++] = '*';
        }
    }
    return text_cut((struct slice){room, size},
                    reason.size >= CUT_REASON_MIN ? CUT_KIND_MAX : LIMIT_REASON);
}
