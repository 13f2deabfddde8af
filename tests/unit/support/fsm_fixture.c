#include "tests/unit/support/fsm_fixture.h"

#include "wire/base/alloc.h"
#include "wire/field.h"

#include <stdio.h>
#include <stdlib.h>

enum { CHUNK_BYTES = 200, TURNS_MAX = 100000, TOKEN = 77 };

#define ITEMS(buffer, type) ((type *)(void *)(buffer).data)
#define COUNT(buffer, type) ((buffer).size / sizeof(type))

size_t rig_entry_count(const struct rig *rig)
{
    return COUNT(rig->entries, struct rig_entry);
}

static struct rig_entry *entry_at(const struct rig *rig, uint64_t index)
{
    assert_in_range(index, 1, rig_entry_count(rig));
    return &ITEMS(rig->entries, struct rig_entry)[index - 1];
}

struct slice rig_record(const struct rig *rig, uint64_t ref)
{
    const struct rig_entry *entry = entry_at(rig, record_index(ref));
    assert_true(record_position(ref) < COUNT(entry->slices, struct slice));
    return ITEMS(entry->slices, struct slice)[record_position(ref)];
}

static void *on_attached(void *context, uint64_t connection, const struct attached *attached)
{
    const struct rig *rig = context;
    for (size_t i = 0; rig != NULL && i < COUNT(rig->clients, void *); i++) {
        struct rig_client *client = ITEMS(rig->clients, struct rig_client *)[i];
        if (client->caller.connection != connection)
            continue;
        client->attached = attached->session != 0;
        if (client->attached) {
            client->caller.session = attached->session;
            client->next_number = attached->next_number;
        }
        return client;
    }
    return NULL;
}

static void on_displaced(void *context, void *owner)
{
    (void)context;
    ((struct rig_client *)owner)->attached = false;
}

static void keep_answer(struct rig_client *client, struct reader *in)
{
    client->refusal = (enum refusal)get_u8(in);
    client->answer.size = 0;
    put_raw(&client->answer, in->at, in->left);
    put_u8(&client->answer, 0);
    client->answer.size--;
}

static void keep_delivery(struct rig_client *client, struct reader *in, uint64_t ref)
{
    struct rig_delivery *delivery = must_alloc(sizeof *delivery);
    delivery->consumer = get_varint(in);
    delivery->tag = get_varint(in);
    assert_true(delivery->tag > client->last_tag);
    client->last_tag = delivery->tag;
    put_raw(&delivery->bytes, in->at, in->left);
    fsm_put_stored(&delivery->bytes, rig_record(client->rig, ref));
    struct reader copy = reader_of(buffer_slice(&delivery->bytes));
    envelope_get(&copy, &delivery->envelope);
    delivery->topic = get_bytes(&copy);
    assert_true(message_decode(get_rest(&copy), &delivery->message));
    put_raw(&client->deliveries, &delivery, sizeof(void *));
}

static void keep_notice(struct rig_client *client, struct reader *in)
{
    get_varint(in);
    client->state = (enum consumer_state)get_u8(in);
    get_u8(in);
    get_bytes(in);
    client->notices++;
    for (client->noticed_tags = 0; in->left > 0; client->noticed_tags++)
        get_varint(in);
}

static void on_emit(void *context, void *owner, struct slice bytes, uint64_t ref)
{
    (void)context;
    struct rig_client *client = owner;
    struct frame frame = {0};
    assert_int_equal(frame_find(bytes, &frame), FRAME_WHOLE);
    struct reader in = reader_of(frame.payload);
    if (client->deaf)
        return;
    if (frame.type == FRAME_ANSWER) {
        assert_int_equal(get_varint(&in), client->next_answer);
        client->next_answer++;
        keep_answer(client, &in);
    } else if (frame.type == FRAME_DELIVERY) {
        keep_delivery(client, &in, ref);
    } else {
        keep_notice(client, &in);
    }
    assert_false(in.failed);
}

