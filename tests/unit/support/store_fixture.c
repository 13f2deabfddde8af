#include "tests/unit/support/store_fixture.h"

#include "wire/base/alloc.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { RECORD_BYTES_MIN = 16, LARGE_BYTES = 40 << 10, CHANGE_ONE_IN = 37, WAIT_MS = 10000 };

/* ---- The history ---- */

struct kept_record {
    uint64_t ref, dies_at, size;
};

static uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 31) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    value = (value ^ value >> 29) * UINT64_C(0xd6e8feb86659fd93);
    return value ^ value >> 32;
}

static uint64_t dice(const struct yard *yard, uint64_t ref, uint64_t purpose)
{
    return mix(mix(ref) + yard->terms[record_index(ref)] * 16 + purpose);
}

static bool one_in(uint64_t roll, uint32_t odds)
{
    return odds > 0 && roll % odds == 0;
}

static bool is_change(const struct yard *yard, uint64_t index)
{
    return one_in(dice(yard, record_ref(index, 0), 0), CHANGE_ONE_IN);
}

static uint64_t record_count(const struct yard *yard, uint64_t index)
{
    return is_change(yard, index)
               ? 0
               : 1 + dice(yard, record_ref(index, 0), 1) % yard->workload.records_max;
}

static struct kept_record describe_record(const struct yard *yard, uint64_t ref)
{
    const struct workload *workload = &yard->workload;
    uint64_t size = RECORD_BYTES_MIN + dice(yard, ref, 2) % workload->record_bytes_max;
    uint64_t lifetime = 1 + dice(yard, ref, 3) % workload->lifetime_max;
    if (record_position(ref) == 0 && one_in(dice(yard, ref, 4), workload->large_one_in))
        size += LARGE_BYTES;
    if (one_in(dice(yard, ref, 5), workload->survivor_one_in))
        lifetime = LIVES_FOR_EVER;
    return (struct kept_record){ref, record_index(ref) + lifetime, size};
}

static void put_content(const struct yard *yard, uint64_t ref, struct buffer *out)
{
    uint64_t size = describe_record(yard, ref).size, word = dice(yard, ref, 6);
    for (out->size = 0; out->size < size; word = record_position(ref) % 2 ? word : mix(word))
        put_u64(out, word);
    out->size = size;
}

struct entry *yard_entry(const struct yard *yard, uint64_t index)
{
    if (is_change(yard, index))
        return entry_change(index, yard->terms[index], index, slice_of("members"));
    struct entry_builder builder = {0};
    struct buffer content = {0};
    for (uint64_t position = 0; position < record_count(yard, index); position++) {
        put_content(yard, record_ref(index, position), &content);
        entry_add(&builder, buffer_slice(&content), (struct slice){0});
    }
    struct entry *entry = entry_seal(&builder, index, yard->terms[index], index);
    entry_builder_release(&builder);
    buffer_release(&content);
    return entry;
}

void yard_extend(struct yard *yard, uint64_t count)
{
    assert_true(yard->last_index + count < HISTORY_MAX);
    while (count-- > 0)
        yard->terms[++yard->last_index] = yard->term;
}

void yard_overwrite(struct yard *yard, uint64_t count)
{
    yard->last_index -= lesser(count, yard->last_index - yard->committed_index);
    yard->term++;
    for (size_t i = 0; i < KEEPERS; i++)
        yard->keepers[i].synced_index = lesser(yard->keepers[i].synced_index, yard->last_index);
    yard_extend(yard, 1);
}

/* ---- The host ---- */

static void advance_state(const struct yard *yard, struct buffer *live, uint64_t index)
{
    struct kept_record *records = (struct kept_record *)live->data;
    size_t kept = 0;
    for (size_t i = 0; i < live->size / sizeof *records; i++)
        if (records[i].dies_at > index)
            records[kept++] = records[i];
    live->size = kept * sizeof *records;
    for (uint64_t position = 0; position < record_count(yard, index); position++) {
        struct kept_record record = describe_record(yard, record_ref(index, position));
        put_raw(live, &record, sizeof record);
    }
}

static void *freeze(void *context)
{
    struct keeper *keeper = context;
    struct buffer *frozen = must_alloc(sizeof *frozen);
    put_raw(frozen, keeper->live.data, keeper->live.size);
    keeper->frozen_count++;
    return frozen;
}

static bool dump(void *context, void *state, size_t size, struct buffer *chunk, struct buffer *live)
{
    (void)context;
    struct buffer *frozen = state;
    size_t done = 0;
    for (; done < frozen->size && done < size; done += sizeof(struct kept_record))
        put_u64(live, ((const struct kept_record *)(frozen->data + done))->ref);
    put_raw(chunk, frozen->data, done);
    buffer_consume(frozen, done);
    return frozen->size > 0;
}

