/* Numbers, durations and sizes as people type them: "250ms", "1.5s", "1h30m", "64KiB". Letter case
 * and spaces around a unit do not matter. No locale or libm is involved, so replicas agree. */
#ifndef WIRE_BASE_UNITS_H
#define WIRE_BASE_UNITS_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"

/* Decimal digits alone. */
bool units_parse_count(struct slice text, uint64_t *count);
/* Units: ms, s, m, h, d. Only 0 needs none. At most LIMIT_DURATION_MS. */
bool units_parse_duration(struct slice text, uint64_t *ms, struct problem *problem);
/* Units: none or B; KB, MB, GB, TB for powers of 1000; KiB or K and so on for powers of 1024. */
bool units_parse_size(struct slice text, uint64_t *bytes, struct problem *problem);

enum { UNITS_TEXT_SIZE = 24, FLOAT_TEXT_SIZE = 48 };

/* In the largest unit that divides it, so that it parses back exactly. Both return `text`. */
const char *units_format_duration(uint64_t ms, char text[UNITS_TEXT_SIZE]);
const char *units_format_size(uint64_t bytes, char text[UNITS_TEXT_SIZE]);
/* A finite number as short as reads back exactly, with a point whatever the locale: "0.1", "5",
 * "1e+21". Returns the length. */
size_t units_format_float(double value, char text[FLOAT_TEXT_SIZE]);

#endif
