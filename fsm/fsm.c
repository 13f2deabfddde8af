/* The life of the state machine, and what concerns all of it. */
#include "fsm/auth/user.h"
#include "fsm/queue/consumer.h"
#include "fsm/queue/queue.h"
#include "fsm/queue/topic.h"
#include "fsm/session.h"
#include "fsm/timer.h"
#include "wire/base/alloc.h"
#include "wire/base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define YEAR_2026_MS 1767225600000ULL
/* More entries than a log can lack, and more in a second than any cluster commits. */
#define LOST_ENTRIES_MAX (1ULL << 32)
#define ENTRIES_PER_SECOND_MAX (1ULL << 17)

enum { RECORD_OVERHEAD = 32 };

struct fsm *fsm_new(const struct fsm_host *host, void *context, uint64_t hash_seed)
{
    struct fsm *fsm = must_alloc(sizeof *fsm);
    fsm->host = *host;
    fsm->context = context;
    fsm->hash_seed = hash_seed;
    fsm->version = VERSION_1_0;
    fsm->policies = policies_new(fsm->version);
    fsm->ended_temporary_queues = dedupe_new(hash_seed);
    list_init(&fsm->changed_queues);
    list_init(&fsm->changed_topics);
    list_init(&fsm->unscanned);
    return fsm;
}

void fsm_free(struct fsm *fsm)
{
    if (fsm == NULL)
        return;
    fsm->restoring = 0;
    for (const struct btree_link *link = btree_first(&fsm->sessions); link != NULL;
         link = btree_seek(&fsm->sessions, key_of(link->id + 1)))
        ((struct session *)link->target)->owner = NULL;
    while (fsm->queues.count > 0)
        queue_delete(fsm, fsm->queues.items[fsm->queues.count - 1]);
    while (fsm->topics.count > 0)
        topic_delete(fsm, fsm->topics.items[fsm->topics.count - 1]);
    while (fsm->sessions.count > 0)
        session_end(fsm, btree_target(btree_first(&fsm->sessions)), ENDED_BY_CLUSTER);
    while (fsm->users.count > 0)
        user_delete(fsm, fsm->users.items[fsm->users.count - 1]);
    btree_sweep(&fsm->trash, SIZE_MAX);
    policies_free(fsm->policies);
    dedupe_free(fsm->ended_temporary_queues);
    buffer_release(&fsm->policy_changes.bytes);
    struct sorted_array *arrays[] = {&fsm->users, &fsm->queues, &fsm->topics,
                                     &fsm->subscriptions[0], &fsm->subscriptions[1]};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]->items);
    struct buffer *buffers[] = {&fsm->frame, &fsm->answer, &fsm->routes, &fsm->operations,
                                &fsm->scratch};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_release(buffers[i]);
    free(fsm);
}

enum cluster_version fsm_version(const struct fsm *fsm)
{
    return fsm->version;
}

uint64_t fsm_unrouted_publications(const struct fsm *fsm)
{
    return fsm->unrouted_publications;
}

uint64_t fsm_live_bytes(const struct fsm *fsm)
{
    return fsm->stored_bytes + fsm->stored_count * RECORD_OVERHEAD;
}

void fsm_jump_ids(struct fsm *fsm, uint64_t last_id, uint64_t wall_ms)
{
    uint64_t seconds = (greater(wall_ms, YEAR_2026_MS) - YEAR_2026_MS) / 1000;
    uint64_t last_entry = record_index(greater(last_id, fsm_message_id(fsm, fsm->ref)));
    uint64_t entry = greater(last_entry + LOST_ENTRIES_MAX, seconds * ENTRIES_PER_SECOND_MAX);
    fsm->id_offset = record_ref(entry - record_index(fsm->ref), 0);
}

enum refusal fsm_check_not_restoring(const struct fsm *fsm, struct problem *problem)
{
    if (fsm->restoring == 0)
        return REFUSAL_NONE;
    problem_set(problem, "a backup is being restored; try again when that has ended");
    return REFUSAL_CONFLICT;
}

enum refusal fsm_refuse_newer(const char *feature, struct problem *problem)
{
    problem_set(problem, "%s needs every node to run %s; qctl status shows which do not", feature,
                version_name(VERSION_NEWEST));
    return REFUSAL_CONFLICT;
}

/* Whoever may be affected is made due, so that ticks resolve the policies a slice at a time. */
void fsm_policies_changed(struct fsm *fsm)
{
    for (size_t i = 0; i < fsm->queues.count; i++) {
        struct queue *queue = fsm->queues.items[i];
        if (!dedupe_is_empty(queue->base.dedupe) ||
            (queue->session && queue->session->connection == 0))
            timer_set(fsm, TIMER_QUEUE, queue->base.id, queue, &queue->base.due_ms, fsm->now_ms);
    }
    for (size_t i = 0; i < fsm->topics.count; i++) {
        struct destination *topic = fsm->topics.items[i];
        timer_set(fsm, TIMER_TOPIC, topic->id, topic, &topic->due_ms, fsm->now_ms);
    }
    for (const struct btree_link *link = btree_first(&fsm->consumers); link != NULL;
         link = btree_seek(&fsm->consumers, key_of(link->id + 1))) {
        struct consumer *consumer = link->target;
        if (consumer->due_ms != NEVER || consumer->held.count > 0) {
            consumer->check_ms = fsm->now_ms;
            timer_set(fsm, TIMER_CONSUMER, consumer->id, consumer, &consumer->due_ms, fsm->now_ms);
        }
    }
}

void fsm_event(struct fsm *fsm, const struct session *session, bool warning, const char *format,
               ...)
{
    if (session->owner == NULL)
        return;
    struct problem line;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.text, sizeof line.text, format, arguments);
    va_end(arguments);
    text_make_printable(line.text);
    fsm->host.event(fsm->context, session->owner, warning, line.text);
}
