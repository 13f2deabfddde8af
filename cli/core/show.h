/* Text, times and sizes as people read them. What users wrote never drives a terminal: control
 * characters and broken UTF-8 are shown as escapes. */
#ifndef CLI_CORE_SHOW_H
#define CLI_CORE_SHOW_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Lets the C library decode and measure UTF-8, whatever the user's locale. */
void show_start(void);

/* With `keep_layout`, line feeds and tabs pass. */
void show_escaped(FILE *out, const char *text, size_t size, bool keep_layout);
/* The text, escaped for one line and cut at about `limit` bytes. Release it with free(). */
char *shown_excerpt(const char *text, size_t size, size_t limit);
/* The columns that escaped text takes. */
size_t shown_width(const char *text);
/* The text as one word of a shell command. Release it with free(). */
char *shown_shell_word(const char *text);

/* Returned by value, so that several can be arguments of one call. */
struct label {
    char text[40];
};

/* Local time, with the date unless it is today. */
struct label shown_time(int64_t ms);
/* Rounded: "3m05s", "1.5 GiB". */
struct label shown_duration(int64_t ms);
struct label shown_size(int64_t bytes);

#endif
