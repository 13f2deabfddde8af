/* The verbs that join topics to queues. */
#include "fsm/admin/handlers.h"

#include "fsm/queue/queue.h"
#include "fsm/queue/topic.h"
#include "wire/base/alloc.h"

enum { SUBSCRIPTIONS_PER_STEP = 4096 };

/* The cursor's text is the next subscription's topic followed by its queue. */
enum { CURSOR_ARRAY, CURSOR_TOPIC_SIZE };

static size_t resume_at(const struct sorted_array *array, const struct cursor *cursor)
{
    struct reader in = reader_of(cursor->text);
    struct slice topic = get_raw(&in, cursor->numbers[CURSOR_TOPIC_SIZE]);
    struct slice queue = get_rest(&in);
    size_t at = sorted_array_seek(array, topic);
    for (; at < array->count; at++) {
        const struct subscription *subscription = array->items[at];
        if (!slice_equal(subscription->topic, topic) ||
            slice_compare(subscription->queue->base.name, queue) >= 0)
            break;
    }
    return at;
}

static void continue_at(struct task *task, uint64_t array, const struct subscription *subscription)
{
    struct slice topic = subscription->topic, queue = subscription->queue->base.name;
    uint8_t names[2 * LIMIT_NAME];
    memcpy(names, topic.data, topic.size);
    memcpy(names + topic.size, queue.data, queue.size);
    task_continue(task, &(struct cursor){{[CURSOR_ARRAY] = array, [CURSOR_TOPIC_SIZE] = topic.size},
                                         {names, topic.size + queue.size}});
}

static void put_subscription(struct task *task, const struct subscription *subscription)
{
    field_put_string(&task->row, "topic", subscription->topic);
    field_put_string(&task->row, "queue", subscription->queue->base.name);
    if (subscription->selector)
        field_put_string(&task->row, "selector", selector_text(subscription->selector));
    if (subscription->no_local)
        field_put_boolean(&task->row, "no_local", true);
    task_end_row(task);
}

bool read_subscriptions(struct task *task)
{
    uint64_t first = task->cursor.numbers[CURSOR_ARRAY];
    size_t looked_at = 0;
    for (uint64_t which = first; which < COUNT_OF(task->fsm->subscriptions); which++) {
        const struct sorted_array *array = &task->fsm->subscriptions[which];
        for (size_t at = which == first ? resume_at(array, &task->cursor) : 0; at < array->count;
             at++) {
            const struct subscription *subscription = array->items[at];
            if (task_is_full(task) || looked_at++ == SUBSCRIPTIONS_PER_STEP) {
                continue_at(task, which, subscription);
                return true;
            }
            struct slice queue = subscription->queue->base.name;
            if (task_can_access(task, RIGHT_RECEIVE, queue) ||
                task_can_access(task, RIGHT_MONITOR, queue))
                put_subscription(task, subscription);
        }
    }
    return true;
}

bool change_subscribe(struct task *task, const struct change *change)
{
    struct slice topic = task_text(task, "topic"), name = task_text(task, "queue");
    if (!task_may(task, RIGHT_RECEIVE, topic))
        return false;
    struct selector *selector;
    struct queue *queue;
    if (task_selector(task, &selector) &&
        task_passed(task, subscription_check(change->fsm, topic, name, &task->problem)) &&
        task_passed(task, queue_use(change->fsm, name, &queue, &task->problem))) {
        struct subscription *subscription = subscription_set(change->fsm, topic, queue, selector);
        subscription->no_local = task_flag(task, "no_local");
        subscription->skipped_session = subscription->no_local ? change->session->id : 0;
        return true;
    }
    selector_free(selector);
    return false;
}

bool change_unsubscribe(struct task *task, const struct change *change)
{
    struct slice topic = task_text(task, "topic"), name = task_text(task, "queue");
    struct subscription *subscription = subscription_find(change->fsm, topic, name);
    if (subscription == NULL)
        return task_refuse(task, REFUSAL_NOT_FOUND,
                           "'%.*s' is not subscribed to '%.*s'; qctl subscriptions shows what is",
                           SLICE_ARGS(name), SLICE_ARGS(topic));
    subscription_remove(change->fsm, subscription);
    return true;
}
