/* The verb restore. Each step logs one chunk of a backup: its messages become records of their own,
 * and its other items are the plan. Nothing is served until the last step, and any failure leaves
 * the cluster as empty as it was. */
#include "fsm/admin/backup_format.h"
#include "fsm/admin/handlers.h"

#include "fsm/command.h"
#include "fsm/effects.h"
#include "fsm/ids.h"
#include "fsm/queue/branch.h"
#include "fsm/queue/destination.h"
#include "fsm/queue/ending.h"
#include "fsm/queue/queue.h"
#include "fsm/queue/readiness.h"
#include "fsm/queue/topic.h"
#include "fsm/timer.h"
#include "wire/base/alloc.h"
#include "wire/name.h"

#include <inttypes.h>

enum { CHUNK_BYTES_MAX = 24 << 20 };

static bool refuse_malformed(struct task *task)
{
    return task_refuse(task, REFUSAL_INVALID,
                       "the backup's content is malformed; restore another one");
}

static bool plan_message(struct task *task, struct slice payload)
{
    struct reader in = reader_of(payload);
    struct slice state = get_raw(&in, get_u32(&in));
    struct send send;
    if (!send_decode(get_rest(&in), &send) || !message_check(&send.message, NULL) ||
        (send.destination.size > 0 && !name_check(send.destination, "topic", NULL)) ||
        task->messages.size == BACKUP_CHUNK_MESSAGES * sizeof(struct stored))
        return false;
    backup_item_put(&task->plan, BACKUP_ITEM_MESSAGE, state);
    put_raw(&task->messages, &(struct stored){send.destination, send.encoded},
            sizeof(struct stored));
    return true;
}

bool plan_restore(struct task *task)
{
    struct field data;
    bool has_data = field_find(task->arguments, slice_of("data"), &data);
    if (has_data + task_flag(task, "finish") + task_flag(task, "cancel") != 1)
        return task_refuse(
            task, REFUSAL_INVALID,
            "restore takes one of data, finish and cancel; qctl restore FILE sends them");
    if (!has_data)
        return true;
    if (!task_passed(task,
                     task->log->check_room(task->log->context, data.bytes.size, &task->problem)))
        return false;
    if (data.bytes.size > CHUNK_BYTES_MAX)
        return refuse_malformed(task);
    struct reader in = reader_of(data.bytes);
    for (struct backup_item item; backup_item_next(&in, &item);) {
        if (item.kind != BACKUP_ITEM_MESSAGE)
            backup_item_put(&task->plan, item.kind, item.payload);
        else if (!plan_message(task, item.payload))
            return refuse_malformed(task);
    }
    return !in.failed || refuse_malformed(task);
}

static bool check_empty(struct task *task, const struct fsm *fsm)
{
    const struct sorted_array *array = fsm->queues.count > 0 ? &fsm->queues : &fsm->topics;
    struct policy_setting setting = {0};
    size_t sort_key = 0;
    if (array->count == 0 && fsm->branches.count > 0)
        return task_refuse(task, REFUSAL_CONFLICT,
                           "the cluster is not empty: qctl xa list shows prepared transactions; "
                           "restore into a new cluster");
    if (array->count == 0 && !policies_next(fsm->policies, &sort_key, &setting))
        return true;
    const char *what = fsm->queues.count > 0   ? "the queue"
                       : fsm->topics.count > 0 ? "dedupe ids of the topic"
                                               : "a policy on";
    struct slice name =
        array->count > 0 ? ((const struct destination *)array->items[0])->name : setting.pattern;
    return task_refuse(task, REFUSAL_CONFLICT,
                       "the cluster is not empty: it has %s '%.*s'; restore into a new cluster, "
                       "before any client uses it",
                       what, SLICE_ARGS(name));
}

