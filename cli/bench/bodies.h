/* Numbered bodies that cannot be compressed, and cost one copy to make and one pass to check: each
 * is its number, then a stretch of random bytes that the number picks. */
#ifndef CLI_BENCH_BODIES_H
#define CLI_BENCH_BODIES_H

#include "qclient.h"

struct bodies {
    size_t size;    /* At least that of the number. */
    uint8_t *noise; /* The same in every process, so that one can check another's bodies. */
    size_t noise_size;
    qc_message *message;
};

void bodies_open(struct bodies *bodies, size_t size);
void bodies_close(struct bodies *bodies);
/* The random bytes of that body, over whose start its number goes. */
uint8_t *bodies_noise(const struct bodies *bodies, int64_t number);
/* It lasts until the next. */
const qc_message *bodies_make(struct bodies *bodies, int64_t number);
/* The number of a received body, or -1 if it is damaged. */
int64_t bodies_check(const struct bodies *bodies, const void *body, size_t size);

#endif
