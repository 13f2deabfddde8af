/* Aligned columns on stdout. */
#ifndef CLI_CORE_TABLE_H
#define CLI_CORE_TABLE_H

#include "cli/core/say.h"

enum { TABLE_COLUMNS = 12 };

/* Set `headings` and leave the rest zero. A heading that starts with '>' is aligned right. */
struct table {
    const char *headings[TABLE_COLUMNS + 1];
    size_t widths[TABLE_COLUMNS];
    char **cells;
    size_t cell_count;
    bool headed;
};

/* Each of these functions adds the next cell, row after row. NULL text is shown as a dash. */
void table_text(struct table *table, const char *text);
void table_number(struct table *table, int64_t number);
FORMATS(2) void table_format(struct table *table, const char *format, ...);
/* Prints and frees the rows so far; more may follow. A table without rows prints nothing. */
void table_print(struct table *table);

#endif
