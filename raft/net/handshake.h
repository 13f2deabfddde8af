/* How two peers prove that they share the secret, without I/O. Each sends a hello with a fresh
 * nonce, then an HMAC-SHA256 of its role and both hellos. The dialler proves itself first, so an
 * attacker who connects gets nothing to guess the secret from. A node with two secrets dials with
 * the first, and answers with the one that the dialler proved. */
#ifndef RAFT_NET_HANDSHAKE_H
#define RAFT_NET_HANDSHAKE_H

#include "raft/net/message.h"

/* What this node says of itself. */
struct credentials {
    uint64_t identity;
    uint32_t command_version;
    uint32_t cluster_version; /* Peers with an older command_version are refused. */
    char address[REPLICA_ADDRESS_MAX];
    struct buffer secret;
    struct buffer second_secret; /* Accepted from a dialler, unless empty. */
};

/* The owner sets `own`, `nonce` and `wanted_id`, and zeroes the rest. */
struct handshake {
    const struct credentials *own;
    uint8_t nonce[MESSAGE_NONCE_BYTES];
    uint32_t wanted_id; /* Whom this node dialled, or 0 if it accepted. */
    struct buffer hellos;
    bool uses_second_secret;

    /* The other end, which is to be believed only after HANDSHAKE_DONE. */
    uint64_t identity;
    uint32_t command_version;
    char address[REPLICA_ADDRESS_MAX];
};

enum handshake_result { HANDSHAKE_MORE, HANDSHAKE_DONE, HANDSHAKE_REFUSED };

/* Appends the dialler's first bytes. */
void handshake_open(struct handshake *handshake, struct buffer *out);
/* Takes the next message, and appends the answer if there is one. */
enum handshake_result handshake_step(struct handshake *handshake,
                                     const struct peer_message *message, struct buffer *out,
                                     struct problem *problem);
/* Whether a node with this command version can follow the cluster's log. */
bool handshake_check_version(const struct credentials *own, uint32_t id, uint32_t command_version,
                             struct problem *problem);
void handshake_release(struct handshake *handshake);

#endif
