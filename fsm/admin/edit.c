/* The verb edit. The leader reads the stored message, and logs the mended one with the queue's id
 * and the copy's sort key. Apply swaps them if the copy is still there and not held. */
#include "fsm/admin/handlers.h"
#include "fsm/admin/scan.h"

#include "fsm/queue/lease.h"
#include "fsm/queue/move_edit.h"
#include "wire/annotation.h"
#include "wire/base/invariant.h"
#include "wire/base/text.h"

enum { QUOTED_MAX = 64, UNSET_MAX = 256, OTHER_COPIES_MAX = 1000 };

static bool refuse_missing(struct task *task)
{
    return task_refuse(task, REFUSAL_NOT_FOUND,
                       "'%.*s' has no %smessage %.*s; qctl why finds one that has moved, and qctl "
                       "peek shows the new id of one that was edited",
                       SLICE_ARGS(task_text(task, "queue")),
                       task_has(task, "selector") ? "matching " : "",
                       SLICE_ARGS(task_text(task, "id")));
}

static bool check_not_held(struct task *task, const struct copy *copy)
{
    if (copy->state != COPY_HELD)
        return true;
    uint64_t until_ms;
    struct slice holder = lease_holder(task->fsm, copy, &until_ms);
    return task_refuse(task, REFUSAL_CONFLICT,
                       "message %.*s is held by %.*s; pause the queue with qctl queue pause, and "
                       "wait until it is returned or kick that client",
                       SLICE_ARGS(task_text(task, "id")), SLICE_ARGS(text_cut(holder, QUOTED_MAX)));
}

/* The argument `changes` is a message with only the parts that are to be replaced. */
static bool read_changes(struct task *task, struct message *changes)
{
    struct field field;
    *changes = (struct message){.priority = MESSAGE_DEFAULT_PRIORITY};
    if (field_find(task->arguments, slice_of("changes"), &field) &&
        !message_decode(field.bytes, changes))
        return task_refuse(task, REFUSAL_INVALID, "the changes are no message; use qc_edit");
    if (changes->priority != MESSAGE_DEFAULT_PRIORITY || changes->has_ttl || changes->delay_ms ||
        changes->non_persistent || changes->headers[HEADER_GROUP].size > 0 ||
        message_dedupe_id(changes).size > 0)
        return task_refuse(task, REFUSAL_INVALID,
                           "an edit cannot change the priority, group, dedupe id, delay, time to "
                           "live or persistence; send a new message for that");
    bool any = changes->body.size > 0 || changes->properties.size > 0 || task_has(task, "unset");
    for (unsigned header = 0; header < HEADER_COUNT; header++)
        any = any || changes->headers[header].size > 0;
    if (!any)
        return task_refuse(task, REFUSAL_INVALID,
                           "the edit changes nothing; give a body, a property or a header");
    return task_valid(task, message_check(changes, &task->problem));
}

/* Adds the names of the properties to remove, each of which the message must have. */
static bool add_unset_names(struct task *task, const struct message *old, struct btree *names)
{
    struct field unset, found;
    size_t count = 0;
    for (struct reader in = reader_of(task->arguments); field_next(&in, &unset);) {
        if (!slice_is(unset.name, "unset"))
            continue;
        if (++count > UNSET_MAX)
            return task_refuse(task, REFUSAL_LIMIT,
                               "an edit removes %d properties at most; edit again for the rest",
                               UNSET_MAX);
        if (slice_is(unset.bytes, ANNOTATION_PROPERTY) ||
            !field_find(old->properties, unset.bytes, &found))
            return task_refuse(task, REFUSAL_INVALID,
                               "the message has no property '%.*s'; qctl peek --json shows those "
                               "that it has",
                               SLICE_ARGS(text_cut(unset.bytes, QUOTED_MAX)));
        btree_put(names, &btree_of_numbers, key_of(name_hash(unset.bytes)));
    }
    return true;
}

static void put_section(struct buffer *out, struct slice old, const struct btree *dropped_names,
                        struct slice added)
{
    struct field field;
    for (struct reader in = reader_of(old); field_next(&in, &field);)
        if (btree_find(dropped_names, key_of(name_hash(field.name))) == NULL)
            field_put(out, &field);
    put_raw(out, added.data, added.size);
}

static bool mend_properties(struct task *task, const struct message *old,
                            const struct message *changes, struct buffer *out)
{
    struct btree dropped_names = {0};
    struct field field;
    for (struct reader in = reader_of(changes->properties); field_next(&in, &field);)
        btree_put(&dropped_names, &btree_of_numbers, key_of(name_hash(field.name)));
    bool good = add_unset_names(task, old, &dropped_names);
    struct property_sections sections = properties_split(old->properties);
    struct property_sections added = properties_split(changes->properties);
    struct buffer untyped = {0}, typed = {0};
    put_section(&untyped, sections.untyped, &dropped_names, added.untyped);
    put_section(&typed, sections.typed, &dropped_names, added.typed);
    sections.untyped = buffer_slice(&untyped);
    sections.typed = buffer_slice(&typed);
    properties_join(out, &sections);
    buffer_release(&untyped);
    buffer_release(&typed);
    btree_clear(&dropped_names);
    return good;
}

