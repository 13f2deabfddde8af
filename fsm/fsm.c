/* Makes and frees the state machine. */
#include "fsm/auth/user.h"
#include "fsm/queue/branch.h"
#include "fsm/queue/destination.h"
#include "fsm/queue/ending.h"
#include "fsm/session.h"
#include "wire/base/alloc.h"
#include "wire/base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { RECORD_OVERHEAD = 32 };

/* Bytes of memory for each, with their indexes. A queue may yet need one for its dead letters. */
enum {
    COPY_MEMORY = 96,

    QUEUE_MEMORY = 2048,
    OBJECT_MEMORY = 1024, /* A session, consumer, subscription, topic or branch. */
};

struct fsm *fsm_new(const struct fsm_host *host, void *context, uint64_t hash_seed)
{
    struct fsm *fsm = must_alloc(sizeof *fsm);
    fsm->local.host = *host;
    fsm->local.context = context;
    fsm->local.hash_seed = hash_seed;
    fsm->version = VERSION_1_0;
    fsm->policies = policies_new(fsm->version);
    fsm->ended_temporary_queues = dedupe_new(hash_seed, &fsm->derived.dedupe_bytes);
    fsm->committed_branches = dedupe_new(hash_seed, &fsm->derived.dedupe_bytes);
    list_init(&fsm->local.changed_queues);
    list_init(&fsm->local.changed_topics);

    return fsm;
}

void fsm_free(struct fsm *fsm)
{
    if (fsm == NULL)
        return;
    fsm->restoring = 0;
    for (const struct btree_link *link = btree_first(&fsm->sessions); link != NULL;
         link = btree_seek(&fsm->sessions, key_of(link->id + 1)))
        ((struct session *)link->target)->local.owner = NULL;
    while (fsm->queues.count > 0)
        queue_delete(fsm, fsm->queues.items[fsm->queues.count - 1]);
    while (fsm->topics.count > 0)
        topic_delete(fsm, fsm->topics.items[fsm->topics.count - 1]);
    branches_drop(fsm);
    while (fsm->sessions.count > 0)
        session_end(fsm, btree_target(btree_first(&fsm->sessions)), ENDED_BY_CLUSTER);
    while (fsm->users.count > 0)
        user_delete(fsm, fsm->users.items[fsm->users.count - 1]);
    btree_sweep(&fsm->local.trash, SIZE_MAX);
    btree_clear(&fsm->local.histories);
    policies_free(fsm->policies);
    dedupe_free(fsm->ended_temporary_queues);
    dedupe_free(fsm->committed_branches);
    btree_clear(&fsm->producers[0]);
    btree_clear(&fsm->producers[1]);
    buffer_release(&fsm->policy_changes.bytes);
    struct sorted_array *arrays[] = {&fsm->users,           &fsm->claims, &fsm->branches,
                                     &fsm->queues,          &fsm->topics, &fsm->subscriptions[0],
                                     &fsm->subscriptions[1]};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]->items);
    struct buffer *buffers[] = {&fsm->local.frame, &fsm->local.answer, &fsm->local.routes,
                                &fsm->local.operations, &fsm->local.scratch};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_release(buffers[i]);
    free(fsm);
}

int64_t fsm_wall_offset_ms(const struct fsm *fsm)
{
    return fsm->wall_offset_ms;
}

enum cluster_version fsm_version(const struct fsm *fsm)
{
    return fsm->version;
}

uint64_t fsm_unrouted_publications(const struct fsm *fsm)
{
    return fsm->unrouted_publications;
}

void fsm_list_queues(const struct fsm *fsm, struct slice prefix, queue_watcher *watcher,
                     void *context)
{
    for (size_t at = sorted_array_seek(&fsm->queues, prefix); at < fsm->queues.count; at++) {
        const struct queue *queue = fsm->queues.items[at];
        struct slice name = queue->base.name;
        if (!slice_equal((struct slice){name.data, lesser(name.size, prefix.size)}, prefix))
            break;
        watcher(context, name, queue->session != NULL, true);
    }
}

uint64_t fsm_take_work(struct fsm *fsm)
{
    uint64_t work = fsm->local.work;
    fsm->local.work = 0;
    return work;
}

uint64_t fsm_live_bytes(const struct fsm *fsm)
{
    const struct fsm_derived *all = &fsm->derived;
    return all->stored_bytes + all->retained.bytes +
           (all->stored_count + all->retained.count) * RECORD_OVERHEAD;
}

uint64_t fsm_routing_memory(const struct fsm *fsm)
{
    return fsm->queues.count * QUEUE_MEMORY +
           (fsm->subscriptions[0].count + fsm->subscriptions[1].count) * OBJECT_MEMORY;
}

uint64_t fsm_memory_need(const struct fsm *fsm)
{
    uint64_t objects =
        fsm->sessions.count + fsm->consumers.count + fsm->topics.count + fsm->branches.count;
    return (fsm->derived.stored_count + fsm->local.fan_out_copies) * COPY_MEMORY +
           fsm->derived.holders.count * FSM_DELIVERY_MEMORY + fsm_routing_memory(fsm) +
           fsm->derived.selector_memory + objects * OBJECT_MEMORY + fsm->derived.dedupe_bytes +
           fsm->derived.attempts_memory + fsm->derived.retained.memory;
}