static void on_foresee(void *context, uint64_t ref)
{
    struct rig *rig = context;
    assert_non_null(rig); /* The mirror is a follower, and must read nothing. */
    rig_record(rig, ref);
    rig->foreseen++;
}

static void on_event(void *context, void *owner, bool warning, const char *text)
{
    (void)owner;
    struct rig *rig = context;
    rig->warnings += warning;
    snprintf(rig->event.text, sizeof rig->event.text, "%s", text);
}

static void on_check(void *context, uint64_t token)
{
    if (context != NULL)
        ((struct rig *)context)->last_check = token;
}

static const struct fsm_host fsm_host = {on_attached, on_displaced, on_emit,
                                         on_foresee,  on_event,     on_check};

static bool log_begin(void *context, size_t count, size_t bytes)
{
    (void)bytes;
    const struct rig *rig = context;
    return !rig->full && COUNT(rig->open.slices, struct slice) + count < RECORDS_PER_ENTRY_MAX;
}

static void log_add(void *context, struct slice head, struct slice tail)
{
    struct rig_entry *open = &((struct rig *)context)->open;
    put_raw(&open->bytes, head.data, head.size);
    put_raw(&open->bytes, tail.data, tail.size);
    put_raw(&open->slices, &(struct slice){.size = head.size + tail.size}, sizeof(struct slice));
}

static size_t log_in_flight(void *context)
{
    return ((struct rig *)context)->open.slices.size > 0;
}

static uint64_t log_time_ms(void *context)
{
    return ((struct rig *)context)->now_ms;
}

static uint32_t log_short_of_disk(void *context)
{
    return ((struct rig *)context)->short_of_disk;
}

static enum record_state log_record(void *context, uint64_t ref, struct slice *record)
{
    struct rig *rig = context;
    if (entry_at(rig, record_index(ref))->cold) {
        put_u64(&rig->loading, record_index(ref));
        return RECORD_PENDING;
    }
    *record = rig_record(rig, ref);
    return RECORD_READY;
}

static void log_read_ahead(void *context, uint64_t ref)
{
    rig_record(context, ref);
}

static void log_hold(void *context)
{
    ((struct rig *)context)->holds++;
}

static void log_release(void *context)
{
    ((struct rig *)context)->holds--;
}

static const struct planner_host planner_host = {
    log_begin,  log_add,        log_in_flight, log_time_ms, log_short_of_disk,
    log_record, log_read_ahead, log_hold,      log_release,
};

void rig_dump(struct fsm_frozen *frozen, size_t size, struct buffer *chunks, struct buffer *live)
{
    struct buffer chunk = {0};
    for (bool more = true; more; chunk.size = 0) {
        more = fsm_dump(frozen, size, &chunk, live);
        put_bytes(chunks, buffer_slice(&chunk));
    }
    buffer_release(&chunk);
    fsm_thaw(frozen);
}

static struct buffer snapshot_of(struct fsm *fsm)
{
    struct buffer chunks = {0};
    struct buffer live = {0};
    rig_dump(fsm_freeze(fsm), CHUNK_BYTES, &chunks, &live);
    assert_int_equal(COUNT(live, uint64_t), fsm->stored_count);
    buffer_release(&live);
    return chunks;
}

static void reload(struct fsm **fsm, struct rig *context, const struct buffer *chunks)
{
    uint64_t seed = *fsm != NULL ? (*fsm)->hash_seed + 1 : 0;
    fsm_free(*fsm);
    *fsm = fsm_new(&fsm_host, context, seed);
    for (struct reader in = reader_of(buffer_slice(chunks)); in.left > 0;)
        assert_true(fsm_load(*fsm, get_bytes(&in)));
}

