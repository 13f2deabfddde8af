#include "raft/net/message.h"

#include "raft/membership/configuration.h"

#define INDEX_MAX ((UINT64_C(1) << (64 - RECORD_POSITION_BITS)) - 1 - MESSAGE_PARTS_MAX)
#define LARGE_MAX (UINT64_C(1) << 62) /* For terms and times, so that sums cannot overflow. */

/* Each layout is described once, for both directions. */
struct codec {
    struct buffer *out; /* NULL when decoding. */
    struct reader in;
};

static uint64_t number(struct codec *codec, uint64_t value, uint64_t max)
{
    if (codec->out) {
        put_varint(codec->out, value);
        return value;
    }
    value = get_varint(&codec->in);
    if (value <= max)
        return value;
    reader_fail(&codec->in);
    return 0;
}

#define FIELD(field, max) ((field) = (__typeof__(field))number(codec, (field), (max)))

static void code_append(struct codec *codec, struct raft_append_entries *append)
{
    FIELD(append->version, UINT8_MAX);
    FIELD(append->term, LARGE_MAX);
    FIELD(append->prev_log_index, INDEX_MAX);
    FIELD(append->prev_log_term, append->term);
    FIELD(append->leader_commit, INDEX_MAX);
}

static void code_appended(struct codec *codec, struct raft_append_entries_result *result)
{
    FIELD(result->version, UINT8_MAX);
    FIELD(result->term, LARGE_MAX);
    FIELD(result->rejected, INDEX_MAX);
    FIELD(result->last_log_index, INDEX_MAX);
    FIELD(result->features, UINT16_MAX);
    FIELD(result->capacity, UINT16_MAX);
}

static void code_vote_request(struct codec *codec, struct raft_request_vote *request)
{
    FIELD(request->version, UINT8_MAX);
    FIELD(request->term, LARGE_MAX);
    FIELD(request->candidate_id, UINT64_MAX);
    FIELD(request->last_log_index, INDEX_MAX);
    FIELD(request->last_log_term, request->term);
    FIELD(request->disrupt_leader, 1);
    FIELD(request->pre_vote, 1);
}

static void code_vote(struct codec *codec, struct raft_request_vote_result *vote)
{
    FIELD(vote->version, UINT8_MAX);
    FIELD(vote->term, LARGE_MAX);
    FIELD(vote->vote_granted, 1);
    FIELD(vote->pre_vote, 1);
    FIELD(vote->features, UINT16_MAX);
    FIELD(vote->capacity, UINT16_MAX);
}

static void code_timeout_now(struct codec *codec, struct raft_timeout_now *request)
{
    FIELD(request->version, UINT8_MAX);
    FIELD(request->term, LARGE_MAX);
    FIELD(request->last_log_index, INDEX_MAX);
    FIELD(request->last_log_term, request->term);
}

static void code_raft(struct codec *codec, struct raft_message *raft)
{
    FIELD(raft->type, RAFT_TIMEOUT_NOW);
    if (raft->type == RAFT_APPEND_ENTRIES)
        code_append(codec, &raft->append_entries);
    else if (raft->type == RAFT_APPEND_ENTRIES_RESULT)
        code_appended(codec, &raft->append_entries_result);
    else if (raft->type == RAFT_REQUEST_VOTE)
        code_vote_request(codec, &raft->request_vote);
    else if (raft->type == RAFT_REQUEST_VOTE_RESULT)
        code_vote(codec, &raft->request_vote_result);
    else if (raft->type == RAFT_TIMEOUT_NOW)
        code_timeout_now(codec, &raft->timeout_now);
    else
        reader_fail(&codec->in);
}

static void code_state(struct codec *codec, struct peer_state *state)
{
    FIELD(state->cluster_id, UINT64_MAX);
    FIELD(state->peers_digest, UINT64_MAX);
    FIELD(state->wall_ms, UINT64_MAX);
    FIELD(state->free_bytes, UINT64_MAX);
    FIELD(state->empty, 1);
    FIELD(state->damaged, 1);
    FIELD(state->short_of_disk, 1);
}

