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

static uint64_t random_for(const struct store_fixture *fixture, uint64_t ref, uint64_t purpose)
{
    return mix(mix(ref) + fixture->terms[record_index(ref)] * 16 + purpose);
}

static bool one_in(uint64_t value, uint32_t odds)
{
    return odds > 0 && value % odds == 0;
}

static bool is_change(const struct store_fixture *fixture, uint64_t index)
{
    return one_in(random_for(fixture, record_ref(index, 0), 0), CHANGE_ONE_IN);
}

static uint64_t record_count(const struct store_fixture *fixture, uint64_t index)
{
    return is_change(fixture, index)
               ? 0
               : 1 + random_for(fixture, record_ref(index, 0), 1) % fixture->workload.records_max;
}

static struct kept_record describe_record(const struct store_fixture *fixture, uint64_t ref)
{
    const struct store_workload *workload = &fixture->workload;
    uint64_t size = RECORD_BYTES_MIN + random_for(fixture, ref, 2) % workload->record_bytes_max;
    uint64_t lifetime = 1 + random_for(fixture, ref, 3) % workload->lifetime_max;
    if (record_position(ref) == 0 && one_in(random_for(fixture, ref, 4), workload->large_one_in))
        size += LARGE_BYTES;
    if (one_in(random_for(fixture, ref, 5), workload->survivor_one_in))
        lifetime = LIVES_FOR_EVER;
    return (struct kept_record){ref, record_index(ref) + lifetime, size};
}

static void put_content(const struct store_fixture *fixture, uint64_t ref, struct buffer *out)
{
    uint64_t size = describe_record(fixture, ref).size, word = random_for(fixture, ref, 6);
    for (out->size = 0; out->size < size; word = record_position(ref) % 2 ? word : mix(word))
        put_u64(out, word);
    out->size = size;
}

struct entry *store_fixture_entry(const struct store_fixture *fixture, uint64_t index)
{
    if (is_change(fixture, index))
        return entry_change(index, fixture->terms[index], index, slice_of("members"));
    struct entry_builder builder = {0};
    struct buffer content = {0};
    for (uint64_t position = 0; position < record_count(fixture, index); position++) {
        put_content(fixture, record_ref(index, position), &content);
        entry_add(&builder, buffer_slice(&content), (struct slice){0});
    }
    struct entry *entry = entry_seal(&builder, index, fixture->terms[index], index);
    entry_builder_release(&builder);
    buffer_release(&content);
    return entry;
}

void store_fixture_extend(struct store_fixture *fixture, uint64_t count)
{
    assert_true(fixture->last_index + count < HISTORY_MAX);
    while (count-- > 0)
        fixture->terms[++fixture->last_index] = fixture->term;
}

void store_fixture_overwrite(struct store_fixture *fixture, uint64_t count)
{
    fixture->last_index -= lesser(count, fixture->last_index - fixture->committed_index);
    fixture->term++;
    for (size_t i = 0; i < STORE_NODES; i++)
        fixture->nodes[i].synced_index =
            lesser(fixture->nodes[i].synced_index, fixture->last_index);
    store_fixture_extend(fixture, 1);
}

/* ---- The host ---- */

static void advance_state(const struct store_fixture *fixture, struct buffer *live, uint64_t index)
{
    struct kept_record *records = (struct kept_record *)live->data;
    size_t kept = 0;
    for (size_t i = 0; i < live->size / sizeof *records; i++)
        if (records[i].dies_at > index)
            records[kept++] = records[i];
    live->size = kept * sizeof *records;
    for (uint64_t position = 0; position < record_count(fixture, index); position++) {
        struct kept_record record = describe_record(fixture, record_ref(index, position));
        put_raw(live, &record, sizeof record);
    }
}

static void *freeze(void *context)
{
    struct store_node *node = context;
    struct buffer *frozen = must_alloc(sizeof *frozen);
    put_raw(frozen, node->live.data, node->live.size);
    node->frozen_count++;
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
    ((struct store_node *)context)->frozen_count--;
    buffer_release(frozen);
    free(frozen);
}

size_t store_node_live_count(const struct store_node *node)
{
    return node->live.size / sizeof(struct kept_record);
}

uint64_t store_node_live_ref(const struct store_node *node, size_t number)
{
    return ((const struct kept_record *)node->live.data)[number].ref;
}

static uint64_t live_bytes(void *context)
{
    const struct store_node *node = context;
    uint64_t bytes = 0;
    for (size_t i = 0; i < store_node_live_count(node); i++)
        bytes += ((const struct kept_record *)node->live.data)[i].size;
    return bytes;
}

