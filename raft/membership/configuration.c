#include "raft/membership/configuration.h"

#include "wire/base/invariant.h"
#include "wire/base/text.h"

#include <inttypes.h>
#include <stdlib.h>

/* libraft wants addresses to differ, so each starts with the identity in hex and an '@'. */
enum { TAG_SIZE = 17, CONFIGURATION_FORMAT = 1, CONFIGURATION_ALIGNMENT = 8 };

static void write_tag(char *text, uint64_t identity)
{
    snprintf(text, TAG_SIZE + 1, "%016" PRIx64 "@", identity);
}

bool address_copy(char address[REPLICA_ADDRESS_MAX], struct slice text)
{
    if (text.size == 0 || text.size >= REPLICA_ADDRESS_MAX || !text_is_printable(text))
        return false;
    memcpy(address, text.data, text.size);
    address[text.size] = '\0';
    return true;
}

const struct cluster_member *configuration_find(const struct configuration *configuration,
                                                uint64_t identity)
{
    for (size_t i = 0; i < configuration->count; i++)
        if (configuration->members[i].identity == identity)
            return &configuration->members[i];
    return NULL;
}

const struct cluster_member *configuration_find_id(const struct configuration *configuration,
                                                   uint32_t id)
{
    for (size_t i = configuration->count; i-- > 0;)
        if (configuration->members[i].peer.id == id)
            return &configuration->members[i];
    return NULL;
}

size_t configuration_voters(const struct configuration *configuration)
{
    size_t voters = 0;
    for (size_t i = 0; i < configuration->count; i++)
        voters += configuration->members[i].voter;
    return voters;
}

size_t configuration_id_count(const struct configuration *configuration)
{
    size_t members = 0;
    for (size_t i = 0; i < configuration->count; i++)
        members += configuration_find_id(configuration, configuration->members[i].peer.id) ==
                   &configuration->members[i];
    return members;
}

uint64_t configuration_majority_value(const struct configuration *configuration,
                                      const uint64_t *values)
{
    size_t majority = configuration_voters(configuration) / 2 + 1;
    uint64_t best = 0;
    for (size_t i = 0; i < configuration->count; i++) {
        size_t reached = 0;
        for (size_t j = 0; j < configuration->count; j++)
            reached += configuration->members[j].voter && values[j] >= values[i];
        if (reached >= majority && values[i] > best)
            best = values[i];
    }
    return best;
}

void configuration_add(struct configuration *configuration, uint64_t identity, const char *address,
                       bool voter)
{
    INVARIANT(configuration->count < CONFIGURATION_MAX &&
              !configuration_find(configuration, identity));
    struct cluster_member *member = &configuration->members[configuration->count++];
    *member = (struct cluster_member){
        .identity = identity, .peer.id = identity_id(identity), .voter = voter};
    snprintf(member->peer.address, sizeof member->peer.address, "%s", address);
}

void configuration_remove(struct configuration *configuration, uint64_t identity)
{
    size_t kept = 0;
    for (size_t i = 0; i < configuration->count; i++)
        if (configuration->members[i].identity != identity)
            configuration->members[kept++] = configuration->members[i];
    configuration->count = kept;
}

void configuration_encode(const struct configuration *configuration, struct buffer *out)
{
    struct raft_configuration raft;
    struct raft_buffer encoded;
    configuration_to_raft(configuration, &raft);
    if (raft_configuration_encode(&raft, &encoded) != 0)
        abort();
    put_raw(out, encoded.base, encoded.len);
    raft_free(encoded.base);
    raft_configuration_close(&raft);
}

static bool decode_member(struct configuration *configuration, struct reader *in)
{
    char tag[TAG_SIZE + 1], address[REPLICA_ADDRESS_MAX];
    uint64_t identity = get_u64(in);
    write_tag(tag, identity);
    if (!slice_is(get_raw(in, TAG_SIZE), tag))
        return false;
    if (!address_copy(address, get_raw(in, strnlen((const char *)in->at, in->left))))
        return false;
    get_u8(in);
    uint8_t role = get_u8(in);
    if (in->failed || (role != RAFT_VOTER && role != RAFT_STANDBY) || identity_id(identity) == 0 ||
        configuration_find(configuration, identity))
        return false;
    configuration_add(configuration, identity, address, role == RAFT_VOTER);
    return true;
}

bool configuration_decode(struct configuration *configuration, struct slice bytes)
{
    struct reader in = reader_of(bytes);
    uint8_t format = get_u8(&in);
    uint64_t count = get_u64(&in);
    configuration->count = 0;
    if (format != CONFIGURATION_FORMAT || count > CONFIGURATION_MAX)
        return false;
    for (uint64_t i = 0; i < count; i++)
        if (!decode_member(configuration, &in))
            return false;
    return in.left < CONFIGURATION_ALIGNMENT && configuration_voters(configuration) > 0 &&
           configuration_id_count(configuration) <= REPLICA_MEMBERS_MAX;
}

void configuration_to_raft(const struct configuration *configuration,
                           struct raft_configuration *raft)
{
    raft_configuration_init(raft);
    for (size_t i = 0; i < configuration->count; i++) {
        const struct cluster_member *member = &configuration->members[i];
        char address[TAG_SIZE + REPLICA_ADDRESS_MAX];
        write_tag(address, member->identity);
        memcpy(address + TAG_SIZE, member->peer.address, REPLICA_ADDRESS_MAX);
        if (raft_configuration_add(raft, member->identity, address,
                                   member->voter ? RAFT_VOTER : RAFT_STANDBY) != 0)
            abort();
    }
}

void configuration_from_raft(struct configuration *configuration,
                             const struct raft_configuration *raft)
{
    configuration->count = 0;
    for (unsigned i = 0; i < raft->n; i++) {
        const struct raft_server *server = &raft->servers[i];
        configuration_add(configuration, server->id, server->address + TAG_SIZE,
                          server->role == RAFT_VOTER);
    }
}
