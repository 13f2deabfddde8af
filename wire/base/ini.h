/* INI text: [SECTION] lines and KEY = VALUE (or KEY: VALUE) lines. A # or ; at the start of a line
 * or after white space begins a comment. A section or value may stand in quotes, where a doubled
 * quote stands for itself. INI libraries cut a section's name far short of a pattern's 255 bytes,
 * without a word, which is why none is used. */
#ifndef WIRE_BASE_INI_H
#define WIRE_BASE_INI_H

#include <stdbool.h>
#include <stddef.h>

/* Start with only `rest` set, to text that the parser may overwrite. */
struct ini {
    char *rest;
    size_t line;
    const char *section;     /* NULL above the first. */
    const char *key, *value; /* After a fault, `key` is the whole line. */
    const char *fault;
};

/* Moves to the next key. False at the end, and at a line that has a `fault`. */
bool ini_next(struct ini *ini);

#endif
