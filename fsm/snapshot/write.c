/* Freezing encodes what is small at once, and shares the trees that can be large. */
#include "fsm/auth/user.h"
#include "fsm/queue/producers.h"
#include "fsm/session.h"
#include "fsm/snapshot/format.h"
#include "wire/base/alloc.h"

#include <stdlib.h>

/* A large part of the state, to be dumped as runs of one kind. */
struct snapshot_section {
    enum snapshot_item kind;
    uint64_t owner; /* The id of its queue or consumer; for a topic, its position by name. */
    struct btree tree;
    enum state_index index; /* For copies: their tree, and what its plain copies count from. */
    uint64_t id_offset, epoch_ms;
    struct dedupe_frozen *ids;
    enum cluster_version version;
};

struct fsm_frozen {
    enum cluster_version version;
    bool wording; /* Whether refusals keep their text. */
    struct buffer items, sections;
    size_t items_done, sections_done;
    uint64_t from; /* The next key in the present section. */
};

static size_t item_begin(struct buffer *out, enum snapshot_item kind)
{
    put_u8(out, (uint8_t)kind);
    put_u32(out, 0);
    return out->size - sizeof(uint32_t);
}

static void put_numbers(struct buffer *out, const uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        put_varint(out, numbers[i]);
}

#define PUT_NUMBERS(out, ...)                                                                      \
    put_numbers(out, (const uint64_t[]){__VA_ARGS__},                                              \
                sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

static uint64_t flag(bool set, unsigned bit)
{
    return set ? bit : 0;
}

static void put_selector(struct buffer *out, const struct selector *selector)
{
    put_varint(out, flag(selector != NULL, HAS_SELECTOR) |
                        flag(selector_text_numbers(selector), HAS_TEXT_NUMBERS));
    put_bytes(out, selector_text(selector));
}

static void add_section(struct fsm_frozen *frozen, struct snapshot_section section)
{
    if (section.tree.count == 0 && section.ids == NULL)
        return;
    btree_share(&section.tree);
    section.version = frozen->version;
    put_raw(&frozen->sections, &section, sizeof section);
}

static void add_tree(struct fsm_frozen *frozen, enum snapshot_item kind, uint64_t owner,
                     struct btree tree)
{
    add_section(frozen, (struct snapshot_section){.kind = kind, .owner = owner, .tree = tree});
}

static void add_ids(struct fsm_frozen *frozen, enum snapshot_item kind, uint64_t owner,
                    const struct dedupe *dedupe)
{
    add_section(frozen, (struct snapshot_section){
                            .kind = kind, .owner = owner, .ids = dedupe_freeze(dedupe)});
}

static void freeze_globals(struct buffer *out, const struct fsm *fsm)
{
    size_t start = item_begin(out, ITEM_GLOBALS);
    PUT_NUMBERS(out, fsm->version, fsm->now_ms, fsm->ref, fsm->id_offset, fsm->last_id,
                fsm->last_tag, fsm->leader_ms, fsm->last_served_queue, fsm->garbage,
                fsm->restoring);
    if (fsm->version >= VERSION_1_1)
        PUT_NUMBERS(out, fsm->unrouted_publications, (uint64_t)fsm->wall_offset_ms);
    frame_end(out, start);
    start = item_begin(out, ITEM_POLICIES);
    policies_dump(fsm->policies, out);
    frame_end(out, start);
    if (fsm->version == VERSION_1_0)
        return;
    start = item_begin(out, ITEM_POLICY_CHANGES);
    policy_changes_put(out, &fsm->policy_changes);
    frame_end(out, start);
}

static void freeze_session(struct fsm_frozen *frozen, const void *target)
{
    const struct session *session = target;
    struct buffer *out = &frozen->items;
    put_bytes(out, session->name);
    put_bytes(out, session->user);
    PUT_NUMBERS(
        out, session->id, session->token, session->attempt, session->epoch, session->connection,
        session->detached_ms, session->first_kept, session->due_ms + 1,
        flag(session->closed, SESSION_CLOSED) | flag(session->shared_loss, SESSION_SHARED_LOSS) |
            flag(session->gateway, SESSION_GATEWAY) | flag(session->kicked, SESSION_KICKED));
    if (frozen->version >= VERSION_1_1)
        client_origin_put(out, &session->origin);
    session_put_answers(out, session, frozen->wording);
}

static void freeze_queue(struct fsm_frozen *frozen, const void *target)
{
    const struct queue *queue = target;
    const struct message_index *messages = &queue->messages;
    struct buffer *out = &frozen->items;
    uint64_t id = queue->base.id;
    put_bytes(out, queue->base.name);
    PUT_NUMBERS(out, id, queue->session ? queue->session->id : 0, queue->base.due_ms + 1,
                queue->last_arrival, queue->turn, queue->isolation_consumer, messages->id_offset,
                messages->epoch_ms,
                flag(queue->paused, QUEUE_PAUSED) | flag(queue->dispatchable, QUEUE_DISPATCHABLE));
    put_numbers(out, queue->counters, COUNTER_COUNT);
    if (frozen->version >= VERSION_1_1)
        PUT_NUMBERS(out, queue->retained.last_number, queue->retained.evicted);
    add_tree(frozen, ITEM_RETAINED, id, queue->retained.blocks);
    if (frozen->version >= VERSION_1_1)
        put_varint(out, queue->exclusive_consumer);
    for (enum state_index index = 0; index < INDEX_COUNT; index++) {
        enum snapshot_item kind = index == INDEX_PLAIN ? ITEM_PLAIN_COPIES : ITEM_COPIES;
        add_section(frozen, (struct snapshot_section){kind, id, messages->by_state[index], index,
                                                      messages->id_offset, messages->epoch_ms,
                                                      .ids = NULL});
    }
    add_ids(frozen, ITEM_QUEUE_IDS, id, queue->base.dedupe);
}

static void freeze_consumer(struct fsm_frozen *frozen, const void *target)
{
    const struct consumer *consumer = target;
    struct buffer *out = &frozen->items;
    put_bytes(out, consumer->name);
    PUT_NUMBERS(
        out, consumer->id, consumer->session ? consumer->session->id : 0, consumer->number,
        consumer->queue ? consumer->queue->base.id : 0, consumer->prefetch, consumer->credit + 1,
        consumer->renewed_ms, consumer->check_ms + 1, consumer->due_ms + 1,
        flag(consumer->once, IS_ONCE) | flag(consumer->stalled, IS_STALLED) |
            flag(consumer->lost, IS_LOST) | flag(consumer->isolating, IS_ISOLATING) |
            flag(consumer->releasing, IS_RELEASING) | flag(consumer->exclusive, IS_EXCLUSIVE) |
            flag(consumer->branch != NULL, HOLDS_FOR_BRANCH) |
            flag(consumer->whole_groups, TAKES_WHOLE_GROUPS) |
            flag(consumer->ending == ENDING_DENIED, IS_DENIED) |
            flag(consumer->ending == ENDING_MAX_HOLD, PASSED_MAX_HOLD) |
            flag(consumer->ending == ENDING_BACKLOG, FELL_BEHIND) |
            flag(consumer->keeps_leases, KEEPS_LEASES) |
            flag(consumer->pause_timed_out, PAUSE_TIMED_OUT) | flag(consumer->proxy, IS_PROXY));
    put_selector(out, consumer->selector);
    if (frozen->version >= VERSION_1_1)
        PUT_NUMBERS(out, consumer->oldest_since_ms, consumer->pause_until_ms,
                    consumer->taker ? consumer->taker->id : 0);
    if (consumer->taker != NULL) {
        put_bytes(out, consumer->taker->user);
        client_origin_put(out, &consumer->taker->origin);
    }
    if (consumer->branch != NULL) {
        put_bytes(out, consumer->branch->xid);
        put_varint(out, consumer->origin);
    }
    add_tree(frozen, ITEM_LEASES, consumer->id, consumer->held);
    add_tree(frozen, ITEM_GROUPS, consumer->id, consumer->groups);
    add_tree(frozen, ITEM_SEEN, consumer->id, consumer->seen);
}

static void freeze_each(struct fsm_frozen *frozen, const struct btree *links,
                        enum snapshot_item kind,
                        void (*freeze_one)(struct fsm_frozen *frozen, const void *target))
{
    size_t count;
    for (const struct btree_link *run = btree_run(links, key_of(0), &count); run != NULL;
         run = btree_run(links, key_of(run[count - 1].id + 1), &count)) {
        for (size_t i = 0; i < count; i++) {
            size_t start = item_begin(&frozen->items, kind);
            freeze_one(frozen, run[i].target);
            frame_end(&frozen->items, start);
        }
    }
}

static void freeze_topics(struct fsm_frozen *frozen, const struct sorted_array *topics)
{
    for (size_t i = 0; i < topics->count; i++) {
        const struct destination *topic = topics->items[i];
        size_t start = item_begin(&frozen->items, ITEM_TOPIC);
        put_bytes(&frozen->items, topic->name);
        PUT_NUMBERS(&frozen->items, topic->id, topic->due_ms + 1);
        frame_end(&frozen->items, start);
        add_ids(frozen, ITEM_TOPIC_IDS, i, topic->dedupe);
    }
}

static void freeze_subscriptions(struct buffer *out, const struct sorted_array *subscriptions)
{
    for (size_t i = 0; i < subscriptions->count; i++) {
        const struct subscription *subscription = subscriptions->items[i];
        size_t start = item_begin(out, ITEM_SUBSCRIPTION);
        put_bytes(out, subscription->topic);
        put_varint(out, subscription->queue->base.id);
        put_selector(out, subscription->selector);
        if (subscription->no_local)
            put_varint(out, subscription->skipped_session);
        frame_end(out, start);
    }
}

static void freeze_users(struct buffer *out, const struct sorted_array *users)
{
    for (size_t i = 0; i < users->count; i++) {
        const struct user *user = users->items[i];
        size_t start = item_begin(out, ITEM_USER);
        put_u8(out, user->restoring);
        user_put(out, user);
        frame_end(out, start);
    }
}

static void freeze_claims(struct buffer *out, const struct sorted_array *claims)
{
    for (size_t i = 0; i < claims->count; i++) {
        const struct client_claim *claim = claims->items[i];
        size_t start = item_begin(out, ITEM_CLAIM);
        put_varint(out, claim->session->id);
        put_bytes(out, claim->client_id);
        put_bytes(out, claim->instance);
        frame_end(out, start);
    }
}

static void freeze_transactions(struct fsm_frozen *frozen, const struct fsm *fsm)
{
    for (size_t i = 0; i < fsm->branches.count; i++) {
        const struct branch *branch = fsm->branches.items[i];
        size_t start = item_begin(&frozen->items, ITEM_BRANCH);
        branch_put(&frozen->items, branch);
        frame_end(&frozen->items, start);
        add_tree(frozen, ITEM_PREPARED_COPIES, i, branch->copies);
    }
    add_ids(frozen, ITEM_COMMITTED_BRANCHES, 0, fsm->committed_branches);
    for (size_t generation = 0; generation < COUNT_OF(fsm->producers); generation++)
        add_tree(frozen, ITEM_PRODUCERS, generation, fsm->producers[generation]);
}

static struct fsm_frozen *freeze(const struct fsm *fsm, bool wording)
{
    struct fsm_frozen *frozen = must_alloc(sizeof *frozen);
    frozen->version = fsm->version;
    frozen->wording = wording;
    add_ids(frozen, ITEM_ENDED_TEMPORARY_QUEUES, 0, fsm->ended_temporary_queues);
    freeze_globals(&frozen->items, fsm);
    freeze_users(&frozen->items, &fsm->users);
    freeze_each(frozen, &fsm->sessions, ITEM_SESSION, freeze_session);
    freeze_claims(&frozen->items, &fsm->claims);
    freeze_each(frozen, &fsm->derived.queue_ids, ITEM_QUEUE, freeze_queue);
    freeze_topics(frozen, &fsm->topics);
    for (size_t i = 0; i < COUNT_OF(fsm->subscriptions); i++)
        freeze_subscriptions(&frozen->items, &fsm->subscriptions[i]);
    freeze_transactions(frozen, fsm);
    freeze_each(frozen, &fsm->consumers, ITEM_CONSUMER, freeze_consumer);
    return frozen;
}

struct fsm_frozen *fsm_freeze(struct fsm *fsm)
{
    return freeze(fsm, true);
}

/* Nodes of 1.0.0 compare the wording too, so while there can be any, this node does as well. */
struct fsm_frozen *fsm_freeze_comparable(struct fsm *fsm)
{
    return freeze(fsm, fsm->version == VERSION_1_0);
}

static void dump_item(struct fsm_frozen *frozen, struct buffer *chunk)
{
    const uint8_t *item = frozen->items.data + frozen->items_done;
    size_t size = ITEM_HEAD_BYTES + load_u32(item + 1);
    put_raw(chunk, item, size);
    frozen->items_done += size;
}

/* A plain copy is written as its difference from the copy before it. */
static bool dump_copies(const struct snapshot_section *section, uint64_t *from, size_t end,
                        struct buffer *chunk, struct buffer *live)
{
    struct message_index messages = {.id_offset = section->id_offset,
                                     .epoch_ms = section->epoch_ms};
    messages.by_state[section->index] = section->tree;
    struct copy last = {0};
    struct copy copy;
    struct message_index_iterator walk = {.sort_key = *from};
    for (size_t count = 0; message_index_iterate(&messages, section->index, &walk, &copy);
         count++) {
        if (count > 0 && chunk->size >= end)
            return true;
        if (section->index == INDEX_PLAIN)
            PUT_NUMBERS(chunk, copy.sort_key - last.sort_key, copy.timestamp_ms - last.timestamp_ms,
                        (uint64_t)copy.size << 1 | copy.non_persistent);
        else
            copy_put(chunk, &copy);
        put_u64(live, copy.ref);
        if (copy.attempts_ref != 0)
            put_u64(live, copy.attempts_ref);
        *from = walk.sort_key;
        last = copy;
    }
    return false;
}

static void dump_member(const struct snapshot_section *section, const uint64_t *item,
                        struct buffer *chunk, struct buffer *live)
{
    if (section->kind == ITEM_LEASES) {
        const struct lease *lease = (const struct lease *)item;
        PUT_NUMBERS(chunk, lease->tag, lease->sort_key, lease->renewed_ms, lease->lease_ms + 1);
        if (section->version >= VERSION_1_1)
            put_u8(chunk, (uint8_t)lease->failure);
    } else if (section->kind == ITEM_PREPARED_COPIES) {
        const struct prepared_copy *prepared = (const struct prepared_copy *)item;
        put_varint(chunk, prepared_queue_id(prepared));
        copy_put(chunk, &prepared->copy);
        put_u64(live, prepared->copy.ref);
    } else if (section->kind == ITEM_PRODUCERS) {
        producer_put(chunk, item);
    } else {
        put_u64(chunk, *item);
    }
}

/* Writes at least one member, and returns whether more remain. */
static bool dump_run(const struct snapshot_section *section, uint64_t *from, size_t end,
                     struct buffer *chunk, struct buffer *live)
{
    if (section->ids != NULL)
        return dedupe_dump(section->ids, end, chunk);
    if (section->kind == ITEM_RETAINED)
        return retained_dump(&section->tree, from, chunk, live);
    if (section->kind == ITEM_PLAIN_COPIES || section->kind == ITEM_COPIES)
        return dump_copies(section, from, end, chunk, live);
    const uint64_t *item = btree_seek(&section->tree, key_of(*from));
    do {
        dump_member(section, item, chunk, live);
        *from = *item + 1;
        item = *from != 0 ? btree_seek(&section->tree, key_of(*from)) : NULL;
    } while (item != NULL && chunk->size < end);
    return item != NULL;
}

static struct snapshot_section *next_section(const struct fsm_frozen *frozen)
{
    if (frozen->sections_done * sizeof(struct snapshot_section) == frozen->sections.size)
        return NULL;
    return (struct snapshot_section *)(void *)frozen->sections.data + frozen->sections_done;
}

static void end_section(struct fsm_frozen *frozen, struct snapshot_section *section)
{
    btree_clear(&section->tree);
    if (section->ids != NULL)
        dedupe_thaw(section->ids);
    frozen->sections_done++;
    frozen->from = 0;
}

bool fsm_dump(struct fsm_frozen *frozen, size_t size, struct buffer *chunk, struct buffer *live)
{
    size_t end = chunk->size + lesser(greater(size, 1), SIZE_MAX - chunk->size);
    while (chunk->size < end && frozen->items_done < frozen->items.size)
        dump_item(frozen, chunk);
    for (struct snapshot_section *section;
         chunk->size < end && (section = next_section(frozen)) != NULL;) {
        size_t start = item_begin(chunk, section->kind);
        put_varint(chunk, section->owner);
        if (!dump_run(section, &frozen->from, end, chunk, live))
            end_section(frozen, section);
        frame_end(chunk, start);
    }
    return frozen->items_done < frozen->items.size || next_section(frozen) != NULL;
}

void fsm_thaw(struct fsm_frozen *frozen)
{
    for (struct snapshot_section *section; (section = next_section(frozen)) != NULL;)
        end_section(frozen, section);
    buffer_release(&frozen->items);
    buffer_release(&frozen->sections);
    free(frozen);
}