static void thaw(void *context, void *frozen)
{
    ((struct keeper *)context)->frozen_count--;
    buffer_release(frozen);
    free(frozen);
}

size_t keeper_live_count(const struct keeper *keeper)
{
    return keeper->live.size / sizeof(struct kept_record);
}

uint64_t keeper_live_ref(const struct keeper *keeper, size_t number)
{
    return ((const struct kept_record *)keeper->live.data)[number].ref;
}

static uint64_t live_bytes(void *context)
{
    const struct keeper *keeper = context;
    uint64_t bytes = 0;
    for (size_t i = 0; i < keeper_live_count(keeper); i++)
        bytes += ((const struct kept_record *)keeper->live.data)[i].size;
    return bytes;
}

static void reset(void *context)
{
    struct keeper *keeper = context;
    assert_int_equal(keeper->frozen_count, 0);
    keeper->live.size = 0;
}

static bool load(void *context, struct slice chunk)
{
    struct keeper *keeper = context;
    put_raw(&keeper->live, chunk.data, chunk.size);
    return !keeper->refuses_state;
}

static const struct replica_host host = {.freeze = freeze,
                                         .dump = dump,
                                         .thaw = thaw,
                                         .live_bytes = live_bytes,
                                         .reset = reset,
                                         .load = load};

/* ---- The store's events ---- */

static struct keeper *other_of(struct keeper *keeper)
{
    return &keeper->yard->keepers[keeper == keeper->yard->keepers];
}

static uint64_t agreed_index(const struct keeper *keeper)
{
    const struct yard *yard = keeper->yard;
    uint64_t index = lesser(store_last_index(keeper->store), yard->last_index);
    while (index > keeper->applied && store_term(keeper->store, index) != yard->terms[index])
        index--;
    return index;
}

static void on_written(void *context, uint64_t duration_us)
{
    (void)duration_us;
    struct keeper *keeper = context;
    if (store_meta_synced(keeper->store))
        keeper->synced_term = store_meta(keeper->store)->term;
    if (!keeper->installing)
        keeper->synced_index = lesser(store_synced_index(keeper->store), agreed_index(keeper));
}

static void try_read(struct keeper *keeper)
{
    struct slice record;
    keeper->awaited_state = store_record(keeper->store, keeper->awaited_ref, &record);
    if (keeper->awaited_state == RECORD_READY) {
        struct buffer expected = {0};
        put_content(keeper->yard, keeper->awaited_ref, &expected);
        assert_true(slice_equal(record, buffer_slice(&expected)));
        buffer_release(&expected);
    }
    if (keeper->awaited_state != RECORD_PENDING)
        keeper->awaited_ref = 0;
}

static void answer_repair(struct keeper *keeper, uint64_t index)
{
    struct slice encoded;
    if (keeper->store != NULL && other_of(keeper)->store != NULL && keeper->answers_repairs &&
        store_serve_repair(keeper->store, index, &encoded) == RECORD_READY)
        store_repair(other_of(keeper)->store, encoded);
}

static void on_loaded(void *context, uint64_t index)
{
    struct keeper *keeper = context;
    if (record_index(keeper->awaited_ref) == index) {
        try_read(keeper);
        assert_int_not_equal(keeper->awaited_state, RECORD_PENDING);
    }
    if (index == keeper->applied + 1 && index <= keeper->yard->committed_index)
        keeper_apply(keeper, keeper->yard->committed_index);
    answer_repair(keeper, index);
}

static void on_damaged(void *context, uint64_t index)
{
    answer_repair(other_of(context), index);
}

static void on_describe(void *context, struct store_snapshot *snapshot)
{
    struct keeper *keeper = context;
    assert_int_equal(snapshot->index, keeper->applied);
    snapshot->time_ms = snapshot->index;
    snapshot->configuration = slice_of("members");
}

static void on_snapshot_taken(void *context)
{
    struct keeper *keeper = context;
    assert_false(keeper->installing);
    assert_true(store_snapshot(keeper->store)->index <= store_synced_index(keeper->store));
    keeper->snapshot_count++;
}

static void on_installed(void *context)
{
    struct keeper *keeper = context;
    keeper->installing = false;
    keeper->synced_index = keeper->applied;
}

static void on_space_changed(void *context)
{
    world_count(((struct keeper *)context)->yard->world, "space changed");
}

static const struct store_events events = {on_written,      on_loaded,         on_damaged,
                                           on_describe,     on_snapshot_taken, on_installed,
                                           on_space_changed};