static void reset(void *context)
{
    struct store_node *node = context;
    assert_int_equal(node->frozen_count, 0);
    node->live.size = 0;
}

static bool load(void *context, struct slice chunk)
{
    struct store_node *node = context;
    put_raw(&node->live, chunk.data, chunk.size);
    return !node->refuses_state;
}

static const struct replica_host host = {.freeze = freeze,
                                         .dump = dump,
                                         .thaw = thaw,
                                         .live_bytes = live_bytes,
                                         .reset = reset,
                                         .load = load};

/* ---- The store's events ---- */

static struct store_node *other_of(struct store_node *node)
{
    return &node->fixture->nodes[node == node->fixture->nodes];
}

static uint64_t agreed_index(const struct store_node *node)
{
    const struct store_fixture *fixture = node->fixture;
    uint64_t index = lesser(store_last_index(node->store), fixture->last_index);
    while (index > node->applied && store_term(node->store, index) != fixture->terms[index])
        index--;
    return index;
}

static void on_written(void *context, uint64_t duration_us)
{
    (void)duration_us;
    struct store_node *node = context;
    if (store_meta_synced(node->store))
        node->synced_term = store_meta(node->store)->term;
    if (!node->installing)
        node->synced_index = lesser(store_synced_index(node->store), agreed_index(node));
}

static void try_read(struct store_node *node)
{
    struct slice record;
    node->awaited_state = store_record(node->store, node->awaited_ref, &record);
    if (node->awaited_state == RECORD_READY) {
        struct buffer expected = {0};
        put_content(node->fixture, node->awaited_ref, &expected);
        assert_true(slice_equal(record, buffer_slice(&expected)));
        buffer_release(&expected);
    }
    if (node->awaited_state != RECORD_PENDING)
        node->awaited_ref = 0;
}

static void answer_repair(struct store_node *node)
{
    struct store *asker = other_of(node)->store;
    struct slice encoded;
    if (node->store == NULL || asker == NULL || !node->answers_repairs)
        return;
    enum record_state state = store_serve_repair(node->store, &node->request, &encoded);
    if (state == RECORD_READY)
        store_repair(asker, encoded, node->config.node_id);
    else if (state == RECORD_GONE)
        store_repair_refused(asker, node->request.index, node->config.node_id);
}

static void on_loaded(void *context, uint64_t index)
{
    struct store_node *node = context;
    if (record_index(node->awaited_ref) == index) {
        try_read(node);
        assert_int_not_equal(node->awaited_state, RECORD_PENDING);
    }
    if (index == node->applied + 1 && index <= node->fixture->committed_index)
        store_node_apply(node, node->fixture->committed_index);
    if (index == node->request.index)
        answer_repair(node);
}

/* The other node answers a moment later, as a peer would. */
static uint64_t on_damaged(void *context, const struct store_entry_request *request)
{
    struct store_node *peer = other_of(context);
    put_raw(&peer->requests, request, sizeof *request);
    io_timer_set(((struct store_node *)context)->request_timer, IO_SOON);
    return store_peer_bit(peer->config.node_id);
}

static void deliver_requests(void *context)
{
    struct store_node *peer = other_of(context);
    for (size_t at = 0; at < peer->requests.size; at += sizeof peer->request) {
        memcpy(&peer->request, peer->requests.data + at, sizeof peer->request);
        answer_repair(peer);
    }
    buffer_release(&peer->requests);
}

static void on_repaired(void *context)
{
    world_count(((struct store_node *)context)->fixture->world, "repaired");
}

static void on_describe(void *context, struct store_snapshot *snapshot)
{
    struct store_node *node = context;
    assert_int_equal(snapshot->index, node->applied);
    snapshot->time_ms = snapshot->index;
    snapshot->configuration = slice_of("members");
}

static void on_snapshot_taken(void *context)
{
    struct store_node *node = context;
    assert_false(node->installing);
    assert_true(store_snapshot(node->store)->index <= store_synced_index(node->store));
    node->snapshot_count++;
}

static void on_installed(void *context)
{
    struct store_node *node = context;
    node->installing = false;
    node->synced_index = agreed_index(node);
}

static void on_space_changed(void *context)
{
    world_count(((struct store_node *)context)->fixture->world, "space changed");
}

static const struct store_events events = {on_written,       on_loaded,         on_damaged,
                                           on_describe,      on_snapshot_taken, on_installed,
                                           on_space_changed, on_repaired};

/* ---- Starting and stopping ---- */

static void end_transfer(struct store_node *node)
{
    if (node->sender != NULL)
        store_sender_close(node->sender);
    if (node->receiver != NULL)
        store_receiver_close(node->receiver);
    node->sender = NULL;
    node->receiver = NULL;
}

