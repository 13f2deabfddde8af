/* Why something was refused, in one line for a person: the cause, then the next step. */
#ifndef WIRE_BASE_PROBLEM_H
#define WIRE_BASE_PROBLEM_H

#include <stdarg.h>
#include <stdbool.h>

struct problem {
    char text[640];
};

/* Always returns false, so that a check can end in `return problem_set(...)`. Control characters
 * and broken UTF-8 become '?', which makes users' text safe to quote. `problem` may be NULL. */
__attribute__((format(printf, 2, 3))) bool problem_set(struct problem *problem, const char *format,
                                                       ...);
__attribute__((format(printf, 2, 0))) void problem_set_list(struct problem *problem,
                                                            const char *format, va_list arguments);

#endif