/* ---- Starting and stopping ---- */

static void end_transfer(struct keeper *keeper)
{
    if (keeper->sender != NULL)
        store_sender_close(keeper->sender);
    if (keeper->receiver != NULL)
        store_receiver_close(keeper->receiver);
    keeper->sender = NULL;
    keeper->receiver = NULL;
}

static void end_transfers(struct yard *yard)
{
    for (size_t i = 0; i < KEEPERS; i++)
        end_transfer(&yard->keepers[i]);
}

static void start(void *context, struct io *io)
{
    struct keeper *keeper = context;
    keeper->live.size = 0;
    keeper->store = store_open(io, &keeper->config, &keeper->problem);
}

static void stop(void *context)
{
    struct keeper *keeper = context;
    end_transfers(keeper->yard);
    if (keeper->store != NULL)
        store_free(keeper->store);
    assert_int_equal(keeper->frozen_count, 0);
    keeper->store = NULL;
    keeper->installing = false;
    keeper->awaited_ref = 0;
}

static const struct replica_tuning tiny = {.cache_bytes = 16 << 10,
                                           .segment_bytes = 64 << 10,
                                           .snapshot_bytes = 96 << 10,
                                           .trailing_bytes = 24 << 10,
                                           .chunk_bytes = 1 << 10,
                                           .reserve_bytes = 256 << 10};

struct yard *yard_new(uint64_t seed)
{
    static const struct machine_program program = {.start = start, .stop = stop};
    struct yard *yard = must_alloc(sizeof *yard);
    yard->world = world_new(seed);
    yard->workload = (struct workload){6, 600, 40, 50, 30};
    yard->term = 1 + seed % 1000;
    for (uint32_t i = 0; i < KEEPERS; i++) {
        struct keeper *keeper = &yard->keepers[i];
        keeper->yard = yard;
        keeper->machine = machine_new(yard->world, i == 0 ? "a:1" : "b:1", &program, keeper);
        keeper->config = (struct store_config){i + 1, tiny, &events, keeper, &host, keeper};
    }
    return yard;
}

void yard_free(struct yard *yard)
{
    world_free(yard->world);
    for (size_t i = 0; i < KEEPERS; i++)
        buffer_release(&yard->keepers[i].live);
    free(yard);
}

bool keeper_boot(struct keeper *keeper)
{
    if (!machine_boot(keeper->machine) || keeper->store == NULL) {
        machine_stop(keeper->machine, STOP_KILL);
        return false;
    }
    const struct store_snapshot *snapshot = store_snapshot(keeper->store);
    keeper->applied = snapshot->index;
    if (store_damage(keeper->store) != NULL)
        return true;
    assert_true(store_meta(keeper->store)->term >= keeper->synced_term);
    assert_true(agreed_index(keeper) >= keeper->synced_index);
    assert_int_equal(store_synced_index(keeper->store), store_last_index(keeper->store));
    assert_int_equal(snapshot->term, keeper->yard->terms[snapshot->index]);
    assert_true(snapshot->index == 0 || slice_is(snapshot->configuration, "members"));
    for (uint64_t index = store_first_index(keeper->store); index <= agreed_index(keeper); index++)
        assert_int_equal(store_term(keeper->store, index), keeper->yard->terms[index]);
    keeper->synced_index = agreed_index(keeper);
    keeper->synced_term = store_meta(keeper->store)->term;
    return true;
}

/* ---- Following ---- */

static void follow_term(struct keeper *keeper)
{
    if (store_meta(keeper->store)->term != keeper->yard->term)
        store_save_meta(keeper->store, &(struct store_meta){.node_id = keeper->config.node_id,
                                                            .incarnation = 1,
                                                            .term = keeper->yard->term});
}

void keeper_follow(struct keeper *keeper)
{
    follow_term(keeper);
    for (uint64_t index = agreed_index(keeper) + 1;
         index <= keeper->yard->last_index && !keeper->installing; index++) {
        struct entry *entry = yard_entry(keeper->yard, index);
        store_append(keeper->store, entry);
        entry_release(entry);
    }
    store_write(keeper->store);
}

void keeper_apply(struct keeper *keeper, uint64_t index)
{
    struct yard *yard = keeper->yard;
    index = lesser(index, agreed_index(keeper));
    yard->committed_index = greater(yard->committed_index, index);
    while (keeper->applied < index && !keeper->installing) {
        const struct entry *entry = store_entry(keeper->store, keeper->applied + 1);
        if (entry == NULL)
            return;
        struct entry *expected = yard_entry(yard, ++keeper->applied);
        assert_true(slice_equal(entry->encoded, expected->encoded));
        entry_release(expected);
        advance_state(yard, &keeper->live, keeper->applied);
        store_applied(keeper->store, keeper->applied);
    }
}

