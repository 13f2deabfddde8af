#include "client/net/login_keys.h"

#include <openssl/hmac.h>

static bool hmac(struct slice key, struct slice text, uint8_t result[LOGIN_KEY_SIZE])
{
    /* OpenSSL takes a NULL key to mean the previous one. */
    const void *bytes = key.size > 0 ? (const void *)key.data : "";
    return HMAC(EVP_sha256(), bytes, (int)key.size, text.data, text.size, result, NULL) != NULL;
}

bool login_keys_derive(struct slice secret, struct login_keys *keys)
{
    return hmac(secret, slice_of("raftq challenge key"), keys->challenge_key) &&
           hmac(secret, slice_of("raftq administrator"), keys->fixed_proof) &&
           hmac(secret, slice_of("raftq node token"), keys->node_token);
}

bool login_keys_answer(const struct login_keys *keys, struct slice challenge,
                       uint8_t proof[LOGIN_KEY_SIZE])
{
    return hmac((struct slice){keys->challenge_key, LOGIN_KEY_SIZE}, challenge, proof);
}

void login_keys_put_login(struct buffer *out, const struct login_keys *keys, struct slice challenge,
                          bool local)
{
    uint8_t answer[LOGIN_KEY_SIZE];
    struct login login = {LOGIN_CHALLENGE, local, .proof = {answer, sizeof answer}};
    if (challenge.size == 0) {
        login.mode = LOGIN_SECRET;
        login.proof.data = keys->fixed_proof;
    } else if (!login_keys_answer(keys, challenge, answer)) {
        out->failed = true;
        return;
    }
    login_put(out, &login);
}
