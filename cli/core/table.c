#include "cli/core/table.h"

#include "cli/core/show.h"
#include "cli/core/support.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void table_text(struct table *table, const char *text)
{
    text = text ? text : "-";
    table->cells = grow_array(table->cells, table->cell_count, sizeof *table->cells);
    table->cells[table->cell_count++] = shown_excerpt(text, strlen(text), SIZE_MAX);
}

void table_number(struct table *table, int64_t number)
{
    table_format(table, "%" PRId64, number);
}

void table_format(struct table *table, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    table_text(table, text);
    free(text);
}

static bool aligned_right(const struct table *table, size_t column)
{
    return table->headings[column][0] == '>';
}

static const char *heading(const struct table *table, size_t column)
{
    return table->headings[column] + aligned_right(table, column);
}

static void widen(struct table *table, size_t column, const char *text)
{
    size_t width = shown_width(text);
    if (width > table->widths[column])
        table->widths[column] = width;
}

static void print_cell(const struct table *table, size_t column, const char *text)
{
    int padding = (int)(table->widths[column] - shown_width(text));
    bool last = !table->headings[column + 1];
    if (aligned_right(table, column))
        printf("%*s%s", padding, "", text);
    else
        printf("%s%*s", text, last ? 0 : padding, "");
    fputs(last ? "\n" : "  ", stdout);
}

void table_print(struct table *table)
{
    size_t columns = 0;
    for (; table->headings[columns]; columns++)
        widen(table, columns, heading(table, columns));
    if (columns == 0 || table->cell_count == 0)
        return;
    say_progress_end();
    for (size_t i = 0; i < table->cell_count; i++)
        widen(table, i % columns, table->cells[i]);
    for (size_t column = 0; column < columns && !table->headed; column++)
        print_cell(table, column, heading(table, column));
    table->headed = true;
    for (size_t i = 0; i < table->cell_count; i++) {
        print_cell(table, i % columns, table->cells[i]);
        free(table->cells[i]);
    }
    free(table->cells);
    table->cells = NULL;
    table->cell_count = 0;
}
