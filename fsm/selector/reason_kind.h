/* The kind of a reason: its text with a star for each number or id. "order 17 not found" and
 * "order 18 not found" are both of the kind "order * not found". */
#ifndef FSM_SELECTOR_REASON_KIND_H
#define FSM_SELECTOR_REASON_KIND_H

#include "wire/base/bytes.h"
#include "wire/limits.h"

/* The result lies in `room`. */
struct slice reason_kind(struct slice reason, uint8_t room[LIMIT_REASON]);

#endif
