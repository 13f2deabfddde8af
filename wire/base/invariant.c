#include "wire/base/invariant.h"

#include <stdio.h>
#include <stdlib.h>

void invariant_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: broken invariant: %s; this is a bug in RaftQ, please report it\n", file,
            line, condition);
    abort();
}
