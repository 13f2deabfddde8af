#include "client/admin/password.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

enum { MEMORY_MAX = 256 << 20 };

static bool derive_key(struct slice password, struct password_hash *hash)
{
    return EVP_PBE_scrypt((const char *)password.data, password.size, hash->salt, sizeof hash->salt,
                          1ULL << hash->log_cost, hash->block_size, hash->parallelism, MEMORY_MAX,
                          hash->key, sizeof hash->key) == 1;
}

bool password_hash_new(struct slice password, struct password_hash *hash)
{
    *hash = (struct password_hash){
        .scheme = PASSWORD_SCRYPT, .log_cost = 15, .block_size = 8, .parallelism = 1};
    return RAND_bytes(hash->salt, sizeof hash->salt) == 1 && derive_key(password, hash);
}

bool password_matches(struct slice password, const struct password_hash *hash)
{
    struct password_hash tried = *hash;
    return derive_key(password, &tried) &&
           CRYPTO_memcmp(tried.key, hash->key, sizeof tried.key) == 0;
}
