/* Checks every rule that joins one part of the state machine to another, by recounting. */
#ifndef TESTS_UNIT_SUPPORT_CONSISTENCY_H
#define TESTS_UNIT_SUPPORT_CONSISTENCY_H

#include "fsm/fsm.h"

/* The first rule that the state breaks between two entries, or NULL. */
const char *consistency_fault(const struct fsm *fsm);

#endif
