/* A stream of bytes to one node that never blocks, but for looking its name up. */
#ifndef CLIENT_CHANNEL_H
#define CLIENT_CHANNEL_H

#include "wire/bytes.h"

struct channel {
    int fd;            /* -1 while there is none. */
    const char *fault; /* Why it has failed, or NULL. What had arrived can still be read. */
    bool wants_room;

    /* Until a byte has left, a failure moves on to the host's next address. */
    struct addrinfo *addresses;
    unsigned address_count, addresses_tried;
    unsigned first_address; /* Moves on when one never answers. */

    void (*closing)(void *context, int fd);
    void *closing_context;
};

void channel_open(struct channel *channel, const char *address);
/* Both return 0 if they would have to wait, and after a failure. */
size_t channel_write(struct channel *channel, struct slice bytes);
size_t channel_read(struct channel *channel, uint8_t *bytes, size_t size);
/* Harmless when it is closed. */
void channel_close(struct channel *channel);

#endif
