/* A TCP or TLS connection to one node. Only the lookup of its name blocks unasked. */
#ifndef CLIENT_NET_CHANNEL_H
#define CLIENT_NET_CHANNEL_H

#include "client/net/tls.h"

enum { CHANNEL_SET_ASIDE_MAX = 4, CHANNEL_WAIT_MS = 40 };

struct channel {
    int fd;            /* -1 while there is none. */
    const char *fault; /* Why it has failed, or NULL. What had arrived can still be read. */
    bool wants_room;
    bool can_wait, waits; /* The socket is set up for channel_wait_in_read; the next read waits. */
    bool waited_in_vain;  /* The waiting read ended with neither bytes nor a signal. */

    SSL_CTX *tls_context; /* NULL without TLS. */
    struct tls *tls;
    struct buffer encrypted; /* Encrypted bytes that the socket has not yet taken. */
    bool is_rejected;        /* TLS failed, so trying again will not help. */
    struct problem tls_fault;

    /* Until a byte has left, a failure moves on to the host's next address. */
    struct addrinfo *addresses;
    unsigned address_count, addresses_tried;
    unsigned first_address; /* Advances when an address never answers. */

    int set_aside[CHANNEL_SET_ASIDE_MAX];
    unsigned set_aside_count;

    void (*closing)(void *context, int fd);
    void *closing_context;
};

void channel_open(struct channel *channel, const char *address);
/* Returns how many bytes it took. */
size_t channel_write(struct channel *channel, struct slice bytes);
/* Writes what TLS still has waiting. */
void channel_flush(struct channel *channel);
/* Returns how many bytes came off the socket, and appends what they carried to `input`. That has
 * room for `size`, and grows only under TLS. */
size_t channel_read(struct channel *channel, struct buffer *input, size_t size);
/* Has the next channel_read wait up to about CHANNEL_WAIT_MS for bytes, which saves a poll. */
void channel_wait_in_read(struct channel *channel);
/* Called before channel_close, keeps the socket open so that the node does not see it close yet. */
void channel_set_aside(struct channel *channel);
void channel_close_set_aside(struct channel *channel);
/* Harmless when it is closed. */
void channel_close(struct channel *channel);

#endif
