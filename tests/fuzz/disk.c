/* What the store reads: the files of a data directory, and the chunks of a snapshot transfer. */
#include "tests/fuzz/target.h"
#include "tests/unit/support/store_fixture.h"
#include "wire/base/alloc.h"

enum { SAMPLE_ENTRIES = 120, RUN_MS = 1100, PATIENCE_MS = 10000, CHUNKS_MAX = 200 };

/* A store whose host keeps nothing. */
struct inspector {
    struct world *world;
    struct machine *machine;
    struct store *store;
    struct store_sender *sender;
    struct store_receiver *receiver;
    struct buffer chunks;
    bool installed;
};

/* A directory with a snapshot, compacted records and a log. It is made once. */
static struct store_node *sample(void)
{
    static struct store_fixture *fixture;
    if (fixture == NULL) {
        fixture = store_fixture_new(1);
        fixture->workload = (struct store_workload){4, 40, 10, 20, 0};
        fixture->nodes->config.tuning.segment_bytes = 32 << 10;
        fixture->nodes->config.tuning.snapshot_bytes = 8 << 10;
        fixture->nodes->config.tuning.trailing_bytes = 1 << 10;
        REQUIRE(store_node_boot(fixture->nodes));
        store_node_log(fixture->nodes, SAMPLE_ENTRIES);
        world_run_for(fixture->world, PATIENCE_MS);
        store_node_log(fixture->nodes, 3);
        REQUIRE(fixture->nodes->snapshot_count > 0);
        machine_stop(fixture->nodes->machine, STOP_KILL);
    }
    return fixture->nodes;
}

static void pass(void *context)
{
    (void)context;
}

static void pass_number(void *context, uint64_t number)
{
    (void)context;
    (void)number;
}

static uint64_t ask_nobody(void *context, const struct store_entry_request *request)
{
    (void)context, (void)request;
    return 0;
}

static void describe(void *context, struct store_snapshot *snapshot)
{
    (void)context;
    snapshot->configuration = slice_of("members");
}

static void note_installed(void *context)
{
    ((struct inspector *)context)->installed = true;
}

static void *freeze(void *context)
{
    return context;
}

static bool dump(void *context, void *frozen, size_t size, struct buffer *chunk,
                 struct buffer *live)
{
    (void)context, (void)frozen, (void)size, (void)live;
    put_u8(chunk, 0);
    return false;
}

static void thaw(void *context, void *frozen)
{
    REQUIRE(context == frozen);
}

/* So large that no snapshot would pay. */
static uint64_t live_bytes(void *context)
{
    (void)context;
    return UINT32_MAX;
}

/* Copies the bytes, so that a sanitizer checks them. */
static bool read_bytes(void *context, struct slice bytes)
{
    (void)context;
    struct buffer copy = {0};
    put_raw(&copy, bytes.data, bytes.size);
    buffer_release(&copy);
    return true;
}

static void start(void *context, struct io *io)
{
    static const struct store_events events = {pass_number, pass_number,    ask_nobody, describe,
                                               pass,        note_installed, pass,       pass};
    static const struct replica_host host = {.freeze = freeze,
                                             .dump = dump,
                                             .thaw = thaw,
                                             .live_bytes = live_bytes,
                                             .reset = pass,
                                             .load = read_bytes};
    struct store_config config = {1,       sample()->config.tuning, &events, context, &host,
                                  context, .has_peers = true};
    config.tuning.scrub_bytes_per_s = 1 << 20;
    struct problem problem;
    ((struct inspector *)context)->store = store_open(io, &config, &problem);
}

static void stop(void *context)
{
    struct inspector *inspector = context;
    if (inspector->store != NULL)
        store_free(inspector->store);
}

static void inspector_open(struct inspector *inspector)
{
    static const struct machine_program program = {.start = start, .stop = stop};
    *inspector = (struct inspector){.world = world_new(1)};
    inspector->machine = machine_new(inspector->world, "a:1", &program, inspector);
}

/* Asks for every entry and every record of the sample, twice, as the first time only starts reads.
 */
static void read_all(struct inspector *inspector)
{
    struct store *store = inspector->store;
    for (size_t round = 0; round < 2 && machine_running(inspector->machine); round++) {
        for (uint64_t index = store_first_index(store); index <= store_last_index(store); index++)
            store_entry(store, index);
        for (size_t i = 0; i < store_node_live_count(sample()); i++) {
            uint64_t ref = store_node_live_ref(sample(), i);
            struct slice record;
            if (record_index(ref) <= store_snapshot(store)->index &&
                store_record(store, ref, &record) == RECORD_READY)
                read_bytes(NULL, record);
        }
        world_run_for(inspector->world, RUN_MS);
    }
}

