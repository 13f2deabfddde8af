/* A bounded step of a scan through every queue that the caller may browse, and through what each
 * retains, by the arguments pattern, selector, id, reason and count.
 *
 * A queue's retained copies come after its others, so a message that ends meanwhile is not missed,
 * though it may be found twice. */
#ifndef FSM_ADMIN_SEARCH_H
#define FSM_ADMIN_SEARCH_H

#include "fsm/admin/scan.h"

/* Adds a row for the scan's match. `ended` is NULL unless that is retained. */
typedef void search_reporter(const struct scan *scan, const struct retained_copy *ended);

/* False after a refusal. */
bool search_step(struct task *task, search_reporter *report);

#endif
