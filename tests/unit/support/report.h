/* Runs a verb to its end on a fixture, and reads its rows. */
#ifndef TESTS_UNIT_SUPPORT_REPORT_H
#define TESTS_UNIT_SUPPORT_REPORT_H

#include "tests/unit/support/steps.h"
#include "wire/field.h"

/* Names and values in turn. A pair with a NULL value is left out. */
#define ARGS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Zero is a report before its first step. */
struct report {
    struct buffer rows, cursor;
    size_t count, steps;
};

/* A row's FIELD_MESSAGE. */
struct shown {
    struct slice queue, topic;
    struct envelope envelope;
    struct message message;
};

/* Adds the rows of one step, which must succeed. Returns whether there is more. */
bool report_step(struct report *report, struct fixture_client *client, const char *verb,
                 const char *const *arguments);
/* Replaces the report with all steps of a verb. */
void report_run(struct report *report, struct fixture_client *client, const char *verb,
                const char *const *arguments);
void report_release(struct report *report);

struct slice report_row(const struct report *report, size_t index);
/* Of an integer over all rows. */
uint64_t report_sum(const struct report *report, const char *name);

/* The field must be there. */
struct field row_field(struct slice row, const char *name);
uint64_t row_number(struct slice row, const char *name);
struct shown row_shown(struct slice row);

#endif