static void code_progress(struct codec *codec, struct durable_progress *progress)
{
    FIELD(progress->term, LARGE_MAX);
    FIELD(progress->acknowledged_index, INDEX_MAX);
    FIELD(progress->committed_index, INDEX_MAX);
}

static void code_fields(struct codec *codec, struct peer_message *message)
{
    switch (FIELD(message->type, MESSAGE_TYPE_MAX)) {
    case MESSAGE_HELLO:
        FIELD(message->hello.identity, UINT64_MAX);
        FIELD(message->hello.wanted_id, REPLICA_NODE_ID_MAX);
        FIELD(message->hello.command_version, UINT32_MAX);
        break;
    case MESSAGE_STATE_1_0:
        code_state(codec, &message->state);
        break;
    case MESSAGE_STATE:
        code_state(codec, &message->state);
        FIELD(message->state.lost_writes, 1);
        FIELD(message->state.time_ms, LARGE_MAX);
        FIELD(message->state.term_start_index, INDEX_MAX);
        code_progress(codec, &message->state.own);
        code_progress(codec, &message->state.yours);
        FIELD(message->state.memory.limit_bytes, LARGE_MAX);
        FIELD(message->state.memory.used_bytes, LARGE_MAX);
        FIELD(message->state.memory.is_short, 1);
        FIELD(message->state.rollout.second_secret, 1);
        FIELD(message->state.rollout.accepts_plain, 1);
        FIELD(message->state.rollout.dials_plain, 1);
        break;
    case MESSAGE_RAFT:
        code_raft(codec, &message->raft);
        FIELD(message->round, UINT64_MAX);
        break;
    case MESSAGE_CHUNK:
        FIELD(message->chunk.term, LARGE_MAX);
        FIELD(message->chunk.number, UINT64_MAX);
        FIELD(message->chunk.sequence, LARGE_MAX);
        break;
    case MESSAGE_STAGED:
        FIELD(message->staged.number, UINT64_MAX);
        FIELD(message->staged.count, LARGE_MAX);
        FIELD(message->staged.failed, 1);
        break;
    case MESSAGE_REPAIR_REQUEST_1_0:
    case MESSAGE_NO_COPY:
        FIELD(message->repair.index, INDEX_MAX);
        break;
    case MESSAGE_REPAIR_REQUEST:
        FIELD(message->repair.index, INDEX_MAX);
        FIELD(message->repair.later_index, INDEX_MAX);
        FIELD(message->repair.later_term, LARGE_MAX);
        FIELD(message->repair.needs_later, 1);
        break;
    case MESSAGE_SNAPSHOT_REQUEST:
        FIELD(message->fetch.number, UINT64_MAX);
        FIELD(message->fetch.sequence, LARGE_MAX);
        FIELD(message->fetch.request.after_index, INDEX_MAX);
        FIELD(message->fetch.request.enough_index, UINT64_MAX);
        FIELD(message->fetch.request.last_term, LARGE_MAX);
        break;
    case MESSAGE_TRANSFER:
        FIELD(message->transferee_id, REPLICA_NODE_ID_MAX);
        break;
    default:
        break;
    }
    FIELD(message->part_count, MESSAGE_PARTS_MAX);
    for (size_t i = 0; i < message->part_count; i++)
        FIELD(message->parts[i].size, MESSAGE_BYTES_MAX);
}

void message_put_head(struct buffer *out, const struct peer_message *message)
{
    struct peer_message copy = *message;
    size_t start = out->size, part_bytes = 0;
    put_u32(out, 0);
    code_fields(&(struct codec){.out = out}, &copy);
    for (size_t i = 0; i < message->part_count; i++)
        part_bytes += message->parts[i].size;
    store_u32(out->data + start, (uint32_t)(out->size - start - MESSAGE_SIZE_BYTES + part_bytes));
}

void message_put_frame(struct buffer *out, const struct peer_message *message)
{
    message_put_head(out, message);
    for (size_t i = 0; i < message->part_count; i++)
        put_raw(out, message->parts[i].data, message->parts[i].size);
}

