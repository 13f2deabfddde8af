#include "cli/bench/bodies.h"

#include "cli/core/support.h"

#include <stdlib.h>
#include <string.h>

/* A prime, and far more than the 64 KiB within which the nodes' compression finds repeats. */
enum { NOISE_PERIOD = 1048573 };

void bodies_open(struct bodies *bodies, size_t size)
{
    size_t noise_size = NOISE_PERIOD + size;
    *bodies =
        (struct bodies){size, need(malloc(noise_size)), noise_size, need(qc_message_new("", 0))};
    unsigned short state[3] = {0};
    for (size_t i = 0; i < noise_size; i++)
        bodies->noise[i] = (uint8_t)(nrand48(state) >> 23);
}

void bodies_close(struct bodies *bodies)
{
    qc_message_free(bodies->message);
    free(bodies->noise);
}

uint8_t *bodies_noise(const struct bodies *bodies, int64_t number)
{
    return bodies->noise + (uint64_t)number * bodies->size % NOISE_PERIOD;
}

const qc_message *bodies_make(struct bodies *bodies, int64_t number)
{
    uint8_t *body = bodies_noise(bodies, number), covered[sizeof number];
    memcpy(covered, body, sizeof number);
    memcpy(body, &number, sizeof number);
    qc_message_set_body(bodies->message, body, bodies->size);
    memcpy(body, covered, sizeof number);
    return bodies->message;
}

int64_t bodies_check(const struct bodies *bodies, const void *body, size_t size)
{
    int64_t number;
    if (size != bodies->size)
        return -1;
    memcpy(&number, body, sizeof number);
    bool whole = memcmp((const uint8_t *)body + sizeof number,
                        bodies_noise(bodies, number) + sizeof number, size - sizeof number) == 0;
    return whole && number >= 0 ? number : -1;
}
