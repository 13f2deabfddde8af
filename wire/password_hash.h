/* What the cluster keeps of a password. client/admin/password.h computes it. */
#ifndef WIRE_PASSWORD_HASH_H
#define WIRE_PASSWORD_HASH_H

#include "wire/base/bytes.h"

enum { PASSWORD_SCRYPT = 1 };

/* Bytes alone, so this is also its encoding. */
struct password_hash {
    uint8_t scheme;
    uint8_t log_cost, block_size, parallelism; /* scrypt's log2 N, r and p. */
    uint8_t salt[16], key[32];
};

static inline struct slice password_hash_slice(const struct password_hash *hash)
{
    return (struct slice){(const uint8_t *)hash, sizeof *hash};
}

/* False for one that is cheap to guess at, or that would hold up other logins for long. */
static inline bool password_hash_decode(struct slice bytes, struct password_hash *hash)
{
    if (bytes.size != sizeof *hash)
        return false;
    memcpy(hash, bytes.data, sizeof *hash);
    return hash->scheme == PASSWORD_SCRYPT && hash->log_cost >= 14 && hash->log_cost <= 17 &&
           hash->block_size == 8 && hash->parallelism == 1;
}

#endif
