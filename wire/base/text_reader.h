/* Reads what users give us in a file or a pipe: whole, or line by line as it arrives. Text comes
 * out as UTF-8 without its byte order mark; a UTF-16 mark has it converted. */
#ifndef WIRE_BASE_TEXT_READER_H
#define WIRE_BASE_TEXT_READER_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"

#include <iconv.h>

/* Set the first three members and leave the rest zero, which reads stdin. */
struct text_reader {
    const char *name;
    size_t limit; /* In bytes, on a line or on the whole. */
    bool binary;  /* Take the bytes as they are. */

    int fd;
    struct buffer undecoded, text;
    size_t start, scanned; /* In `text`: the next line, and how far it has no line feed. */
    size_t line_number;    /* Of the last line taken. */
    bool started, has_mark, ended, failed;
    iconv_t converter;      /* NULL for UTF-8. */
    struct problem problem; /* Why it failed. */
};

/* Reads the file `name` in place of stdin. */
bool text_reader_open(struct text_reader *reader);
/* Reads once, which blocks if nothing has arrived. Lines taken before are no longer valid. */
void text_reader_fill(struct text_reader *reader);
/* The next line that has arrived whole, with a NUL in place of its LF or CRLF; else NULL. */
char *text_reader_line(struct text_reader *reader, size_t *size);
/* Reads to the end, and returns the bytes of `text` with a NUL after them, or NULL on failure. A
 * NUL inside text is a failure, since it would cut the text short. */
char *text_reader_all(struct text_reader *reader);
/* Converts what text_reader_all gave from an encoding that the text itself declares. */
char *text_reader_recode(struct text_reader *reader, const char *encoding);
/* Also erases the text, which may be a password. */
void text_reader_release(struct text_reader *reader);

#endif
