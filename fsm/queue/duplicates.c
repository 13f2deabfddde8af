#include "fsm/queue/duplicates.h"

#include "fsm/queue/destination.h"
#include "fsm/queue/lease.h"
#include "wire/annotation.h"

#include <xxhash.h>

/* The sends of a transaction to one destination under one key. */
struct keyed_sends {
    struct btree_key position;
    struct slice key;
    uint64_t first_id, count;
};

enum ack_naming { ACKS_BY_MESSAGE_ID, ACKS_BY_DEDUPE_ID };

struct ack_count {
    struct btree_key name;
    uint64_t count;
};

/* Counts one more send under this key. Keys are found by hash, with linear probing on collision. */
static const struct keyed_sends *count_send(struct btree *sends, uint64_t destination_id,
                                            struct slice key, uint64_t message_id)
{
    static const struct btree_shape shape = {.item_size = sizeof(struct keyed_sends), .wide = true};
    for (struct btree_key position = {destination_id, name_hash(key)};; position.low++) {
        size_t known = sends->count;
        struct keyed_sends *entry = btree_put(sends, &shape, position);
        if (sends->count > known)
            *entry = (struct keyed_sends){position, key, message_id, 0};
        if (slice_equal(entry->key, key)) {
            entry->count++;
            return entry;
        }
    }
}

static void count_ack(struct btree *acks, enum ack_naming naming, uint64_t name)
{
    static const struct btree_shape shape = {.item_size = sizeof(struct ack_count), .wide = true};
    size_t known = acks->count;
    struct ack_count *entry = btree_put(acks, &shape, (struct btree_key){naming, name});
    entry->count = acks->count > known ? 1 : entry->count + 1;
}

/* Apply cannot read an acked message, so its client names the dedupe id in the ack. */
static void count_acks(struct duplicate_filter *filter)
{
    filter->acks_counted = true;
    for (size_t i = 0; i < filter->part_count && filter->fsm->version >= VERSION_1_1; i++) {
        struct settle settle;
        const struct consumer *holder =
            lease_find_part(filter->fsm, filter->session, filter->parts[i], &settle);
        if (holder == NULL || settle.how != SETTLE_ACK)
            continue;
        count_ack(&filter->acks, ACKS_BY_MESSAGE_ID, lease_copy(holder, settle.tag)->id);
        if (settle.reason.size > 0)
            count_ack(&filter->acks, ACKS_BY_DEDUPE_ID, name_hash(settle.reason));
    }
}

/* How many of the transaction's acks are of a message with this message id or dedupe id. */
static uint64_t acks_of(struct duplicate_filter *filter, enum ack_naming naming, uint64_t name)
{
    if (!filter->acks_counted)
        count_acks(filter);
    const struct ack_count *entry = btree_find(&filter->acks, (struct btree_key){naming, name});
    return entry != NULL ? entry->count : 0;
}

/* A resent dead letter has a key of its own, so that a tool which repeats the very same resend
 * still stores it once. The key starts with a NUL, which no dedupe id has. */
static struct slice make_resend_key(struct duplicate_verdict *verdict,
                                    const struct message *message, uint64_t resent_from)
{
    uint64_t seed = XXH3_64bits_withSeed(message->body.data, message->body.size, resent_from);
    seed = XXH3_64bits_withSeed(message->properties.data, message->properties.size, seed);
    for (size_t i = 0; i < HEADER_COUNT; i++)
        seed = XXH3_64bits_withSeed(message->headers[i].data, message->headers[i].size, seed);
    verdict->resend_key[0] = 0;
    store_u64(verdict->resend_key + 1, resent_from);
    store_u64(verdict->resend_key + 9, seed ^ message->priority);
    return (struct slice){verdict->resend_key, RESEND_KEY_SIZE};
}

void duplicate_filter_judge(struct duplicate_filter *filter, struct destination *destination,
                            const struct message *message, uint64_t message_id,
                            struct duplicate_verdict *verdict)
{
    struct dedupe_rule rule = destination_dedupe_rule(filter->fsm, destination);
    uint64_t resent_from = filter->fsm->version >= VERSION_1_1 ? message_resent_from(message) : 0;
    verdict->destination = destination;
    verdict->key =
        resent_from ? make_resend_key(verdict, message, resent_from) : verdict->dedupe_id;
    bool remembered = dedupe_find(destination->dedupe, rule, verdict->key, &verdict->first_id);
    if (filter->part_count == 0 || (rule.size == 0 && rule.window_ms == 0))
        return;

    const struct keyed_sends *sends =
        count_send(&filter->sends, destination->id, verdict->key, message_id);
    if (!remembered && sends->count == 1) {
        verdict->provisional =
            filter->prepares &&
            acks_of(filter, ACKS_BY_DEDUPE_ID, name_hash(verdict->dedupe_id)) == 0 &&
            acks_of(filter, ACKS_BY_MESSAGE_ID, resent_from) == 0;
        return;
    }
    /* The key is known. Each ack of a message with that key lets one send of it through. */
    if (sends->count <= acks_of(filter, ACKS_BY_DEDUPE_ID, name_hash(verdict->dedupe_id))) {
        verdict->first_id = 0;
        verdict->key = (struct slice){0};
    } else if (sends->count <=
               acks_of(filter, ACKS_BY_MESSAGE_ID, resent_from ? resent_from : verdict->first_id)) {
        /* The key now names the new message, so that its ack is recognised in turn. */
        verdict->first_id = 0;
    } else if (!remembered) {
        verdict->first_id = sends->first_id;
    }
}

void duplicate_filter_release(struct duplicate_filter *filter)
{
    btree_clear(&filter->sends);
    btree_clear(&filter->acks);
}

void duplicate_verdict_remember(struct fsm *fsm, const struct duplicate_verdict *verdict,
                                uint64_t message_id)
{
    if (verdict->key.size == 0)
        return;
    struct dedupe *ids = destination_dedupe(fsm, verdict->destination);
    struct dedupe_rule rule = destination_dedupe_rule(fsm, verdict->destination);
    uint64_t first_id;
    dedupe_add(ids, rule, verdict->key, message_id);
    /* The producer's own repeat is a duplicate of the resent letter too. */
    if (verdict->key.data == verdict->resend_key &&
        !dedupe_find(ids, rule, verdict->dedupe_id, &first_id))
        dedupe_add(ids, rule, verdict->dedupe_id, message_id);
}
