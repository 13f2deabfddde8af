#include "tests/unit/support/toy_host.h"

#include "wire/base/alloc.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <xxhash.h>

#include <cmocka.h>

/* A record is its value, a hash of its filling, and the filling. */
enum { HEAD_BYTES = 16, USUAL_RECORD_BYTES = 200 };

struct frozen {
    size_t next, count;
};

static struct toy_item item_at(const struct toy_history *history, size_t position)
{
    struct toy_item item;
    assert_true(position < toy_history_count(history));
    memcpy(&item, history->items.data + position * sizeof item, sizeof item);
    return item;
}

static bool is_kept(const struct toy_history *history, struct toy_item item)
{
    return history->keep_every != 0 && item.value % history->keep_every == 0;
}

static uint64_t checked_value(struct slice record)
{
    struct reader in = reader_of(record);
    uint64_t value = get_u64(&in), hash = get_u64(&in);
    assert_int_equal(XXH3_64bits_withSeed(in.at, in.left, value), hash);
    return value;
}

bool toy_host_submit(struct toy_host *host, size_t size)
{
    if (!replica_begin(host->replica, 1, HEAD_BYTES + size))
        return false;
    uint64_t value = ++host->history->last_value, noise = XXH3_64bits(&value, sizeof value);
    uint8_t head[HEAD_BYTES], *filling = must_alloc(size + sizeof noise);
    for (size_t at = 0; at < size; at += sizeof noise) {
        noise = noise * 6364136223846793005U + 1;
        store_u64(filling + at, noise ^ noise >> 32);
    }
    store_u64(head, value);
    store_u64(head + sizeof value, XXH3_64bits_withSeed(filling, size, value));
    replica_add(host->replica, (struct slice){head, sizeof head}, (struct slice){filling, size});
    free(filling);
    return true;
}

bool toy_host_has_record(struct toy_host *host, size_t position)
{
    struct toy_item item = item_at(host->history, position);
    struct slice record;
    if (!is_kept(host->history, item))
        return true;
    enum record_state state = replica_record(host->replica, item.ref, &record);
    assert_int_not_equal(state, RECORD_GONE);
    if (state == RECORD_READY)
        assert_int_equal(checked_value(record), item.value);
    return state == RECORD_READY;
}

static void take(struct toy_host *host, struct toy_item item)
{
    struct toy_item expected = item_at(host->history, host->count++);
    assert_int_equal(item.value, expected.value);
    assert_int_equal(item.ref, expected.ref);
}

static void apply(void *context, uint64_t index, uint64_t time_ms, const struct slice *records,
                  size_t count)
{
    struct toy_host *host = context;
    assert_true(time_ms >= host->time_ms);
    host->time_ms = time_ms;
    for (size_t i = 0; i < count; i++) {
        if (records[i].size < HEAD_BYTES)
            continue;
        struct toy_item item = {checked_value(records[i]), record_ref(index, i)};
        if (host->count == toy_history_count(host->history))
            put_raw(&host->history->items, &item, sizeof item);
        take(host, item);
    }
}

static void ignore(void *context)
{
    (void)context;
}

static void loaded(void *context, uint64_t index)
{
    struct toy_host *host = context;
    for (size_t i = 0; i < host->count; i++)
        if (record_index(item_at(host->history, i).ref) == index)
            toy_host_has_record(host, i);
}

static void note(void *context, uint32_t from, struct slice bytes)
{
    struct toy_host *host = context;
    host->note_from = from;
    host->note.size = 0;
    put_raw(&host->note, bytes.data, bytes.size);
}

static void *freeze(void *context)
{
    struct frozen *frozen = must_alloc(sizeof *frozen);
    frozen->count = ((struct toy_host *)context)->count;
    return frozen;
}

static bool dump(void *context, void *state, size_t size, struct buffer *chunk, struct buffer *live)
{
    const struct toy_host *host = context;
    struct frozen *frozen = state;
    for (size_t end = chunk->size + size; frozen->next < frozen->count && chunk->size < end;) {
        struct toy_item item = item_at(host->history, frozen->next++);
        put_u64(chunk, item.value);
        put_u64(chunk, item.ref);
        if (is_kept(host->history, item))
            put_u64(live, item.ref);
    }
    return frozen->next < frozen->count;
}

static void thaw(void *context, void *frozen)
{
    (void)context;
    free(frozen);
}

static uint64_t live_bytes(void *context)
{
    const struct toy_host *host = context;
    uint64_t every = host->history->keep_every;
    return every ? host->count / every * USUAL_RECORD_BYTES : 0;
}

static void reset(void *context)
{
    ((struct toy_host *)context)->count = 0;
}

static bool load(void *context, struct slice chunk)
{
    struct reader in = reader_of(chunk);
    while (in.left > 0) {
        uint64_t value = get_u64(&in);
        take(context, (struct toy_item){value, get_u64(&in)});
    }
    return reader_done(&in);
}

const struct replica_host toy_host_callbacks = {
    .apply = apply,
    .seal = ignore,
    .progress = ignore,
    .loaded = loaded,
    .note = note,
    .freeze = freeze,
    .dump = dump,
    .thaw = thaw,
    .live_bytes = live_bytes,
    .reset = reset,
    .load = load,
};