static void follow(struct rig *rig, const struct slice *records, size_t count)
{
    assert_true(fsm_apply(rig->mirror, rig_entry_count(rig), rig->now_ms, records, count));
    struct buffer replayed = snapshot_of(rig->fsm);
    struct buffer loaded = snapshot_of(rig->mirror);
    assert_int_equal(replayed.size, loaded.size);
    assert_memory_equal(replayed.data, loaded.data, replayed.size);
    assert_int_equal(fsm_live_bytes(rig->fsm), fsm_live_bytes(rig->mirror));
    reload(&rig->mirror, NULL, &replayed);
    buffer_release(&replayed);
    buffer_release(&loaded);
}

bool rig_commit(struct rig *rig)
{
    if (rig->open.slices.size == 0)
        return false;
    planner_seal(rig->planner);
    struct slice *records = ITEMS(rig->open.slices, struct slice);
    size_t count = COUNT(rig->open.slices, struct slice);
    for (size_t i = 0, at = 0; i < count; at += records[i++].size)
        records[i].data = rig->open.bytes.data + at;
    put_raw(&rig->entries, &rig->open, sizeof rig->open);
    rig->open = (struct rig_entry){0};
    assert_true(fsm_apply(rig->fsm, rig_entry_count(rig), rig->now_ms, records, count));
    if (!rig->unmirrored)
        follow(rig, records, count);
    return true;
}

bool rig_turn(struct rig *rig)
{
    bool busy = planner_step(rig->planner) <= rig->now_ms || rig->loading.size > 0;
    for (size_t at = 0; at < rig->loading.size; at += sizeof(uint64_t))
        entry_at(rig, load_u64(rig->loading.data + at))->cold = false;
    rig->loading.size = 0;
    return rig_commit(rig) || busy;
}

void rig_run(struct rig *rig)
{
    for (size_t turns = 0; rig_turn(rig); turns++)
        assert_true(turns < TURNS_MAX);
}

void rig_advance(struct rig *rig, uint64_t ms)
{
    uint64_t end_ms = rig->now_ms + ms;
    rig_run(rig);
    while (rig->now_ms < end_ms) {
        rig->now_ms = lesser(planner_step(rig->planner), end_ms);
        rig_run(rig);
    }
}

void rig_chill(struct rig *rig)
{
    for (uint64_t index = 1; index <= rig_entry_count(rig); index++)
        entry_at(rig, index)->cold = true;
}

static void entry_release(struct rig_entry *entry)
{
    buffer_release(&entry->bytes);
    buffer_release(&entry->slices);
}

void rig_fail_over(struct rig *rig)
{
    entry_release(&rig->open);
    planner_free(rig->planner);
    struct buffer chunks = snapshot_of(rig->fsm);
    reload(&rig->fsm, rig, &chunks);
    buffer_release(&chunks);
    for (size_t i = 0; i < COUNT(rig->clients, void *); i++)
        ITEMS(rig->clients, struct rig_client *)[i]->attached = false;
    rig->planner = planner_new(rig->fsm, &planner_host, rig);
    rig_run(rig);
}

struct rig *rig_new(void)
{
    struct rig *rig = must_alloc(sizeof *rig);
    rig->now_ms = RIG_START_MS;
    rig->fsm = fsm_new(&fsm_host, rig, 1000000);
    rig->mirror = fsm_new(&fsm_host, NULL, 1);
    rig->planner = planner_new(rig->fsm, &planner_host, rig);
    rig_run(rig);
    return rig;
}

static void client_free(struct rig_client *client)
{
    for (size_t i = 0; i < COUNT(client->deliveries, void *); i++) {
        struct rig_delivery *delivery = ITEMS(client->deliveries, struct rig_delivery *)[i];
        buffer_release(&delivery->bytes);
        free(delivery);
    }
    buffer_release(&client->deliveries);
    buffer_release(&client->answer);
    free(client);
}

