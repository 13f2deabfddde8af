/* Names of queues and topics, and patterns over them: segments parted by dots, where `*` is any
 * one segment and a final `>` is any number, or none. */
#ifndef WIRE_NAME_H
#define WIRE_NAME_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"

/* `what` starts the problem's text: "queue name", "topic pattern". */
bool name_check(struct slice name, const char *what, struct problem *problem);
bool pattern_check(struct slice pattern, const char *what, struct problem *problem);

/* Refuses a valid name or pattern that means something else to another broker: `address::queue`,
 * options after a `?`, `#` as a wildcard, and a prefix such as `/topic/`. */
bool name_check_foreign_syntax(struct slice name, struct problem *problem);

/* These take what the checks above accept. A `name` that is a pattern matches if all of its
 * names do. */
bool pattern_matches(struct slice pattern, struct slice name);
/* Takes the first segment, and its dot, off `rest`. */
struct slice name_take_segment(struct slice *rest);

#endif
