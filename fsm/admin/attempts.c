#include "fsm/admin/attempts.h"

#include "fsm/command.h"

void attempts_cache_release(struct attempts_cache *cache)
{
    for (size_t i = 0; i < ATTEMPTS_CACHE_SLOTS; i++)
        buffer_release(&cache->slots[i].attempts);
}

static enum record_state read_record(const struct log_host *log, uint64_t ref,
                                     struct slice *attempts)
{
    size_t number = (ref + record_index(ref)) % ATTEMPTS_CACHE_SLOTS;
    struct attempts_slot *slot = log->attempts_cache ? &log->attempts_cache->slots[number] : NULL;
    if (slot != NULL && slot->ref == ref) {
        *attempts = buffer_slice(&slot->attempts);
        return RECORD_READY;
    }
    struct slice bytes;
    struct record record;
    enum record_state state = log->record(log->context, ref, &bytes);
    if (state != RECORD_READY)
        return state;
    record_decode(bytes, &record);
    *attempts = stored_attempts_get(record.operation).attempts;
    if (slot != NULL) {
        slot->ref = ref;
        slot->attempts.size = 0;
        put_raw(&slot->attempts, attempts->data, attempts->size);
    }
    return RECORD_READY;
}

enum record_state attempts_read(const struct log_host *log, uint64_t ref, struct slice newer,
                                struct buffer *all)
{
    struct slice older = {0};
    enum record_state state = ref != 0 ? read_record(log, ref, &older) : RECORD_READY;
    all->size = 0;
    attempts_join(all, older, newer);
    return state;
}

bool attempts_complete(const struct log_host *log, struct copy *copy, struct whole_history *whole)
{
    if (copy->attempts_ref == 0)
        return true;
    if (attempts_read(log, copy->attempts_ref, copy_attempts(copy), &whole->attempts) ==
        RECORD_PENDING)
        return false;
    whole->history = copy->history != NULL ? *copy->history : (struct copy_history){0};
    whole->history.attempts = buffer_slice(&whole->attempts);
    copy->history = &whole->history;
    copy->attempts_ref = 0;
    return true;
}
