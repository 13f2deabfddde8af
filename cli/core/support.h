/* Memory, numbers and the clock. qctl stops when memory runs out. */
#ifndef CLI_CORE_SUPPORT_H
#define CLI_CORE_SUPPORT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { BODY_LIMIT = 16 << 20 };

/* Returns what was allocated, or exits if that is NULL. */
__attribute__((returns_nonnull)) void *need(void *allocated);
/* Makes room for one more item in an array that only ever grew by this call. */
__attribute__((returns_nonnull)) void *grow_array(void *array, size_t count, size_t item_size);
/* Release the text with free(). */
__attribute__((format(printf, 1, 2), returns_nonnull)) char *format_text(const char *format, ...);
__attribute__((format(printf, 1, 0), returns_nonnull)) char *format_list(const char *format,
                                                                         va_list arguments);
bool parse_integer(const char *text, int64_t *number);
/* The ending of a plural: "" for a count of 1, else "s". */
const char *plural(int64_t count);

int64_t steady_ns(void);
int64_t steady_ms(void);
int64_t wall_ms(void);

static inline int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

#endif
