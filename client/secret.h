/* The cluster's secret, read the same way by nodes and by the administrator's client. */
#ifndef CLIENT_SECRET_H
#define CLIENT_SECRET_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"

enum { SECRET_MIN = 16, SECRET_MAX = 4096 };

struct secret {
    uint8_t bytes[SECRET_MAX];
    size_t size;
};

/* Leaves out a byte order mark and white space at either end, which editors add unasked. */
bool secret_read(const char *path, struct secret *secret, struct problem *problem);

#endif
