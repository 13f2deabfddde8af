#include "raft/net/handshake.h"

#include "raft/membership/configuration.h"
#include "wire/version.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdlib.h>

static void say_hello(struct handshake *handshake, uint32_t wanted_id, struct buffer *out)
{
    const struct credentials *own = handshake->own;
    struct peer_message hello = {
        .type = MESSAGE_HELLO,
        .hello = {own->identity, wanted_id, own->command_version},
        .part_count = 2,
        .parts = {{handshake->nonce, sizeof handshake->nonce}, slice_of(own->address)},
    };
    message_put_frame(out, &hello);
    message_put_frame(&handshake->hellos, &hello);
}

static void make_proof(struct handshake *handshake, bool by_dialler,
                       uint8_t proof[MESSAGE_PROOF_BYTES])
{
    const struct buffer *secret =
        handshake->uses_second_secret ? &handshake->own->second_secret : &handshake->own->secret;
    struct buffer *hellos = &handshake->hellos;
    put_u8(hellos, by_dialler);
    if (!HMAC(EVP_sha256(), secret->size ? (const void *)secret->data : "", (int)secret->size,
              hellos->data, hellos->size, proof, NULL))
        abort();
    hellos->size--;
}

static void prove(struct handshake *handshake, struct buffer *out)
{
    uint8_t proof[MESSAGE_PROOF_BYTES];
    make_proof(handshake, handshake->wanted_id != 0, proof);
    message_put_frame(out, &(struct peer_message){.type = MESSAGE_PROOF,
                                                  .part_count = 1,
                                                  .parts = {{proof, sizeof proof}}});
}

void handshake_open(struct handshake *handshake, struct buffer *out)
{
    put_raw(out, REPLICA_MAGIC, strlen(REPLICA_MAGIC));
    put_u32(out, MESSAGE_VERSION);
    say_hello(handshake, handshake->wanted_id, out);
}

bool handshake_check_version(const struct credentials *own, uint32_t id, uint32_t command_version,
                             struct problem *problem)
{
    return command_version >= own->cluster_version ||
           problem_set(problem,
                       "node %u runs RaftQ %s, but the cluster has been upgraded to %s; upgrade "
                       "that node",
                       id, version_name(command_version), version_name(own->cluster_version));
}

static bool take_hello(struct handshake *handshake, const struct peer_message *message,
                       struct buffer *out, struct problem *problem)
{
    const struct peer_hello *hello = &message->hello;
    uint32_t own_id = identity_id(handshake->own->identity), id = identity_id(hello->identity);
    if (hello->wanted_id != own_id)
        return problem_set(problem, "node %u looked for node %u and found node %u; check --peers",
                           id, hello->wanted_id, own_id);
    if (id == own_id || (handshake->wanted_id != 0 && id != handshake->wanted_id))
        return problem_set(problem, "node %u met an unexpected node %u; check --id", own_id, id);
    handshake->identity = hello->identity;
    handshake->command_version = hello->command_version;
    if (!handshake_check_version(handshake->own, id, hello->command_version, problem))
        return false;
    address_copy(handshake->address, message->parts[1]);
    message_put_frame(&handshake->hellos, message);
    if (handshake->wanted_id != 0)
        prove(handshake, out);
    else
        say_hello(handshake, id, out);
    return true;
}

static bool is_proved(struct handshake *handshake, struct slice proof)
{
    uint8_t expected[MESSAGE_PROOF_BYTES];
    make_proof(handshake, handshake->wanted_id == 0, expected);
    return CRYPTO_memcmp(expected, proof.data, sizeof expected) == 0;
}

static bool take_proof(struct handshake *handshake, struct slice proof, struct buffer *out,
                       struct problem *problem)
{
    if (handshake->wanted_id == 0 && handshake->own->second_secret.size > 0)
        handshake->uses_second_secret = !is_proved(handshake, proof);
    if (!is_proved(handshake, proof))
        return problem_set(
            problem, "nodes %u and %u have different secrets; give all the same --secret-file",
            identity_id(handshake->identity), identity_id(handshake->own->identity));
    if (handshake->wanted_id == 0)
        prove(handshake, out);
    return true;
}

enum handshake_result handshake_step(struct handshake *handshake,
                                     const struct peer_message *message, struct buffer *out,
                                     struct problem *problem)
{
    bool greeted = handshake->identity != 0;
    if (!greeted && message->type == MESSAGE_HELLO)
        return take_hello(handshake, message, out, problem) ? HANDSHAKE_MORE : HANDSHAKE_REFUSED;
    if (greeted && message->type == MESSAGE_PROOF)
        return take_proof(handshake, message->parts[0], out, problem) ? HANDSHAKE_DONE
                                                                      : HANDSHAKE_REFUSED;
    problem_set(problem, "a message came before the proof of the secret");
    return HANDSHAKE_REFUSED;
}

void handshake_release(struct handshake *handshake)
{
    buffer_release(&handshake->hellos);
}