/* A new restore displaces one that is under way, whose client has most likely died. */
static bool begin_restore(struct task *task, const struct change *change, struct slice payload)
{
    struct fsm *fsm = change->fsm;
    struct reader in = reader_of(payload);
    uint64_t version = get_varint(&in);
    uint64_t taken_ms = get_varint(&in);
    uint64_t last_id = get_u64(&in);
    if (version > fsm->version)
        return task_refuse(task, REFUSAL_INVALID,
                           "the backup has version %" PRIu64
                           " and this cluster reads %d; upgrade the nodes",
                           version, fsm->version);
    if (!reader_done(&in) || last_id > UINT64_MAX - (UINT64_MAX >> 3))
        return refuse_malformed(task);
    if (fsm->restoring)
        restore_abandon(fsm);
    if (!check_empty(task, fsm))
        return false;
    fsm_jump_ids(fsm, last_id, fsm_wall_ms(fsm));
    policy_changes_forget(&fsm->policy_changes, taken_ms);
    fsm->restoring = change->session->id;
    fsm_event(fsm, change->session, false, "restore of a backup taken at %" PRIu64 " ms begins",
              taken_ms);
    return true;
}

/* How far the loading of a chunk has got. */
struct loader {
    struct fsm *fsm;
    const struct admin *admin;
    size_t messages;
    struct destination *destination;
    struct queue *queue;   /* NULL if the destination is a topic. */
    struct branch *branch; /* Not NULL if the messages are what it sends to the queue. */
};

static bool load_queue(struct loader *loader, struct reader *in)
{
    struct fsm *fsm = loader->fsm;
    struct slice name = get_bytes(in);
    struct queue *queue = queue_find(fsm, name);
    if (queue == NULL) {
        if (!name_check(name, "queue name", NULL))
            return false;
        queue = queue_create(fsm, name, NULL);
        /* A virtual topic's subscription follows if the queue still had it. */
        LIST_EACH(link, &queue->derived.subscriptions)
        subscription_remove(fsm, CONTAINER_OF(link, struct subscription, queue_link));
    }
    queue_set_paused(fsm, queue, get_u8(in));
    for (size_t counter = 0; counter < COUNTER_COUNT; counter++)
        queue->counters[counter] = get_varint(in);
    loader->branch = NULL;
    loader->queue = queue;
    loader->destination = &queue->base;
    return true;
}

static bool load_topic(struct loader *loader, struct reader *in)
{
    struct slice name = get_bytes(in);
    if (!name_check(name, "topic", NULL))
        return false;
    loader->queue = NULL;
    loader->destination = topic_use(loader->fsm, name);
    return true;
}

static bool load_subscription(struct loader *loader, struct reader *in)
{
    struct slice topic = get_bytes(in);
    bool text_numbers = get_u8(in);
    struct slice text = get_bytes(in);
    if (loader->queue == NULL || !pattern_check(topic, "pattern", NULL))
        return false;
    struct selector *selector =
        text.size > 0 ? selector_parse(text, text_numbers, loader->fsm->version, NULL) : NULL;
    subscription_set(loader->fsm, topic, loader->queue, selector)->no_local =
        in->left > 0 && get_u8(in);
    return text.size == 0 || selector != NULL;
}

static bool load_dedupe_ids(struct loader *loader, struct reader *in)
{
    if (loader->destination == NULL)
        return false;
    bool loaded = dedupe_load(destination_dedupe(loader->fsm, loader->destination), get_rest(in));
    if (loader->queue)
        queue_changed(loader->fsm, loader->queue);
    else
        topic_changed(loader->fsm, loader->destination);
    return loaded;
}

static bool load_copy(struct loader *loader, struct slice state, struct copy copy)
{
    if (loader->queue == NULL || !backup_get_copy(state, &copy))
        return false;
    /* A backup's deadlines are in wall time. */
    copy.expires_ms = time_shift(copy.expires_ms, -loader->fsm->wall_offset_ms);
    copy.until_ms = time_shift(copy.until_ms, -loader->fsm->wall_offset_ms);
    if (loader->branch == NULL) {
        queue_enqueue(loader->fsm, loader->queue, copy);
        return true;
    }
    bool sound = copy_is_fresh(&copy) && loader->branch->copies.count < LIMIT_COPIES;
    if (sound)
        branch_add_copy(loader->fsm, loader->branch, loader->queue->base.id, &copy);
    copy_history_release(copy.history);
    return sound;
}

static bool load_message(struct loader *loader, struct reader *in)
{
    size_t at = loader->messages++;
    struct send send;
    return at < loader->admin->count && record_message(loader->admin->records[at], &send) &&
           load_copy(
               loader, get_rest(in),
               copy_of(&send.message, loader->fsm->version, loader->admin->first_ref + at, 0, 0));
}

