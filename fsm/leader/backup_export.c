#include "fsm/leader/backup_export.h"

#include "fsm/admin/backup_format.h"
#include "fsm/admin/walk.h"

#include "fsm/admin/attempts.h"
#include "wire/base/alloc.h"

#include <stdlib.h>

enum { BACKUPS_MAX = 4, BACKUP_IDLE_MS = 10 * 60 * 1000, BACKUP_PAUSED_MS = 500 };
enum { CURSOR_BACKUP, CURSOR_STEP };

/* What is still to be written of one queue or topic, or of what belongs to neither. */
struct backup_section {
    struct backup_section *next;
    struct buffer items; /* Encoded already. Each chunk repeats the first `heading` bytes. */
    size_t heading, written;
    struct dedupe_frozen *dedupe;
    struct message_index messages;
    uint64_t position;
    size_t queue_name; /* An offset in the backup's `queue_names`. */
    bool is_prepared;  /* Its messages are a branch's, and no queue has them yet. */
};

/* A record that other copies may share, and the first queue that it was written for. */
struct written_body {
    uint64_t ref, queue_name; /* An offset in `queue_names`. */
};

struct backup {
    uint64_t id, step; /* An id of 0 is a free slot. */
    uint64_t connection, used_ms;
    uint64_t messages, total;
    uint64_t spare_bytes;      /* Of disk, at its start. */
    bool shares_bodies;        /* Its version has BACKUP_ITEM_REPEAT. */
    struct btree written;      /* struct written_body */
    struct buffer queue_names; /* put_bytes of each. */
    struct backup_section *sections;
};

struct backups {
    struct log_host log;
    struct backup slots[BACKUPS_MAX];
    uint64_t last_id;
};

struct backup_chunk {
    struct backup *backup;
    const struct log_host *log;
    int64_t wall_offset_ms;
    struct buffer bytes, payload;
    struct buffer damaged; /* A row for each message that is left out. */
    struct whole_history history;
    uint64_t messages, damaged_count;
    bool advanced; /* The chunk holds more than a heading that was given before. */
};

/* Makes an item of the payload, and empties that. */
static void end_item(struct buffer *items, enum backup_item_kind kind, struct buffer *payload)
{
    backup_item_put(items, kind, buffer_slice(payload));
    payload->size = 0;
}

static struct backup_section *section_of_destination(const struct destination *destination,
                                                     enum backup_item_kind kind,
                                                     struct buffer *payload)
{
    struct backup_section *section = must_alloc(sizeof *section);
    end_item(&section->items, kind, payload);
    section->heading = section->items.size;
    section->dedupe = dedupe_freeze(destination->dedupe);
    return section;
}

static struct backup_section *section_of_queue(const struct queue *queue, struct buffer *payload)
{
    put_bytes(payload, queue->base.name);
    put_u8(payload, queue->paused);
    for (size_t counter = 0; counter < COUNTER_COUNT; counter++)
        put_varint(payload, queue->counters[counter]);
    struct backup_section *section =
        section_of_destination(&queue->base, BACKUP_ITEM_QUEUE, payload);
    section->messages = message_index_share(&queue->messages);
    LIST_EACH(link, &queue->derived.subscriptions)
    {
        const struct subscription *subscription =
            CONTAINER_OF(link, struct subscription, queue_link);
        put_bytes(payload, subscription->topic);
        put_u8(payload, selector_text_numbers(subscription->selector));
        put_bytes(payload, selector_text(subscription->selector));
        if (subscription->no_local)
            put_u8(payload, true);
        end_item(&section->items, BACKUP_ITEM_SUBSCRIPTION, payload);
    }
    return section;
}

static struct backup_section *first_section(const struct task *task, struct buffer *payload)
{
    struct backup_section *section = must_alloc(sizeof *section);
    put_varint(payload, task->fsm->version);
    put_varint(payload, time_shift(task->now_ms, task->fsm->wall_offset_ms));
    put_u64(payload, fsm_message_id(task->fsm, task->fsm->ref));
    end_item(&section->items, BACKUP_ITEM_START, payload);
    policies_dump(task->fsm->policies, payload);
    end_item(&section->items, BACKUP_ITEM_POLICIES, payload);
    if (task->fsm->version >= VERSION_1_1) {
        policy_changes_put(payload, &task->fsm->policy_changes);
        end_item(&section->items, BACKUP_ITEM_POLICY_CHANGES, payload);
    }
    for (size_t at = 0; at < task->fsm->users.count; at++) {
        user_put(payload, task->fsm->users.items[at]);
        end_item(&section->items, BACKUP_ITEM_USER, payload);
    }
    return section;
}