static void copy_sample(struct machine *to)
{
    const char *name;
    for (size_t i = 0; (name = disk_file_name(sample()->machine, i)) != NULL; i++) {
        struct slice content = buffer_slice(disk_file(sample()->machine, name));
        struct io_file *file;
        REQUIRE(io_open(machine_io(to), name, IO_CREATE, &file) == 0);
        REQUIRE(io_write(file, 0, &content, 1) == 0);
        io_file_close(file);
    }
}

/* The files are too large to be the input, which is changes to them: each a file, a block, an
 * offset, and bytes to put there; with none, the file is cut off. */
static void change_files(struct machine *machine, struct slice changes)
{
    for (struct reader in = reader_of(changes); in.left > 0;) {
        const char *name = disk_file_name(machine, get_u8(&in));
        size_t offset = (size_t)get_u8(&in) * IO_BLOCK;
        offset += get_varint(&in) % IO_BLOCK;
        struct slice bytes = get_bytes(&in);
        struct buffer *file = name != NULL ? disk_file(machine, name) : NULL;
        if (in.failed || file == NULL || offset + bytes.size > file->size)
            continue;
        if (bytes.size > 0) {
            memcpy(file->data + offset, bytes.data, bytes.size);
            continue;
        }
        struct io_file *cut;
        REQUIRE(io_open(machine_io(machine), name, 0, &cut) == 0 && io_truncate(cut, offset) == 0);
        io_file_close(cut);
    }
}

static bool run_segments(struct slice input)
{
    struct inspector inspector;
    inspector_open(&inspector);
    copy_sample(inspector.machine);
    change_files(inspector.machine, input);
    bool sound = machine_boot(inspector.machine) && inspector.store != NULL &&
                 store_damage(inspector.store) == NULL;
    if (sound)
        read_all(&inspector);
    world_free(inspector.world);
    return sound;
}

/* For each file, the starts of its first and last blocks as they are. */
static void seed_segments(struct buffer *seeds)
{
    const char *name;
    for (size_t i = 0; (name = disk_file_name(sample()->machine, i)) != NULL; i++) {
        const struct buffer *file = disk_file(sample()->machine, name);
        struct buffer input = {0};
        for (size_t at = 0; at < file->size; at += IO_BLOCK) {
            if (at / IO_BLOCK > 1 && at + 2 * IO_BLOCK < file->size)
                continue;
            put_raw(&input, (uint8_t[]){(uint8_t)i, (uint8_t)(at / IO_BLOCK), 0}, 3);
            put_bytes(&input, (struct slice){file->data + at, lesser(file->size - at, 200)});
        }
        if (input.size > 0)
            fuzz_seed(seeds, &input);
    }
}

const struct fuzz_target fuzz_segments = {"segments", run_segments, seed_segments};

static void on_staged(void *context, enum store_staging staging)
{
    struct inspector *inspector = context;
    if (staging == STAGING_MORE)
        return;
    if (staging == STAGING_COMPLETE && store_received(inspector->receiver)->index > 0)
        store_install(inspector->receiver);
    else
        store_receiver_close(inspector->receiver);
    inspector->receiver = NULL;
}

static bool run_transfers(struct slice input)
{
    struct inspector inspector;
    inspector_open(&inspector);
    REQUIRE(machine_boot(inspector.machine));
    store_save_meta(inspector.store, &(struct store_meta){.node_id = 1, .incarnation = 1});
    store_write(inspector.store);
    inspector.receiver = store_receiver_open(inspector.store, on_staged, &inspector);
    struct reader in = reader_of(input);
    for (size_t count = 0; in.left > 0 && count < CHUNKS_MAX; count++)
        store_receive(inspector.receiver, get_bytes(&in));
    world_run_for(inspector.world, RUN_MS);
    if (inspector.installed)
        read_all(&inspector);
    world_free(inspector.world);
    return inspector.installed;
}

static void keep_chunk(void *context, struct slice chunk, bool last)
{
    struct inspector *inspector = context;
    REQUIRE(chunk.size > 0);
    put_bytes(&inspector->chunks, chunk);
    if (!last)
        store_sender_next(inspector->sender);
}

static void seed_transfers(struct buffer *seeds)
{
    struct inspector inspector;
    inspector_open(&inspector);
    copy_sample(inspector.machine);
    REQUIRE(machine_boot(inspector.machine) && inspector.store != NULL);
    inspector.sender = store_sender_open(inspector.store, 2, keep_chunk, &inspector);
    store_sender_next(inspector.sender);
    world_run_for(inspector.world, PATIENCE_MS);
    world_free(inspector.world);
    fuzz_seed(seeds, &inspector.chunks);
}

const struct fuzz_target fuzz_transfers = {"transfers", run_transfers, seed_transfers};
