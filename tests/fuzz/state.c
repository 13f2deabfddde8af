/* What becomes the state machine's state: snapshots, and backups with their files. */
#include "client/admin/backup_file.h"
#include "tests/fuzz/target.h"
#include "tests/unit/support/steps.h"
#include "wire/field.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DELIVERIES_MAX = 20 };

/* A client of a state that has something of every kind. */
static struct fixture_client *furnish(struct fsm_fixture *fixture)
{
    struct fixture_client *client = fixture_connect(fixture, "app");
    step_policy(client, "q.>", "dedupe-window", "1m");
    step_subscribe(client, "t.*", "q", "JMSPriority > 1");
    step_send(client, "plain", "m");
    step_consume_with(client, (struct consume){0, CONSUME_ONCE, 2, 0, slice_of("q"), {0}});
    for (size_t i = 0; i < 4; i++)
        step_send_message(client, "q", message_with_header("m", HEADER_GROUP, i > 1 ? "g" : ""));
    step_reject(client, fixture_take(client));
    step_roll_back(client, fixture_take(client), "why");
    struct message timed = message_with_header("m", HEADER_DEDUPE_ID, "k");
    timed.has_ttl = true;
    timed.ttl_ms = timed.delay_ms = 2 * SECOND;
    step_publish(client, "t.a", timed);
    step_send_message(client, "q", timed);
    return client;
}

static bool run_snapshots(struct slice input)
{
    struct fsm *fsm = fsm_new(&(struct fsm_host){0}, NULL, 0);
    bool loaded = fsm_load(fsm, input);
    if (loaded) {
        struct buffer dumped = {0};
        fixture_dump(fsm_freeze(fsm), 100, &dumped, &dumped);
        buffer_release(&dumped);
    }
    fsm_free(fsm);
    return loaded;
}

static void seed_snapshots(struct buffer *seeds)
{
    struct fsm_fixture *fixture = fixture_new();
    furnish(fixture);
    struct buffer live = {0};
    fixture_dump(fsm_freeze(fixture->fsm), SIZE_MAX, seeds, &live);
    buffer_release(&live);
    fixture_free(fixture);
}

const struct fuzz_target fuzz_snapshots = {"snapshots", run_snapshots, seed_snapshots};

static bool restore(struct fixture_client *client, struct slice chunks)
{
    for (struct reader in = reader_of(chunks); in.left > 0 && client->refusal == REFUSAL_NONE;) {
        struct buffer fields = {0};
        field_put_bytes(&fields, "data", FIELD_BYTES, get_bytes(&in));
        fixture_call_encoded(client, &(struct call){slice_of("restore"), buffer_slice(&fields)});
        buffer_release(&fields);
    }
    return client->refusal == REFUSAL_NONE &&
           fixture_call(client, "restore", "finish", "true", NULL) == REFUSAL_NONE;
}

/* Whatever is restored must work, and the rig checks that it survives snapshots. */
static bool run_backups(struct slice input)
{
    struct fsm_fixture *fixture = fixture_new();
    struct fixture_client *client = fixture_connect(fixture, "app");
    bool restored = restore(client, input);
    if (restored) {
        fixture_call(client, "queue.list", NULL);
        fixture_call(client, "peek", "queue", "q", NULL);
        fixture_call(client, "redrive", "queue", "DLQ.q", NULL);
        step_try(client, FRAME_PUBLISH, "t.a", message_with_header("m", HEADER_DEDUPE_ID, "k"));
        struct buffer operation = {0};
        consume_put(&operation, &(struct consume){.prefetch = 2, .queue = slice_of("q")});
        fixture_request(client, FRAME_CONSUME, &operation);
        const struct fixture_delivery *delivery;
        for (size_t i = 0; i < DELIVERIES_MAX && (delivery = fixture_take(client)) != NULL; i++)
            step_roll_back(client, delivery, "again");
    }
    fixture_disconnect(client, true);
    fixture->now_ms += 2 * HOUR;
    fixture_run(fixture);
    REQUIRE(restored || fixture->fsm->derived.stored_count == 0);
    fixture_free(fixture);
    return restored;
}

static void seed_backups(struct buffer *seeds)
{
    struct fsm_fixture *fixture = fixture_new();
    struct fixture_client *client = furnish(fixture);
    struct buffer chunks = {0};
    struct buffer arguments = {0};
    struct slice cursor;
    do {
        struct call call = {slice_of("backup"), buffer_slice(&arguments)};
        REQUIRE(fixture_call_encoded(client, &call) == REFUSAL_NONE);
        struct reader rows = reader_of(buffer_slice(&client->answer));
        cursor = get_bytes(&rows);
        for (struct field data; field_find(get_bytes(&rows), slice_of("data"), &data);)
            put_bytes(&chunks, data.bytes);
        arguments.size = 0;
        field_put_string(&arguments, "cursor", cursor);
    } while (cursor.size > 0);
    fuzz_seed(seeds, &chunks);
    buffer_release(&arguments);
    fixture_free(fixture);
}

const struct fuzz_target fuzz_backups = {"backups", run_backups, seed_backups};

static bool run_backup_files(struct slice input)
{
    int descriptor = memfd_create("backup", 0);
    REQUIRE(descriptor >= 0 && write(descriptor, input.data, input.size) == (ssize_t)input.size);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    struct backup_file file = {.path = path};
    struct slice chunk;
    if (backup_file_open(&file))
        while (backup_file_read(&file, &chunk))
            REQUIRE(chunk.size < input.size);
    bool whole = !file.failed;
    backup_file_close(&file);
    close(descriptor);
    return whole;
}

static void seed_backup_files(struct buffer *seeds)
{
    char path[] = "/tmp/raftq-fuzz-XXXXXX";
    int descriptor = mkstemp(path);
    REQUIRE(descriptor >= 0);
    close(descriptor);
    struct backup_file file = {.path = path};
    REQUIRE(backup_file_create(&file) && backup_file_write(&file, slice_of("a chunk")) &&
            backup_file_write(&file, slice_of("another")) && backup_file_finish(&file, 2));
    backup_file_close(&file);
    uint8_t bytes[1024];
    FILE *written = fopen(path, "rb");
    REQUIRE(written != NULL);
    put_bytes(seeds, (struct slice){bytes, fread(bytes, 1, sizeof bytes, written)});
    fclose(written);
    unlink(path);
}

const struct fuzz_target fuzz_backup_files = {"backup-files", run_backup_files, seed_backup_files};