static struct backup_section *section_of_branch(const struct branch *branch, struct buffer *payload)
{
    struct backup_section *section = must_alloc(sizeof *section);
    branch_put(payload, branch);
    end_item(&section->items, BACKUP_ITEM_BRANCH, payload);
    for (const struct btree_link *link = btree_first(&branch->holders); link != NULL;
         link = btree_seek(&branch->holders, key_of(link->id + 1))) {
        const struct consumer *holder = link->target;
        for (const struct lease *lease = lease_after(holder, 0);
             lease != NULL && holder->queue->session == NULL;
             lease = lease_after(holder, lease->tag)) {
            put_bytes(payload, holder->queue->base.name);
            put_bytes(payload, branch->xid);
            put_varint(payload, lease_copy(holder, lease->tag)->id);
            end_item(&section->items, BACKUP_ITEM_BRANCH_INPUT, payload);
        }
    }
    return section;
}

/* Adds the branch's sections after `last`, and returns the last of them. */
static struct backup_section *add_branch(struct backup *backup, const struct fsm *fsm,
                                         const struct branch *branch, struct backup_section *last,
                                         struct buffer *payload)
{
    last = last->next = section_of_branch(branch, payload);
    const struct queue *previous = NULL;
    for (const struct prepared_copy *at = btree_first(&branch->copies); at != NULL;
         at = prepared_after(branch, at)) {
        const struct queue *queue = queue_by_id(fsm, prepared_queue_id(at));
        if (queue == NULL || queue->session != NULL)
            continue;
        if (queue != previous) {
            put_bytes(payload, queue->base.name);
            put_bytes(payload, branch->xid);
            last = last->next =
                section_of_destination(&(struct destination){0}, BACKUP_ITEM_BRANCH_QUEUE, payload);
            last->is_prepared = true;
            previous = queue;
        }
        struct copy copy = at->copy;
        copy.sort_key = sort_key_of(sort_key_class(copy.sort_key), last->messages.count + 1);
        message_index_put(&last->messages, &copy);
        backup->total++;
    }
    return last;
}

static void take_view(struct backup *backup, const struct task *task)
{
    const struct fsm *fsm = task->fsm;
    struct buffer payload = {0};
    struct backup_section *last = backup->sections = first_section(task, &payload);
    for (size_t at = 0; at < fsm->queues.count; at++) {
        const struct queue *queue = fsm->queues.items[at];
        if (queue->session != NULL)
            continue;
        last = last->next = section_of_queue(queue, &payload);
        backup->total += queue->messages.count;
        last->queue_name = backup->queue_names.size;
        put_bytes(&backup->queue_names, queue->base.name);
    }
    for (size_t at = 0; at < fsm->topics.count; at++) {
        const struct destination *topic = fsm->topics.items[at];
        put_bytes(&payload, topic->name);
        last = last->next = section_of_destination(topic, BACKUP_ITEM_TOPIC, &payload);
    }
    for (size_t at = 0; at < fsm->branches.count; at++)
        last = add_branch(backup, fsm, fsm->branches.items[at], last, &payload);
    buffer_release(&payload);
}

static void drop_section(struct backup *backup)
{
    struct backup_section *section = backup->sections;
    backup->sections = section->next;
    buffer_release(&section->items);
    dedupe_thaw(section->dedupe);
    message_index_clear(&section->messages);
    free(section);
}

static void drop_backup(const struct log_host *log, struct backup *backup)
{
    if (backup->id == 0)
        return;
    while (backup->sections)
        drop_section(backup);
    log->release_records(log->context);
    btree_clear(&backup->written);
    buffer_release(&backup->queue_names);
    *backup = (struct backup){0};
}

static bool is_full(const struct backup_chunk *chunk)
{
    return chunk->bytes.size >= STEP_BYTES ||
           chunk->messages + chunk->damaged_count == BACKUP_CHUNK_MESSAGES;
}

/* These three return whether they have written all that the section has of their kind. */
static bool write_items(struct backup_chunk *chunk, struct backup_section *section)
{
    put_raw(&chunk->bytes, section->items.data, section->heading);
    section->written = greater(section->written, section->heading);
    struct reader in = {section->items.data + section->written,
                        section->items.size - section->written, false};
    struct backup_item item;
    while (!is_full(chunk) && backup_item_next(&in, &item)) {
        backup_item_put(&chunk->bytes, item.kind, item.payload);
        chunk->advanced = true;
    }
    section->written = section->items.size - in.left;
    return in.left == 0;
}