static bool load_repeat(struct loader *loader, struct reader *in)
{
    struct slice state = get_raw(in, get_u32(in));
    const struct queue *source = queue_find(loader->fsm, get_bytes(in));
    struct copy first;
    if (loader->fsm->version < VERSION_1_1 || source == NULL ||
        !message_index_next_with_id(&source->messages, get_varint(in), 0, &first))
        return false;
    /* Copies share their message, but each has its own attempts. */
    first.attempts_ref = first.attempts_size = 0;
    return load_copy(loader, state, copy_afresh(&first));
}

static bool load_branch(struct loader *loader, struct reader *in)
{
    return loader->fsm->version >= VERSION_1_1 && branch_load(loader->fsm, in);
}

static bool load_branch_queue(struct loader *loader, struct reader *in)
{
    loader->destination = NULL;
    loader->queue = queue_find(loader->fsm, get_bytes(in));
    loader->branch = sorted_array_find(&loader->fsm->branches, get_bytes(in));
    return loader->queue != NULL && loader->branch != NULL;
}

static bool load_branch_input(struct loader *loader, struct reader *in)
{
    if (!load_branch_queue(loader, in))
        return false;
    branch_hold_restored(loader->fsm, loader->branch, loader->queue, get_varint(in));
    return true;
}

static bool load_policies(struct loader *loader, struct reader *in)
{
    return policies_load(loader->fsm->policies, get_rest(in));
}

static bool load_policy_changes(struct loader *loader, struct reader *in)
{
    return loader->fsm->version >= VERSION_1_1 &&
           policy_changes_load(&loader->fsm->policy_changes, get_rest(in));
}

static bool load_user(struct loader *loader, struct reader *in)
{
    return user_load(loader->fsm, in, true);
}

static bool load_item(struct loader *loader, const struct backup_item *item)
{
    static bool (*const loads[])(struct loader *, struct reader *) = {
        [BACKUP_ITEM_POLICIES] = load_policies,
        [BACKUP_ITEM_QUEUE] = load_queue,
        [BACKUP_ITEM_TOPIC] = load_topic,
        [BACKUP_ITEM_SUBSCRIPTION] = load_subscription,
        [BACKUP_ITEM_DEDUPE_IDS] = load_dedupe_ids,
        [BACKUP_ITEM_MESSAGE] = load_message,
        [BACKUP_ITEM_USER] = load_user,
        [BACKUP_ITEM_BRANCH] = load_branch,
        [BACKUP_ITEM_BRANCH_INPUT] = load_branch_input,
        [BACKUP_ITEM_BRANCH_QUEUE] = load_branch_queue,
        [BACKUP_ITEM_REPEAT] = load_repeat,
        [BACKUP_ITEM_POLICY_CHANGES] = load_policy_changes,
    };
    struct reader in = reader_of(item->payload);
    return item->kind < COUNT_OF(loads) && loads[item->kind] && loads[item->kind](loader, &in) &&
           reader_done(&in);
}

static bool check_own(struct task *task, const struct change *change)
{
    return change->fsm->restoring == change->session->id ||
           task_refuse(task, REFUSAL_CONFLICT,
                       "this restore is not under way: it was interrupted, or another has taken "
                       "its place; start it again");
}

static bool load_chunk(struct task *task, const struct change *change)
{
    struct reader in = reader_of(change->plan), ahead = in;
    struct backup_item item;
    if (backup_item_next(&ahead, &item) && item.kind == BACKUP_ITEM_START) {
        if (!begin_restore(task, change, item.payload))
            return false;
        in = ahead;
    }
    if (!check_own(task, change))
        return false;
    struct loader loader = {.fsm = change->fsm, .admin = change->admin};
    while (backup_item_next(&in, &item)) {
        if (!load_item(&loader, &item)) {
            restore_abandon(change->fsm);
            return refuse_malformed(task);
        }
    }
    return true;
}

bool change_restore(struct task *task, const struct change *change)
{
    struct fsm *fsm = change->fsm;
    bool cancel = task_flag(task, "cancel"), finish = task_flag(task, "finish");
    if (!(cancel || finish ? check_own(task, change) : load_chunk(task, change)))
        return false;
    if (cancel)
        restore_abandon(fsm);
    if (finish) {
        users_end_restore(fsm, true);
        fsm->restoring = 0;
        fsm_policies_changed(fsm);
    }
    task_put_count(task, "messages", fsm->derived.stored_count);
    task_end_row(task);
    return true;
}
