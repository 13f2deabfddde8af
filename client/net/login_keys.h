/* What clients and nodes derive from the cluster's secret in order to log in. */
#ifndef CLIENT_NET_LOGIN_KEYS_H
#define CLIENT_NET_LOGIN_KEYS_H

#include "wire/handshake.h"

/* Each is an HMAC-SHA256 of its own label, so none can be worked out from another. */
struct login_keys {
    uint8_t challenge_key[LOGIN_KEY_SIZE]; /* Never sent. */
    uint8_t fixed_proof[LOGIN_KEY_SIZE];   /* For nodes of 1.0.0, which give no challenge. */
    uint8_t node_token[LOGIN_KEY_SIZE];    /* See struct hello. */
};

/* Both return false if OpenSSL fails. */
bool login_keys_derive(struct slice secret, struct login_keys *keys);
bool login_keys_answer(const struct login_keys *keys, struct slice challenge,
                       uint8_t proof[LOGIN_KEY_SIZE]);
/* Appends the administrator's LOGIN to a node that gave this challenge, which may be empty. */
void login_keys_put_login(struct buffer *out, const struct login_keys *keys, struct slice challenge,
                          bool local);

#endif
