#include "fsm/command.h"

#include "fsm/fsm.h"
#include "fsm/queue/copy.h"
#include "wire/base/alloc.h"

#include <xxhash.h>

static inline bool split_stored(struct slice bytes, struct slice *topic, struct slice *message)
{
    struct record record;
    record_decode(bytes, &record);
    bool published = record.command == COMMAND_PUBLISH || record.command == COMMAND_PART_PUBLISH;
    struct reader in = reader_of(record.operation);
    struct slice destination = get_bytes(&in);
    *topic = published ? destination : (struct slice){0};
    *message = get_rest(&in);
    return published || record.command == COMMAND_ENQUEUE || record.command == COMMAND_PART_SEND;
}

bool record_message(struct slice bytes, struct send *send)
{
    return split_stored(bytes, &send->destination, &send->encoded) &&
           message_decode(send->encoded, &send->message);
}

struct commit_summary commit_summary_begin(enum command command, struct slice terms,
                                           struct slice user)
{
    return (struct commit_summary){
        command, terms, .fingerprint = command == COMMAND_PREPARE ? name_hash(user) | 1 : 0};
}

/* The fingerprint leaves out delays and times to live, which a gateway works out anew for a repeat.
 */
void commit_summary_add_send(struct commit_summary *summary, struct slice operation)
{
    struct send send;
    summary->send_count++;
    if (summary->command != COMMAND_PREPARE || !send_decode(operation, &send))
        return;
    struct slice pieces[] = {send.destination, send.message.properties, send.message.body};
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        summary->fingerprint =
            XXH3_64bits_withSeed(pieces[i].data, pieces[i].size, summary->fingerprint) | 1;
}

void commit_summary_put(struct buffer *out, const struct commit_summary *summary)
{
    put_u8(out, (uint8_t)summary->command);
    put_bytes(out, summary->terms);
    put_varint(out, summary->send_count);
    put_u64(out, summary->fingerprint);
}

struct commit_summary commit_summary_get(struct reader *in)
{
    struct commit_summary summary = {.command = (enum command)get_u8(in)};
    summary.terms = get_bytes(in);
    summary.send_count = get_varint(in);
    summary.fingerprint = get_u64(in);
    return summary;
}

void stored_attempts_put(struct buffer *out, const struct stored_attempts *stored)
{
    put_varint(out, stored->queue_id);
    put_u64(out, stored->sort_key);
    put_varint(out, stored->older_ref);
    put_varint(out, stored->newer_size);
    put_raw(out, stored->attempts.data, stored->attempts.size);
}

struct stored_attempts stored_attempts_get(struct slice operation)
{
    struct reader in = reader_of(operation);
    struct stored_attempts stored = {.queue_id = get_varint(&in)};
    stored.sort_key = get_u64(&in);
    stored.older_ref = get_varint(&in);
    stored.newer_size = get_varint(&in);
    stored.attempts = get_rest(&in);
    return stored;
}

void fsm_put_stored(struct buffer *out, struct slice record)
{
    struct slice topic;
    struct slice message;
    split_stored(record, &topic, &message);
    put_bytes(out, topic);
    put_raw(out, message.data, message.size);
}

void fsm_put_recovery(struct buffer *record, uint64_t wall_ms)
{
    put_u8(record, COMMAND_RECOVERY);
    put_u8(record, (uint8_t)command_version(COMMAND_RECOVERY));
    put_varint(record, wall_ms);
}