static bool write_dedupe_ids(struct backup_chunk *chunk, struct backup_section *section)
{
    bool more = dedupe_dump(section->dedupe, STEP_BYTES, &chunk->payload);
    if (chunk->payload.size > 0) {
        end_item(&chunk->bytes, BACKUP_ITEM_DEDUPE_IDS, &chunk->payload);
        chunk->advanced = true;
    }
    return !more;
}

static void begin_message(struct backup_chunk *chunk, const struct copy *copy)
{
    size_t start = chunk->payload.size;
    put_u32(&chunk->payload, 0);
    backup_put_copy(&chunk->payload, copy, chunk->wall_offset_ms);
    frame_end(&chunk->payload, start);
    chunk->messages++;
    chunk->advanced = true;
}

/* Only a publication or a dead letter can have several copies, so only those are remembered. */
static void write_message(struct backup_chunk *chunk, const struct backup_section *section,
                          const struct copy *copy, const struct send *send)
{
    static const struct btree_shape shape = {.item_size = sizeof(struct written_body)};
    begin_message(chunk, copy);
    put_bytes(&chunk->payload, send->destination);
    put_raw(&chunk->payload, send->encoded.data, send->encoded.size);
    end_item(&chunk->bytes, BACKUP_ITEM_MESSAGE, &chunk->payload);
    if (chunk->backup->shares_bodies && !section->is_prepared &&
        (send->destination.size > 0 || copy_is_dead(copy))) {
        struct written_body *body = btree_put(&chunk->backup->written, &shape, key_of(copy->ref));
        body->queue_name = section->queue_name;
    }
}

/* Writes a copy whose body an earlier copy has brought, if that is so. */
static bool write_repeat(struct backup_chunk *chunk, const struct copy *copy)
{
    const struct written_body *body = btree_find(&chunk->backup->written, key_of(copy->ref));
    if (body == NULL)
        return false;
    struct reader names = reader_of(buffer_slice(&chunk->backup->queue_names));
    get_raw(&names, body->queue_name);
    begin_message(chunk, copy);
    put_bytes(&chunk->payload, get_bytes(&names));
    put_varint(&chunk->payload, copy->id);
    end_item(&chunk->bytes, BACKUP_ITEM_REPEAT, &chunk->payload);
    return true;
}

static void leave_out(struct backup_chunk *chunk, const struct backup_section *section,
                      const struct copy *copy)
{
    struct reader heading = reader_of(buffer_slice(&section->items));
    struct backup_item queue;
    char id[ID_TEXT_SIZE];
    backup_item_next(&heading, &queue);
    struct reader in = reader_of(queue.payload);
    field_put_string(&chunk->payload, "id", (struct slice){(uint8_t *)id, id_format(copy->id, id)});
    field_put_string(&chunk->payload, "queue", get_bytes(&in));
    put_bytes(&chunk->damaged, buffer_slice(&chunk->payload));
    chunk->payload.size = 0;
    chunk->damaged_count++;
    chunk->advanced = true;
}

/* Messages go in order of arrival, so that a restored group keeps its order. */
static bool write_messages(struct backup_chunk *chunk, struct backup_section *section)
{
    struct walk walk = {
        .messages = &section->messages, .order = WALK_BY_ARRIVAL, .last_arrival = NEVER};
    walk_start(&walk, section->position);
    for (; walk_copy(&walk) != NULL; walk_advance(&walk)) {
        struct copy copy = *walk_copy(&walk);
        struct send send;
        bool waits = is_full(chunk) || !attempts_complete(chunk->log, &copy, &chunk->history);
        if (!waits && write_repeat(chunk, &copy))
            continue;
        enum walk_fetched fetched = waits ? FETCH_PENDING : walk_fetch(chunk->log, &copy, &send);
        if (fetched == FETCH_PENDING) {
            walk_read_ahead(chunk->log, &walk);
            section->position = walk_position(&walk);
            return false;
        }
        if (fetched == FETCHED)
            write_message(chunk, section, &copy, &send);
        else
            leave_out(chunk, section, &copy);
    }
    return true;
}

static void fill_chunk(struct backup_chunk *chunk, struct backup *backup)
{
    for (struct backup_section *section; (section = backup->sections) && !is_full(chunk);) {
        if (!write_items(chunk, section) || !write_dedupe_ids(chunk, section) ||
            !write_messages(chunk, section))
            return;
        drop_section(backup);
        chunk->advanced = true;
    }
}