static void end_transfers(struct store_fixture *fixture)
{
    for (size_t i = 0; i < STORE_NODES; i++)
        end_transfer(&fixture->nodes[i]);
}

static void start(void *context, struct io *io)
{
    struct store_node *node = context;
    node->live.size = 0;
    node->request_timer = io_timer_new(io, deliver_requests, node);
    node->store = store_open(io, &node->config, &node->problem);
}

static void stop(void *context)
{
    struct store_node *node = context;
    end_transfers(node->fixture);
    if (node->store != NULL)
        store_free(node->store);
    assert_int_equal(node->frozen_count, 0);
    io_timer_free(node->request_timer);
    buffer_release(&other_of(node)->requests);
    node->store = NULL;
    node->installing = false;
    node->awaited_ref = 0;
}

static const struct replica_tuning tiny = {.cache_bytes = 16 << 10,
                                           .segment_bytes = 64 << 10,
                                           .snapshot_bytes = 96 << 10,
                                           .trailing_bytes = 24 << 10,
                                           .chunk_bytes = 1 << 10,
                                           .reserve_bytes = 256 << 10};

struct store_fixture *store_fixture_new(uint64_t seed)
{
    static const struct machine_program program = {.start = start, .stop = stop};
    struct store_fixture *fixture = must_alloc(sizeof *fixture);
    fixture->world = world_new(seed);
    fixture->workload = (struct store_workload){6, 600, 40, 50, 30};
    fixture->term = 1 + seed % 1000;
    for (uint32_t i = 0; i < STORE_NODES; i++) {
        struct store_node *node = &fixture->nodes[i];
        node->fixture = fixture;
        node->machine = machine_new(fixture->world, i == 0 ? "a:1" : "b:1", &program, node);
        node->config =
            (struct store_config){i + 1, tiny, &events, node, &host, node, .has_peers = true};
    }
    return fixture;
}

void store_fixture_free(struct store_fixture *fixture)
{
    world_free(fixture->world);
    for (size_t i = 0; i < STORE_NODES; i++)
        buffer_release(&fixture->nodes[i].live);
    free(fixture);
}

bool store_node_boot(struct store_node *node)
{
    if (!machine_boot(node->machine) || node->store == NULL) {
        machine_stop(node->machine, STOP_KILL);
        return false;
    }
    const struct store_snapshot *snapshot = store_snapshot(node->store);
    node->applied = snapshot->index;
    if (store_damage(node->store) != NULL)
        return true;
    assert_true(store_meta(node->store)->term >= node->synced_term);
    assert_true(agreed_index(node) >= node->synced_index);
    assert_int_equal(store_synced_index(node->store), store_last_index(node->store));
    assert_int_equal(snapshot->term, node->fixture->terms[snapshot->index]);
    assert_true(snapshot->index == 0 || slice_is(snapshot->configuration, "members"));
    for (uint64_t index = store_first_index(node->store); index <= agreed_index(node); index++)
        if (store_term(node->store, index) != 0 || !store_awaited_repair(node->store))
            assert_int_equal(store_term(node->store, index), node->fixture->terms[index]);
    node->synced_index = agreed_index(node);
    node->synced_term = store_meta(node->store)->term;
    return true;
}

void store_node_quarantine(struct store_node *node)
{
    store_quarantine(node->store);
    node->quarantines++;
    node->synced_index = node->applied = 0;
}

/* ---- Following ---- */

static void follow_term(struct store_node *node)
{
    if (store_meta(node->store)->term != node->fixture->term)
        store_save_meta(node->store, &(struct store_meta){.node_id = node->config.node_id,
                                                          .incarnation = 1 + node->quarantines,
                                                          .term = node->fixture->term});
}

void store_node_follow(struct store_node *node)
{
    follow_term(node);
    for (uint64_t index = agreed_index(node) + 1;
         index <= node->fixture->last_index && !node->installing; index++) {
        struct entry *entry = store_fixture_entry(node->fixture, index);
        store_append(node->store, entry);
        entry_release(entry);
    }
    store_write(node->store);
}

void store_node_apply(struct store_node *node, uint64_t index)
{
    struct store_fixture *fixture = node->fixture;
    index = lesser(index, agreed_index(node));
    fixture->committed_index = greater(fixture->committed_index, index);
    while (node->applied < index && !node->installing) {
        const struct entry *entry = store_entry(node->store, node->applied + 1);
        if (entry == NULL)
            return;
        struct entry *expected = store_fixture_entry(fixture, ++node->applied);
        assert_true(slice_equal(entry->encoded, expected->encoded));
        entry_release(expected);
        advance_state(fixture, &node->live, node->applied);
        store_applied(node->store, node->applied);
    }
}