/* Leaves the mended message in the task, for the leader to log. */
static bool mend(struct task *task, const struct send *old, const struct message *changes)
{
    struct buffer properties = {0};
    struct message mended = old->message;
    bool good = mend_properties(task, &old->message, changes, &properties);
    mended.properties = buffer_slice(&properties);
    if (changes->body.size > 0)
        mended.body = changes->body;
    for (unsigned header = 0; header < HEADER_COUNT; header++)
        if (changes->headers[header].size > 0)
            mended.headers[header] = changes->headers[header];
    good = good && task_valid(task, message_check(&mended, &task->problem));
    if (good) {
        put_bytes(&task->made, old->destination);
        message_put(&task->made, &mended);
        struct reader in = reader_of(buffer_slice(&task->made));
        struct stored stored = {.topic = get_bytes(&in)};
        stored.encoded = get_rest(&in);
        if (!task_flag(task, "dry_run"))
            put_raw(&task->messages, &stored, sizeof stored);
        put_varint(&task->plan, copy_of(&mended, task->fsm->version, 0, 0, 0).size);
    }
    buffer_release(&properties);
    return good && task_passed(task, task->log->check_room(task->log->context, task->made.size,
                                                           &task->problem));
}

static bool plan_copy(struct task *task, const struct scan *scan, const struct message *changes)
{
    if (scan->damaged)
        return task_refuse(task, REFUSAL_CONFLICT,
                           "message %.*s is damaged, and no reachable node has a good copy; purge "
                           "it and send it again",
                           SLICE_ARGS(task_text(task, "id")));
    put_varint(&task->plan, scan->queue->base.id);
    put_u64(&task->plan, scan->copy.sort_key);
    return check_not_held(task, &scan->copy) && mend(task, &scan->send, changes);
}

/* An edit is a single step, so it waits for what it has to read and then looks again. */
bool plan_edit(struct task *task)
{
    struct message changes;
    struct scan scan = {.wants_messages = true, .finds_damaged = true};
    if (!read_changes(task, &changes) || !scan_open(&scan, task))
        return false;
    bool found = scan_next(&scan), good = !found || plan_copy(task, &scan, &changes);
    scan_close(&scan, true);
    if (found)
        return good;
    task->waiting = scan.reading;
    return task->waiting || refuse_missing(task);
}

/* The copies of a publication can meet in one queue, and they share an id. */
static uint64_t count_other_copies(const struct queue *queue, const struct copy *edited)
{
    uint64_t count = 0;
    struct copy copy;
    for (uint64_t at = 0; count < OTHER_COPIES_MAX &&
                          message_index_next_with_id(&queue->messages, edited->id, at, &copy);
         at = copy.sort_key + 1)
        count += copy.sort_key != edited->sort_key;
    return count;
}

static void put_id(struct task *task, const char *name, uint64_t id)
{
    char text[ID_TEXT_SIZE];
    id_format(id, text);
    field_put_string(&task->row, name, slice_of(text));
}

bool change_edit(struct task *task, const struct change *change)
{
    struct fsm *fsm = change->fsm;
    struct reader in = reader_of(change->plan);
    struct queue *queue = queue_by_id(fsm, get_varint(&in));
    uint64_t sort_key = get_u64(&in), size = get_varint(&in), id;
    struct copy old;
    id_parse(task_text(task, "id"), &id);
    if (queue == NULL || !message_index_find(&queue->messages, sort_key, &old) || old.id != id)
        return refuse_missing(task);
    if (!check_not_held(task, &old))
        return false;
    if (size > old.size && queue->messages.bytes + size - old.size >
                               destination_policy(fsm, &queue->base)->values[POLICY_MAX_BYTES])
        return task_refuse(task, REFUSAL_QUEUE_FULL,
                           "queue '%.*s' has no room for the larger message; raise its max-bytes",
                           SLICE_ARGS(queue->base.name));
    uint64_t others = count_other_copies(queue, &old);
    if (!task_flag(task, "dry_run")) {
        struct send send;
        INVARIANT(change->admin->count == 1 && record_message(change->admin->records[0], &send));
        uint64_t ref = change->admin->first_ref;
        struct copy mended = copy_of(&send.message, fsm->version, ref, fsm_message_id(fsm, ref), 0);
        queue_replace(fsm, queue, sort_key, &mended, change->session);
        put_id(task, "id", mended.id);
    }
    put_id(task, "replaces", id);
    task_put_count(task, "other_copies", others);
    task_end_row(task);
    return true;
}
