/* What a node needs of a user to check a login. */
#ifndef FSM_AUTH_ACCOUNT_H
#define FSM_AUTH_ACCOUNT_H

#include "fsm/fsm.h"
#include "wire/password_hash.h"

enum { FINGERPRINT_SIZE = 32 };

struct account {
    struct password_hash hash;

    /* The host's own notes, which a new password zeroes. */
    bool proven; /* The password has been seen, and has this fingerprint. */
    uint8_t fingerprint[FINGERPRINT_SIZE];
    uint64_t hashed_turn, doubted_until_ms;
};

/* NULL if there is no such user. It lasts until the next entry is applied. */
struct account *fsm_account(const struct fsm *fsm, struct slice user);
/* Rises whenever a password has ceased to be good. */
uint64_t fsm_passwords_ended(const struct fsm *fsm);

#endif