static void take_step(struct task *task, struct backup *backup)
{
    struct backup_chunk chunk = {
        .backup = backup, .log = task->log, .wall_offset_ms = task->fsm->wall_offset_ms};
    fill_chunk(&chunk, backup);
    backup->used_ms = task->now_ms;
    backup->messages += chunk.messages;
    backup->total -= chunk.damaged_count;
    backup->step += chunk.advanced;
    task->waiting = !chunk.advanced;
    field_put_bytes(&task->row, "data", FIELD_BYTES, buffer_slice(&chunk.bytes));
    task_put_count(task, "messages", backup->messages);
    task_put_count(task, "total", backup->total);
    if (chunk.damaged_count > 0)
        field_put_bytes(&task->row, "damaged", FIELD_ROWS, buffer_slice(&chunk.damaged));
    task_end_row(task);
    buffer_release(&chunk.damaged);
    buffer_release(&chunk.bytes);
    buffer_release(&chunk.payload);
    buffer_release(&chunk.history.attempts);
    if (backup->sections)
        task_continue(task,
                      &(struct cursor){
                          .numbers = {[CURSOR_BACKUP] = backup->id, [CURSOR_STEP] = backup->step}});
    else
        drop_backup(task->log, backup);
}

/* With an id of 0, finds a free slot. */
static struct backup *find_backup(struct backups *backups, uint64_t connection, uint64_t id)
{
    for (struct backup *backup = backups->slots; backup < backups->slots + BACKUPS_MAX; backup++)
        if (backup->id == id && (id == 0 || backup->connection == connection))
            return backup;
    return NULL;
}

static bool begin_backup(struct backups *backups, struct task *task)
{
    struct backup *backup = find_backup(backups, 0, 0);
    if (backup == NULL)
        return task_refuse(task, REFUSAL_LIMIT,
                           "%d backups are running already; try again when one has ended",
                           BACKUPS_MAX);
    *backup = (struct backup){.id = ++backups->last_id,
                              .connection = task->caller->connection,
                              .spare_bytes = task->log->spare_bytes(task->log->context),
                              .shares_bodies = task->fsm->version >= VERSION_1_1};
    backups->log.hold_records(backups->log.context);
    take_view(backup, task);
    take_step(task, backup);
    return true;
}

bool backups_step(struct backups *backups, struct task *task)
{
    uint64_t connection = task->caller->connection;
    if (!task->resumed || task_flag(task, "cancel")) {
        backups_forget(backups, connection);
        return task_flag(task, "cancel") || begin_backup(backups, task);
    }
    struct backup *backup = find_backup(backups, connection, task->cursor.numbers[CURSOR_BACKUP]);
    if (backup == NULL || backup->id == 0 || backup->step != task->cursor.numbers[CURSOR_STEP])
        return task_refuse(task, REFUSAL_NOT_FOUND,
                           "the backup was interrupted, by a new leader, a broken connection or a "
                           "long pause; start it again");
    take_step(task, backup);
    return true;
}

void backups_forget(struct backups *backups, uint64_t connection)
{
    for (struct backup *backup = backups->slots; backup < backups->slots + BACKUPS_MAX; backup++)
        if (backup->connection == connection)
            drop_backup(&backups->log, backup);
}

uint64_t backups_expire(struct backups *backups, uint64_t now_ms)
{
    uint64_t due_ms = NEVER;
    for (struct backup *backup = backups->slots; backup < backups->slots + BACKUPS_MAX; backup++) {
        if (backup->id == 0)
            continue;
        /* A backup keeps every record of its view on disk, so a paused one gives way to senders. */
        bool crowds = backups->log.spare_bytes(backups->log.context) < backup->spare_bytes / 2;
        uint64_t end_ms = backup->used_ms + (crowds ? BACKUP_PAUSED_MS : BACKUP_IDLE_MS);
        if (end_ms <= now_ms)
            drop_backup(&backups->log, backup);
        else
            due_ms = lesser(due_ms, end_ms);
    }
    return due_ms;
}

struct backups *backups_new(const struct log_host *log)
{
    struct backups *backups = must_alloc(sizeof *backups);
    backups->log = *log;
    return backups;
}

void backups_free(struct backups *backups)
{
    for (size_t i = 0; i < BACKUPS_MAX; i++)
        drop_backup(&backups->log, &backups->slots[i]);
    free(backups);
}