static bool has_caught_up(void *context)
{
    struct store_node *node = context;
    if (node->store == NULL || !machine_running(node->machine))
        return true;
    if (store_awaited_repair(node->store) != NULL)
        return false;
    store_node_follow(node);
    store_node_apply(node, node->fixture->last_index);
    return node->applied == node->fixture->last_index && node->synced_index == node->applied &&
           store_meta_synced(node->store);
}

void store_node_catch_up(struct store_node *node)
{
    assert_true(world_run_until(node->fixture->world, has_caught_up, node, WAIT_MS));
}

void store_node_log(struct store_node *node, uint64_t count)
{
    while (count-- > 0) {
        store_fixture_extend(node->fixture, 1);
        store_node_catch_up(node);
    }
}

/* ---- Reading ---- */

static bool read_ended(void *context)
{
    return ((struct store_node *)context)->awaited_ref == 0;
}

enum record_state store_node_read(struct store_node *node, uint64_t ref, uint64_t limit_ms)
{
    node->awaited_ref = ref;
    try_read(node);
    world_run_until(node->fixture->world, read_ended, node, limit_ms);
    node->awaited_ref = 0;
    return node->awaited_state;
}

void store_node_check(struct store_node *node)
{
    struct buffer expected = {0};
    for (uint64_t index = 1; index <= node->applied; index++)
        advance_state(node->fixture, &expected, index);
    assert_true(slice_equal(buffer_slice(&node->live), buffer_slice(&expected)));
    buffer_release(&expected);
    for (size_t i = 0; i < store_node_live_count(node); i++)
        assert_int_equal(store_node_read(node, store_node_live_ref(node, i), WAIT_MS),
                         RECORD_READY);
}

/* ---- Transfers ---- */

static void on_chunk(void *context, struct slice chunk, bool last)
{
    struct store_node *from = context;
    if (chunk.size == 0) {
        end_transfers(from->fixture);
        return;
    }
    uint8_t *copy = (uint8_t *)must_copy(chunk.data, chunk.size);
    if (from->corrupt_chunk_in > 0 && --from->corrupt_chunk_in == 0)
        copy[chunk.size / 2] ^= 1;
    store_receive(other_of(from)->receiver, (struct slice){copy, chunk.size});
    free(copy);
    if (last)
        end_transfer(from);
    else
        store_sender_next(from->sender);
}

static bool is_wanted(const struct store_node *to)
{
    const struct store_snapshot *snapshot = store_received(to->receiver);
    struct store_snapshot_request request;
    if (store_awaited_repair(to->store) == NULL)
        return snapshot->index > agreed_index(to);
    return store_needs_snapshot(to->store, &request) &&
           store_request_is_met(&request, snapshot->index, snapshot->term);
}

static void on_staged(void *context, enum store_staging staging)
{
    struct store_node *to = context;
    if (staging == STAGING_MORE)
        return;
    if (staging == STAGING_COMPLETE && is_wanted(to)) {
        to->applied = store_received(to->receiver)->index;
        to->installing = true;
        store_install(to->receiver);
        to->receiver = NULL;
        world_count(to->fixture->world, "install started");
    }
    end_transfers(to->fixture);
}

void store_node_start_transfer(struct store_node *from)
{
    struct store_node *to = other_of(from);
    follow_term(to);
    store_write(to->store);
    to->receiver = store_receiver_open(to->store, on_staged, to);
    from->sender = store_sender_open(from->store, to->config.node_id, on_chunk, from);
    store_sender_next(from->sender);
}

bool store_node_transfer_ended(void *from)
{
    struct store_node *to = other_of(from);
    return to->receiver == NULL && !to->installing;
}

/* ---- Corruption ---- */

/* Dead files may hold a copy too, so this looks from the newest file back. */
bool store_node_locate(struct store_node *node, uint64_t ref, const char **name, uint64_t *offset)
{
    struct buffer content = {0};
    put_content(node->fixture, ref, &content);
    *name = NULL;
    for (size_t i = 0; disk_file_name(node->machine, i) != NULL; i++) {
        const char *candidate = disk_file_name(node->machine, i);
        const struct buffer *file = disk_file(node->machine, candidate);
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

void store_node_corrupt_record(struct store_node *node, uint64_t ref)
{
    const char *name;
    uint64_t offset = 0;
    assert_true(store_node_locate(node, ref, &name, &offset));
    disk_corrupt(node->machine, name, offset);
}
