/* What peers send, down to the entries and configurations inside. */
#include "raft/membership/configuration.h"
#include "raft/net/message.h"
#include "tests/fuzz/target.h"
#include "wire/base/alloc.h"

static void read_entry(const struct entry *entry)
{
    struct buffer records = {0};
    struct slice record;
    for (uint32_t position = 0; position < entry->count; position++)
        if (entry_find(entry, position, &record))
            put_raw(&records, record.data, record.size);
    buffer_release(&records);
}

/* libraft's decoder trusts its input, so it must be safe on all that ours lets through. */
static void show_to_libraft(const struct raft_entry *change)
{
    struct raft_configuration configuration;
    if (raft_configuration_decode(&change->buf, &configuration) == 0)
        raft_configuration_close(&configuration);
}

static bool read_entries(const struct peer_message *message)
{
    struct message_entries entries;
    if (!message_decode_entries(&entries, message))
        return false;
    for (size_t i = 0; i < entries.count; i++) {
        read_entry(entries.stored[i]);
        if (entries.stored[i]->type == ENTRY_CHANGE)
            show_to_libraft(&entries.raft[i]);
    }
    message_release_entries(&entries);
    return true;
}

static bool read_repair(struct slice encoded)
{
    struct entry *entry = entry_decode_stored(encoded);
    if (entry == NULL)
        return false;
    read_entry(entry);
    entry_release(entry);
    return true;
}

static bool run(struct slice input)
{
    struct peer_message message;
    if (!message_decode_frame(&message, input))
        return false;
    if (message.type == MESSAGE_RAFT && message.raft.type == RAFT_APPEND_ENTRIES)
        return read_entries(&message);
    return message.type != MESSAGE_REPAIR || read_repair(message.parts[0]);
}

static void seed_with(struct buffer *seeds, const struct peer_message *message)
{
    struct buffer frame = {0};
    message_put_frame(&frame, message);
    buffer_consume(&frame, MESSAGE_SIZE_BYTES);
    fuzz_seed(seeds, &frame);
}

static void seed_entries(struct buffer *seeds)
{
    struct configuration configuration = {0};
    struct buffer members = {0};
    configuration_add(&configuration, identity_of(1, 77), "one:7400", true);
    configuration_add(&configuration, identity_of(2, 99), "two:7400", false);
    configuration_encode(&configuration, &members);
    struct entry_builder builder = {0};
    for (size_t i = 0; i < 200; i++)
        entry_add(&builder, slice_of("a record"), slice_of(" that compresses well"));
    struct entry *entries[4] = {entry_seal(&builder, 6, 3, 1), entry_barrier(7, 3, 1),
                                entry_change(8, 3, 1, buffer_slice(&members))};
    entries[3] = entry_compact(entries[0], (const uint8_t[]){0x55}, 8);
    struct peer_message append = {.type = MESSAGE_RAFT, .part_count = 3};
    append.raft.type = RAFT_APPEND_ENTRIES;
    append.raft.append_entries =
        (struct raft_append_entries){.term = 3, .prev_log_index = 5, .prev_log_term = 2};
    for (size_t i = 0; i < append.part_count; i++)
        append.parts[i] = entries[i]->encoded;
    seed_with(seeds, &append);
    seed_with(seeds, &(struct peer_message){
                         .type = MESSAGE_REPAIR, .part_count = 1, .parts = {entries[3]->encoded}});
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        entry_release(entries[i]);
    entry_builder_release(&builder);
    buffer_release(&members);
}

static void seed(struct buffer *seeds)
{
    const struct slice text = slice_of("a nonce or a proof has this size");
    const struct peer_message messages[] = {
        {.type = MESSAGE_HELLO, .hello = {0x70001, 2, 1}, .part_count = 2, .parts = {text, text}},
        {.type = MESSAGE_STATE, .state = {.cluster_id = 1, .wall_ms = 3, .empty = true}},
        {.type = MESSAGE_RAFT,
         .raft = {.type = RAFT_REQUEST_VOTE, .request_vote = {2, 9, 8, 7, 6, true, true}}},
        {.type = MESSAGE_CHUNK, .chunk = {1, 2, 3}, .part_count = 1, .parts = {text}},
    };
    for (size_t i = 0; i < COUNT_OF(messages); i++)
        seed_with(seeds, &messages[i]);
    seed_entries(seeds);
}

const struct fuzz_target fuzz_peers = {"peers", run, seed};
