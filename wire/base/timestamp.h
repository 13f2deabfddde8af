/* Points in time as people and programs write them. */
#ifndef WIRE_BASE_TIMESTAMP_H
#define WIRE_BASE_TIMESTAMP_H

#include "wire/base/bytes.h"

/* Reads "2026-12-29T07:30:00.250+01:00", in which a space may stand for the T, the seconds may be
 * left out and Z is UTC; or seconds or milliseconds since 1970, of 10 or 13 digits. With `local`
 * it also takes this machine's time without a zone, a date alone, and a time of today alone. */
bool timestamp_parse(struct slice text, bool local, uint64_t *wall_ms);

#endif