static bool has_caught_up(void *context)
{
    struct keeper *keeper = context;
    if (keeper->store == NULL || !machine_running(keeper->machine))
        return true;
    keeper_follow(keeper);
    keeper_apply(keeper, keeper->yard->last_index);
    return keeper->applied == keeper->yard->last_index && keeper->synced_index == keeper->applied &&
           store_meta_synced(keeper->store);
}

void keeper_catch_up(struct keeper *keeper)
{
    assert_true(world_run_until(keeper->yard->world, has_caught_up, keeper, WAIT_MS));
}

void keeper_log(struct keeper *keeper, uint64_t count)
{
    while (count-- > 0) {
        yard_extend(keeper->yard, 1);
        keeper_catch_up(keeper);
    }
}

/* ---- Reading ---- */

static bool read_ended(void *context)
{
    return ((struct keeper *)context)->awaited_ref == 0;
}

enum record_state keeper_read(struct keeper *keeper, uint64_t ref, uint64_t limit_ms)
{
    keeper->awaited_ref = ref;
    try_read(keeper);
    world_run_until(keeper->yard->world, read_ended, keeper, limit_ms);
    keeper->awaited_ref = 0;
    return keeper->awaited_state;
}

void keeper_check(struct keeper *keeper)
{
    struct buffer expected = {0};
    for (uint64_t index = 1; index <= keeper->applied; index++)
        advance_state(keeper->yard, &expected, index);
    assert_true(slice_equal(buffer_slice(&keeper->live), buffer_slice(&expected)));
    buffer_release(&expected);
    for (size_t i = 0; i < keeper_live_count(keeper); i++)
        assert_int_equal(keeper_read(keeper, keeper_live_ref(keeper, i), WAIT_MS), RECORD_READY);
}

/* ---- Transfers ---- */

static void on_chunk(void *context, struct slice chunk, bool last)
{
    struct keeper *from = context;
    if (chunk.size == 0) {
        end_transfers(from->yard);
        return;
    }
    uint8_t *copy = (uint8_t *)must_copy(chunk.data, chunk.size);
    if (from->spoil_chunk_in > 0 && --from->spoil_chunk_in == 0)
        copy[chunk.size / 2] ^= 1;
    store_receive(other_of(from)->receiver, (struct slice){copy, chunk.size});
    free(copy);
    if (last)
        end_transfer(from);
    else
        store_sender_next(from->sender);
}

static void on_staged(void *context, enum store_staging staging)
{
    struct keeper *to = context;
    if (staging == STAGING_MORE)
        return;
    if (staging == STAGING_COMPLETE && store_received(to->receiver)->index > agreed_index(to)) {
        to->applied = store_received(to->receiver)->index;
        to->installing = true;
        store_install(to->receiver);
        to->receiver = NULL;
        world_count(to->yard->world, "install started");
    }
    end_transfers(to->yard);
}

void keeper_start_transfer(struct keeper *from)
{
    struct keeper *to = other_of(from);
    follow_term(to);
    store_write(to->store);
    to->receiver = store_receiver_open(to->store, on_staged, to);
    from->sender = store_sender_open(from->store, on_chunk, from);
    store_sender_next(from->sender);
}

bool keeper_transfer_ended(void *from)
{
    struct keeper *to = other_of(from);
    return to->receiver == NULL && !to->installing;
}

/* ---- Rot ---- */

/* Dead files may hold a copy too, so this looks from the newest file back. */
bool keeper_locate(struct keeper *keeper, uint64_t ref, const char **name, uint64_t *offset)
{
    struct buffer content = {0};
    put_content(keeper->yard, ref, &content);
    *name = NULL;
    for (size_t i = 0; disk_file_name(keeper->machine, i) != NULL; i++) {
        const char *candidate = disk_file_name(keeper->machine, i);
        const struct buffer *file = disk_file(keeper->machine, candidate);
        const uint8_t *at =
            file->size > 0 ? memmem(file->data, file->size, content.data, content.size) : NULL;
        if (at != NULL && (*name == NULL || strcmp(candidate, *name) > 0)) {
            *name = candidate;
            *offset = (uint64_t)(at - file->data);
        }
    }
    buffer_release(&content);
    return *name != NULL;
}

void keeper_rot_record(struct keeper *keeper, uint64_t ref)
{
    const char *name;
    uint64_t offset = 0;
    assert_true(keeper_locate(keeper, ref, &name, &offset));
    disk_rot(keeper->machine, name, offset);
}
