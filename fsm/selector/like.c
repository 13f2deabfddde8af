#include "fsm/selector/like.h"

#include "wire/base/text.h"

/* A compiled pattern marks `_` and `%` with bytes that UTF-8 never has. */
enum { ANY_ONE = 0xfe, ANY_RUN = 0xff };

static size_t character_at(struct slice text, size_t at)
{
    size_t size = text_character_size((struct slice){text.data + at, text.size - at});
    return size > 0 ? size : 1;
}

bool like_compile(uint8_t *pattern, size_t *size, struct slice escape)
{
    struct slice source = {pattern, *size};
    bool escaped = false;
    *size = 0;
    for (size_t at = 0; at < source.size;) {
        struct slice character = {pattern + at, character_at(source, at)};
        at += character.size;
        if (!escaped && slice_equal(character, escape)) {
            escaped = true;
            continue;
        }
        if (!escaped && (*character.data == '%' || *character.data == '_')) {
            pattern[(*size)++] = *character.data == '%' ? ANY_RUN : ANY_ONE;
        } else {
            memmove(pattern + *size, character.data, character.size);
            *size += character.size;
        }
        escaped = false;
    }
    return !escaped;
}

/* Backtracks only to the latest `%`, which can take any text that an earlier `%` could. */
bool like_matches(struct slice pattern, struct slice text)
{
    size_t wanted = 0, at = 0;
    size_t after_run = 0, run_end = 0;
    while (at < text.size) {
        int next = wanted < pattern.size ? pattern.data[wanted] : -1;
        if (next == ANY_RUN) {
            after_run = ++wanted;
            run_end = at;
        } else if (next == ANY_ONE || next == text.data[at]) {
            at += next == ANY_ONE ? character_at(text, at) : 1;
            wanted++;
        } else if (after_run > 0) {
            run_end += character_at(text, run_end);
            at = run_end;
            wanted = after_run;
        } else {
            return false;
        }
    }
    while (wanted < pattern.size && pattern.data[wanted] == ANY_RUN)
        wanted++;
    return wanted == pattern.size;
}
