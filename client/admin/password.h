/* Slow hashes of passwords. Each call takes about a tenth of a second, on any thread. */
#ifndef CLIENT_ADMIN_PASSWORD_H
#define CLIENT_ADMIN_PASSWORD_H

#include "wire/password_hash.h"

/* With a fresh salt. False if memory or randomness is lacking. */
bool password_hash_new(struct slice password, struct password_hash *hash);
bool password_matches(struct slice password, const struct password_hash *hash);

#endif