static bool has_one_part(const struct peer_message *message, size_t min_bytes, size_t max_bytes)
{
    return message->part_count == 1 && message->parts[0].size >= min_bytes &&
           message->parts[0].size <= max_bytes;
}

static bool raft_is_valid(const struct peer_message *message)
{
    const struct raft_append_entries *append = &message->raft.append_entries;
    if (message->raft.type != RAFT_APPEND_ENTRIES)
        return message->part_count == 0;
    return append->term > 0 && (append->prev_log_index == 0) == (append->prev_log_term == 0);
}

static bool is_valid(const struct peer_message *message)
{
    char address[REPLICA_ADDRESS_MAX];
    switch (message->type) {
    case MESSAGE_HELLO:
        return message->part_count == 2 && message->parts[0].size == MESSAGE_NONCE_BYTES &&
               address_copy(address, message->parts[1]) && identity_id(message->hello.identity);
    case MESSAGE_PROOF:
        return has_one_part(message, MESSAGE_PROOF_BYTES, MESSAGE_PROOF_BYTES);
    case MESSAGE_REFUSAL:
    case MESSAGE_NOT_MEMBER:
        return has_one_part(message, 1, MESSAGE_TEXT_MAX);
    case MESSAGE_RAFT:
        return raft_is_valid(message);
    case MESSAGE_CHUNK:
    case MESSAGE_REPAIR:
        return has_one_part(message, 1, STORE_CHUNK_MAX);
    case MESSAGE_NOTE:
        return has_one_part(message, 0, REPLICA_NOTE_MAX);
    case MESSAGE_STATE_1_0:
    case MESSAGE_STATE:
        return message->part_count == 0 && (message->state.empty || message->state.cluster_id);
    case MESSAGE_STAGED:
    case MESSAGE_REPAIR_REQUEST_1_0:
    case MESSAGE_REPAIR_REQUEST:
    case MESSAGE_NO_COPY:
    case MESSAGE_SNAPSHOT_REQUEST:
    case MESSAGE_TRANSFER:
        return message->part_count == 0;
    }
    return false;
}

bool message_decode_frame(struct peer_message *message, struct slice frame)
{
    struct codec codec = {.in = reader_of(frame)};
    memset(message, 0, sizeof *message);
    code_fields(&codec, message);
    for (size_t i = 0; i < message->part_count; i++)
        message->parts[i] = get_raw(&codec.in, message->parts[i].size);
    return reader_done(&codec.in) && is_valid(message);
}

struct raft_entry entry_for_core(const struct entry *entry)
{
    struct raft_entry result = {.term = entry->term, .type = (enum raft_entry_type)entry->type};
    if (entry->type == ENTRY_CHANGE)
        result.buf = (struct raft_buffer){(void *)entry->records[0].data, entry->records[0].size};
    return result;
}

static bool entry_follows(const struct entry *entry, uint64_t index, uint64_t min_term,
                          uint64_t max_term)
{
    struct configuration configuration;
    return entry->index == index && entry->term > 0 && entry->term >= min_term &&
           entry->term <= max_term && entry->time_ms <= LARGE_MAX &&
           (entry->type != ENTRY_CHANGE ||
            (entry->count == 1 && configuration_decode(&configuration, entry->records[0])));
}

bool message_decode_entries(struct message_entries *entries, const struct peer_message *message)
{
    const struct raft_append_entries *append = &message->raft.append_entries;
    uint64_t term = append->prev_log_term;
    entries->count = 0;
    for (size_t i = 0; i < message->part_count; i++) {
        struct entry *entry = entry_decode(message->parts[i]);
        if (!entry || !entry_follows(entry, append->prev_log_index + 1 + i, term, append->term)) {
            entry_release(entry);
            message_release_entries(entries);
            return false;
        }
        entries->stored[i] = entry;
        entries->raft[i] = entry_for_core(entry);
        entries->count++;
        term = entry->term;
    }
    return true;
}

void message_release_entries(struct message_entries *entries)
{
    while (entries->count > 0)
        entry_release(entries->stored[--entries->count]);
}
