/* Assertions that stay on in every build. A node that has broken one of its own rules must stop
 * before the damage reaches a snapshot or a client. Bad input gets an error instead. */
#ifndef WIRE_BASE_INVARIANT_H
#define WIRE_BASE_INVARIANT_H

/* The condition is always evaluated, so it may have effects. */
#define INVARIANT(condition)                                                                       \
    (__builtin_expect(!!(condition), 1) ? (void)0                                                  \
                                        : invariant_failed(#condition, __FILE__, __LINE__))

__attribute__((noreturn, cold)) void invariant_failed(const char *condition, const char *file,
                                                      int line);

#endif