void rig_free(struct rig *rig)
{
    planner_free(rig->planner);
    assert_int_equal(rig->holds, 0);
    fsm_free(rig->fsm);
    fsm_free(rig->mirror);
    for (size_t i = 0; i < COUNT(rig->clients, void *); i++)
        client_free(ITEMS(rig->clients, struct rig_client *)[i]);
    for (uint64_t index = 1; index <= rig_entry_count(rig); index++)
        entry_release(entry_at(rig, index));
    entry_release(&rig->open);
    buffer_release(&rig->entries);
    buffer_release(&rig->clients);
    buffer_release(&rig->loading);
    free(rig);
}

int rig_setup(void **state)
{
    *state = rig_new();
    return 0;
}

int rig_teardown(void **state)
{
    rig_free(*state);
    return 0;
}

bool rig_resume(struct rig_client *client)
{
    struct rig *rig = client->rig;
    fsm_disown(rig->fsm, client->caller.session, client);
    client->caller.connection = ++rig->last_connection;
    client->deaf = false;
    struct attach attach = {client->caller.session, TOKEN,
                            ++client->attempt,      client->next_answer,
                            client->last_tag,       slice_of(client->name)};
    assert_true(planner_attach(rig->planner, &client->caller, &attach));
    rig_run(rig);
    return client->attached;
}

struct rig_client *rig_connect(struct rig *rig, const char *name)
{
    struct rig_client *client = must_alloc(sizeof *client);
    *client = (struct rig_client){.rig = rig, .name = name, .next_answer = 1};
    put_raw(&rig->clients, &client, sizeof(void *));
    assert_true(rig_resume(client));
    return client;
}

void rig_disconnect(struct rig_client *client, bool by_client)
{
    fsm_disown(client->rig->fsm, client->caller.session, client);
    client->attached = false;
    planner_forget(client->rig->planner, client->caller.connection);
    assert_true(planner_detach(client->rig->planner, &client->caller, by_client));
    rig_run(client->rig);
}

void rig_submit(struct rig_client *client, enum frame_type type, struct buffer *operation)
{
    uint64_t number = client->next_number++;
    struct request request = {type, number, lesser(client->next_answer, number),
                              buffer_slice(operation)};
    enum plan plan;
    for (size_t turns = 0;
         (plan = planner_request(client->rig->planner, &client->caller, &request)) == PLAN_WAIT;
         rig_turn(client->rig))
        assert_true(turns++ < TURNS_MAX);
    assert_int_equal(plan, PLAN_DONE);
    buffer_release(operation);
}

enum refusal rig_request(struct rig_client *client, enum frame_type type, struct buffer *operation)
{
    rig_submit(client, type, operation);
    rig_run(client->rig);
    assert_true(client->deaf || client->next_answer == client->next_number);
    return client->refusal;
}

enum refusal rig_call_encoded(struct rig_client *client, const struct call *call)
{
    struct buffer bytes = {0};
    if (verb_is_numbered(call->verb)) {
        call_put(&bytes, call);
        return rig_request(client, FRAME_ADMIN, &bytes);
    }
    for (size_t turns = 0;
         planner_query(client->rig->planner, &client->caller, call, &bytes) == PLAN_WAIT;
         rig_turn(client->rig))
        assert_true(turns++ < TURNS_MAX);
    struct reader in = reader_of(buffer_slice(&bytes));
    keep_answer(client, &in);
    buffer_release(&bytes);
    return client->refusal;
}

enum refusal rig_call(struct rig_client *client, const char *verb, ...)
{
    struct buffer fields = {0};
    va_list arguments;
    va_start(arguments, verb);
    for (const char *name; (name = va_arg(arguments, const char *)) != NULL;)
        field_put_string(&fields, name, slice_of(va_arg(arguments, const char *)));
    va_end(arguments);
    rig_call_encoded(client, &(struct call){slice_of(verb), buffer_slice(&fields)});
    buffer_release(&fields);
    return client->refusal;
}

const struct rig_delivery *rig_take(struct rig_client *client)
{
    if (client->taken == COUNT(client->deliveries, void *))
        return NULL;
    return ITEMS(client->deliveries, struct rig_delivery *)[client->taken++];
}
