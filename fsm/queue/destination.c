#include "fsm/queue/destination.h"

#include "fsm/timer.h"
#include "wire/base/alloc.h"

#include <stdlib.h>

struct dedupe *destination_dedupe(struct fsm *fsm, struct destination *destination)
{
    if (destination->dedupe == NULL)
        destination->dedupe = dedupe_new(fsm->local.hash_seed, &fsm->derived.dedupe_bytes);
    return destination->dedupe;
}

void destination_open(struct destination *destination, struct sorted_array *array,
                      struct slice name, uint64_t id)
{
    *destination = (struct destination){.name = name_copy(name), .id = id, .due_ms = NEVER};
    list_init(&destination->local.changed);
    sorted_array_insert(array, sorted_array_seek(array, name), destination);
}

void destination_close(struct destination *destination, struct sorted_array *array)
{
    sorted_array_remove(array, sorted_array_seek(array, destination->name));
    list_remove(&destination->local.changed);
    if (destination->dedupe != NULL)
        dedupe_free(destination->dedupe);
    name_free(destination->name);
}

struct destination *topic_open(struct fsm *fsm, struct slice name, uint64_t id)
{
    struct destination *topic = must_alloc(sizeof *topic);
    destination_open(topic, &fsm->topics, name, id);
    return topic;
}

struct destination *topic_use(struct fsm *fsm, struct slice name)
{
    struct destination *topic = sorted_array_find(&fsm->topics, name);
    if (topic == NULL)
        topic = topic_open(fsm, name, ++fsm->last_id);
    topic_changed(fsm, topic);
    return topic;
}

void topic_changed(struct fsm *fsm, struct destination *topic)
{
    list_append(&fsm->local.changed_topics, &topic->local.changed);
}

void topic_delete(struct fsm *fsm, struct destination *topic)
{
    timer_set(fsm, TIMER_TOPIC, topic->id, topic, &topic->due_ms, NEVER);
    destination_close(topic, &fsm->topics);
    free(topic);
}
