/* Reads a file or a pipe as it arrives: whole, or line by line. Text may have a byte order mark,
 * which is dropped and may announce UTF-16, and its lines may end in LF or CRLF. */
#ifndef CLI_CORE_SOURCE_H
#define CLI_CORE_SOURCE_H

#include <iconv.h>
#include <stdbool.h>
#include <stddef.h>

/* Give it the first four members, and leave the rest zero. */
struct source {
    int fd;
    const char *name;
    bool is_text;
    size_t limit; /* On a line, or on the whole; a number of MiB. */

    char *data;
    size_t start, scanned, end, capacity;
    size_t line_number; /* Of the last line taken. */
    bool ended, failed; /* A failure has been explained. */
    bool mark_checked, marked, converts;
    iconv_t converter;
    char split[4]; /* The start of a UTF-16 character whose end has not arrived. */
    size_t split_size;
};

/* Reads once, which blocks if nothing has arrived. Lines taken before are no longer valid. */
void source_fill(struct source *source);
/* The next line that has arrived whole, with a NUL in place of its ending; else NULL. */
char *source_line(struct source *source, size_t *size);
/* Reads to the end, into `data`, where a NUL follows the `end` bytes. */
bool source_read_all(struct source *source);
/* source_read_all of a text file, or of stdin for "-". Release `source` whatever the result. */
bool source_load(struct source *source, const char *path);
void source_release(struct source *source);

#endif
