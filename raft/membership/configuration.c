#include "raft/membership/configuration.h"

#include "wire/base/text.h"

#include <assert.h>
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

const struct seat *roster_find(const struct roster *roster, uint64_t identity)
{
    for (size_t i = 0; i < roster->count; i++)
        if (roster->seats[i].identity == identity)
            return &roster->seats[i];
    return NULL;
}

const struct seat *roster_find_id(const struct roster *roster, uint32_t id)
{
    for (size_t i = roster->count; i-- > 0;)
        if (roster->seats[i].peer.id == id)
            return &roster->seats[i];
    return NULL;
}

size_t roster_voters(const struct roster *roster)
{
    size_t voters = 0;
    for (size_t i = 0; i < roster->count; i++)
        voters += roster->seats[i].voter;
    return voters;
}

size_t roster_members(const struct roster *roster)
{
    size_t members = 0;
    for (size_t i = 0; i < roster->count; i++)
        members += roster_find_id(roster, roster->seats[i].peer.id) == &roster->seats[i];
    return members;
}

uint64_t roster_majority_value(const struct roster *roster, const uint64_t *values)
{
    size_t majority = roster_voters(roster) / 2 + 1;
    uint64_t best = 0;
    for (size_t i = 0; i < roster->count; i++) {
        size_t reached = 0;
        for (size_t j = 0; j < roster->count; j++)
            reached += roster->seats[j].voter && values[j] >= values[i];
        if (reached >= majority && values[i] > best)
            best = values[i];
    }
    return best;
}

void roster_add(struct roster *roster, uint64_t identity, const char *address, bool voter)
{
    assert(roster->count < ROSTER_SEATS_MAX && !roster_find(roster, identity));
    struct seat *seat = &roster->seats[roster->count++];
    *seat = (struct seat){.identity = identity, .peer.id = identity_id(identity), .voter = voter};
    snprintf(seat->peer.address, sizeof seat->peer.address, "%s", address);
}

void roster_remove(struct roster *roster, uint64_t identity)
{
    size_t kept = 0;
    for (size_t i = 0; i < roster->count; i++)
        if (roster->seats[i].identity != identity)
            roster->seats[kept++] = roster->seats[i];
    roster->count = kept;
}

void roster_encode(const struct roster *roster, struct buffer *out)
{
    struct raft_configuration configuration;
    struct raft_buffer encoded;
    roster_to_configuration(roster, &configuration);
    if (raft_configuration_encode(&configuration, &encoded) != 0)
        abort();
    put_raw(out, encoded.base, encoded.len);
    raft_free(encoded.base);
    raft_configuration_close(&configuration);
}

static bool decode_seat(struct roster *roster, struct reader *in)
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
        roster_find(roster, identity))
        return false;
    roster_add(roster, identity, address, role == RAFT_VOTER);
    return true;
}

bool roster_decode(struct roster *roster, struct slice bytes)
{
    struct reader in = reader_of(bytes);
    uint8_t format = get_u8(&in);
    uint64_t count = get_u64(&in);
    roster->count = 0;
    if (format != CONFIGURATION_FORMAT || count > ROSTER_SEATS_MAX)
        return false;
    for (uint64_t i = 0; i < count; i++)
        if (!decode_seat(roster, &in))
            return false;
    return in.left < CONFIGURATION_ALIGNMENT && roster_voters(roster) > 0 &&
           roster_members(roster) <= REPLICA_MEMBERS_MAX;
}

void roster_to_configuration(const struct roster *roster, struct raft_configuration *configuration)
{
    raft_configuration_init(configuration);
    for (size_t i = 0; i < roster->count; i++) {
        const struct seat *seat = &roster->seats[i];
        char address[TAG_SIZE + REPLICA_ADDRESS_MAX];
        write_tag(address, seat->identity);
        memcpy(address + TAG_SIZE, seat->peer.address, REPLICA_ADDRESS_MAX);
        if (raft_configuration_add(configuration, seat->identity, address,
                                   seat->voter ? RAFT_VOTER : RAFT_STANDBY) != 0)
            abort();
    }
}

void roster_from_configuration(struct roster *roster,
                               const struct raft_configuration *configuration)
{
    roster->count = 0;
    for (unsigned i = 0; i < configuration->n; i++) {
        const struct raft_server *server = &configuration->servers[i];
        roster_add(roster, server->id, server->address + TAG_SIZE, server->role == RAFT_VOTER);
    }
}
