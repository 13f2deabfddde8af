/* UTF-8, as far as names, reasons and log lines need it. */
#ifndef WIRE_BASE_TEXT_H
#define WIRE_BASE_TEXT_H

#include "wire/base/bytes.h"

/* The size of the well-formed character that starts `text`, or 0 if there is none. */
size_t text_character_size(struct slice text);
bool text_is_utf8(struct slice text);
/* UTF-8 without control characters. */
bool text_is_printable(struct slice text);
/* At most `limit` bytes of `text`, not ending inside a character. */
struct slice text_cut(struct slice text, size_t limit);
/* Without the byte order mark that some editors put in front. */
struct slice text_without_bom(struct slice text);
/* Takes `prefix` off the text, if that starts with it and has more. */
bool text_take_prefix(struct slice *text, const char *prefix);
/* Without the ASCII white space at its ends. */
struct slice text_trim(struct slice text);
/* The same for a string, which it cuts in place. */
char *text_trim_string(char *text);
/* Whether it is `word`, with ASCII letters in either case. */
bool text_is_any_case(struct slice text, const char *word);
/* Replaces each byte of a control character or of broken UTF-8 with '?'. */
void text_make_printable(char *text);

#endif
