#include "tests/unit/support/fsm_fixture.h"

#include "tests/unit/support/consistency.h"
#include "wire/base/alloc.h"
#include "wire/field.h"

#include <stdio.h>
#include <stdlib.h>

enum { CHUNK_BYTES = 200, TURNS_MAX = 100000, TOKEN = 77 };

#define ITEMS(buffer, type) ((type *)(void *)(buffer).data)
#define COUNT(buffer, type) ((buffer).size / sizeof(type))

size_t fixture_entry_count(const struct fsm_fixture *fixture)
{
    return COUNT(fixture->entries, struct fixture_entry);
}

static struct fixture_entry *entry_at(const struct fsm_fixture *fixture, uint64_t index)
{
    assert_in_range(index, 1, fixture_entry_count(fixture));
    return &ITEMS(fixture->entries, struct fixture_entry)[index - 1];
}

struct slice fixture_record(const struct fsm_fixture *fixture, uint64_t ref)
{
    const struct fixture_entry *entry = entry_at(fixture, record_index(ref));
    assert_true(record_position(ref) < COUNT(entry->slices, struct slice));
    return ITEMS(entry->slices, struct slice)[record_position(ref)];
}

static void *on_attached(void *context, uint64_t connection, const struct attached *attached)
{
    const struct fsm_fixture *fixture = context;
    for (size_t i = 0; fixture != NULL && i < COUNT(fixture->clients, void *); i++) {
        struct fixture_client *client = ITEMS(fixture->clients, struct fixture_client *)[i];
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
    ((struct fixture_client *)owner)->attached = false;
}

static void keep_answer(struct fixture_client *client, struct reader *in)
{
    client->refusal = (enum refusal)get_u8(in);
    client->answer.size = 0;
    put_raw(&client->answer, in->at, in->left);
    put_u8(&client->answer, 0);
    client->answer.size--;
}

static void keep_delivery(struct fixture_client *client, struct reader *in, uint64_t ref)
{
    struct fixture_delivery *delivery = must_alloc(sizeof *delivery);
    delivery->consumer = get_varint(in);
    delivery->tag = get_varint(in);
    assert_true(delivery->tag > client->last_tag);
    client->last_tag = delivery->tag;
    put_raw(&delivery->bytes, in->at, in->left);
    fsm_put_stored(&delivery->bytes, fixture_record(client->fixture, ref));
    struct reader copy = reader_of(buffer_slice(&delivery->bytes));
    envelope_get(&copy, &delivery->envelope);
    delivery->topic = get_bytes(&copy);
    assert_true(message_decode(get_rest(&copy), &delivery->message));
    put_raw(&client->deliveries, &delivery, sizeof(void *));
}

static void keep_notice(struct fixture_client *client, struct reader *in)
{
    get_varint(in);
    client->state = (enum consumer_state)get_u8(in);
    get_u8(in);
    get_bytes(in);
    client->notices++;
    for (client->noticed_tags = 0; in->left > 0; client->noticed_tags++)
        get_varint(in);
}

static void keep_frame(struct fixture_client *client, const struct frame *frame, uint64_t ref)
{
    struct reader in = reader_of(frame->payload);
    if (frame->type == FRAME_ANSWER) {
        assert_int_equal(get_varint(&in), client->next_answer);
        client->next_answer++;
        keep_answer(client, &in);
    } else if (frame->type == FRAME_DELIVERY) {
        keep_delivery(client, &in, ref);
    } else if (frame->type == FRAME_ERROR) {
        keep_answer(client, &in);
    } else {
        keep_notice(client, &in);
    }
    assert_false(in.failed);
}

static void on_emit(void *context, void *owner, struct slice bytes, uint64_t ref,
                    uint64_t attempts_ref)
{
    const struct fsm_fixture *fixture = context;
    if (attempts_ref != 0) {
        entry_at(fixture, record_index(attempts_ref))->cold = false;
        assert_int_equal(planner_complete_delivery(fixture->planner, &bytes, attempts_ref),
                         RECORD_READY);
    }
    struct fixture_client *client = owner;
    struct frame frame = {0};
    for (struct reader in = reader_of(bytes); in.left > 0; get_raw(&in, frame.size)) {
        assert_int_equal(frame_find((struct slice){in.at, in.left}, &frame), FRAME_WHOLE);
        if (!client->deaf)
            keep_frame(client, &frame, ref);
    }
}

static void on_read_ahead(void *context, uint64_t ref)
{
    struct fsm_fixture *fixture = context;
    assert_non_null(fixture); /* The mirror is a follower, and must read nothing. */
    fixture_record(fixture, ref);
    fixture->reads_ahead++;
}

static void on_event(void *context, void *owner, bool warning, const char *text)
{
    (void)owner;
    struct fsm_fixture *fixture = context;
    fixture->warnings += warning;
    snprintf(fixture->event.text, sizeof fixture->event.text, "%s", text);
}

static void on_check(void *context, uint64_t token)
{
    if (context != NULL)
        ((struct fsm_fixture *)context)->last_check = token;
}

static const struct fsm_host fsm_host = {on_attached, on_displaced, on_emit, on_read_ahead,
                                         on_event,    on_check,     NULL};

static bool log_begin(void *context, size_t count, size_t bytes)
{
    (void)bytes;
    const struct fsm_fixture *fixture = context;
    return !fixture->full &&
           COUNT(fixture->open.slices, struct slice) + count < RECORDS_PER_ENTRY_MAX;
}

static void log_add(void *context, struct slice head, struct slice tail)
{
    struct fixture_entry *open = &((struct fsm_fixture *)context)->open;
    put_raw(&open->bytes, head.data, head.size);
    put_raw(&open->bytes, tail.data, tail.size);
    put_raw(&open->slices, &(struct slice){.size = head.size + tail.size}, sizeof(struct slice));
}

static size_t log_in_flight(void *context)
{
    return ((struct fsm_fixture *)context)->open.slices.size > 0;
}

static uint64_t log_time_ms(void *context)
{
    return ((struct fsm_fixture *)context)->now_ms;
}

static enum refusal log_check_room(void *context, size_t bytes, struct problem *problem)
{
    (void)bytes;
    uint32_t node = ((struct fsm_fixture *)context)->short_of_disk;
    if (node == 0)
        return REFUSAL_NONE;
    problem_set(problem, "the disk of node %u is nearly full", node);
    return REFUSAL_DISK_FULL;
}

static enum record_state log_record(void *context, uint64_t ref, struct slice *record)
{
    struct fsm_fixture *fixture = context;
    if (ref == fixture->damaged_ref)
        return fixture->damage;
    if (entry_at(fixture, record_index(ref))->cold) {
        put_u64(&fixture->loading, record_index(ref));
        return RECORD_PENDING;
    }
    fixture->reads++;
    *record = fixture_record(fixture, ref);
    return RECORD_READY;
}

static void log_read_ahead(void *context, uint64_t ref)
{
    fixture_record(context, ref);
}

static void log_hold(void *context)
{
    ((struct fsm_fixture *)context)->holds++;
}

static void log_release(void *context)
{
    ((struct fsm_fixture *)context)->holds--;
}

static uint32_t log_common_version(void *context)
{
    return ((struct fsm_fixture *)context)->common_version;
}

static uint64_t log_spare_bytes(void *context)
{
    return ((struct fsm_fixture *)context)->spare_bytes;
}

static struct log_room log_room(void *context)
{
    return ((struct fsm_fixture *)context)->room;
}

static void start_planner(struct fsm_fixture *fixture)
{
    struct log_host log = {fixture,         log_begin,          log_add,
                           log_in_flight,   log_time_ms,        log_check_room,
                           log_record,      log_read_ahead,     log_hold,
                           log_release,     log_common_version, .spare_bytes = log_spare_bytes,
                           .room = log_room};
    fixture->planner = planner_new(fixture->fsm, &log);
}

void fixture_dump(struct fsm_frozen *frozen, size_t size, struct buffer *chunks,
                  struct buffer *live)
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
    fixture_dump(fsm_freeze(fsm), CHUNK_BYTES, &chunks, &live);
    size_t records = fsm->derived.stored_count;
    struct copy copy;
    for (size_t i = 0; i < fsm->queues.count; i++)
        for (uint64_t at = 0;
             message_index_next(&((struct queue *)fsm->queues.items[i])->messages, at, &copy);
             at = copy.sort_key + 1)
            records += copy.attempts_ref != 0;
    for (size_t i = 0; i < fsm->queues.count; i++)
        for (struct retained_walk walk =
                 retained_seek(&((struct queue *)fsm->queues.items[i])->retained, 0);
             !walk.ended; retained_advance(&walk))
            records += 1U + (walk.row.copy.attempts_ref != 0);
    assert_int_equal(COUNT(live, uint64_t), records);
    buffer_release(&live);
    return chunks;
}

static void reload(struct fsm **fsm, struct fsm_fixture *context, const struct buffer *chunks)
{
    uint64_t seed = *fsm != NULL ? (*fsm)->local.hash_seed + 1 : 0;
    fsm_free(*fsm);
    *fsm = fsm_new(&fsm_host, context, seed);
    for (struct reader in = reader_of(buffer_slice(chunks)); in.left > 0;)
        assert_true(fsm_load(*fsm, get_bytes(&in)));
}

static void assert_consistent(const struct fsm *fsm)
{
    const char *fault = consistency_fault(fsm);
    if (fault != NULL)
        fail_msg("the state is inconsistent: %s", fault);
}

static void follow(struct fsm_fixture *fixture, const struct slice *records, size_t count)
{
    assert_true(
        fsm_apply(fixture->mirror, fixture_entry_count(fixture), fixture->now_ms, records, count));
    assert_consistent(fixture->fsm);
    assert_consistent(fixture->mirror);
    struct buffer replayed = snapshot_of(fixture->fsm);
    struct buffer loaded = snapshot_of(fixture->mirror);
    assert_int_equal(replayed.size, loaded.size);
    assert_memory_equal(replayed.data, loaded.data, replayed.size);
    assert_int_equal(fsm_live_bytes(fixture->fsm), fsm_live_bytes(fixture->mirror));
    reload(&fixture->mirror, NULL, &replayed);
    buffer_release(&replayed);
    buffer_release(&loaded);
}

bool fixture_commit(struct fsm_fixture *fixture)
{
    if (fixture->open.slices.size == 0)
        return false;
    planner_seal(fixture->planner);
    struct slice *records = ITEMS(fixture->open.slices, struct slice);
    size_t count = COUNT(fixture->open.slices, struct slice);
    for (size_t i = 0, at = 0; i < count; at += records[i++].size)
        records[i].data = fixture->open.bytes.data + at;
    put_raw(&fixture->entries, &fixture->open, sizeof fixture->open);
    fixture->open = (struct fixture_entry){0};
    assert_true(
        fsm_apply(fixture->fsm, fixture_entry_count(fixture), fixture->now_ms, records, count));
    if (!fixture->unmirrored)
        follow(fixture, records, count);
    return true;
}

bool fixture_turn(struct fsm_fixture *fixture)
{
    bool busy = planner_step(fixture->planner) <= fixture->now_ms || fixture->loading.size > 0;
    for (size_t at = 0; at < fixture->loading.size; at += sizeof(uint64_t))
        entry_at(fixture, load_u64(fixture->loading.data + at))->cold = false;
    fixture->loading.size = 0;
    return fixture_commit(fixture) || busy;
}

void fixture_run(struct fsm_fixture *fixture)
{
    for (size_t turns = 0; fixture_turn(fixture); turns++)
        assert_true(turns < TURNS_MAX);
}

void fixture_advance(struct fsm_fixture *fixture, uint64_t ms)
{
    uint64_t end_ms = fixture->now_ms + ms;
    fixture_run(fixture);
    while (fixture->now_ms < end_ms) {
        fixture->now_ms = lesser(planner_step(fixture->planner), end_ms);
        fixture_run(fixture);
    }
}

void fixture_empty_cache(struct fsm_fixture *fixture)
{
    for (uint64_t index = 1; index <= fixture_entry_count(fixture); index++)
        entry_at(fixture, index)->cold = true;
}

static void entry_release(struct fixture_entry *entry)
{
    buffer_release(&entry->bytes);
    buffer_release(&entry->slices);
}

void fixture_fail_over(struct fsm_fixture *fixture)
{
    entry_release(&fixture->open);
    planner_free(fixture->planner);
    struct buffer chunks = snapshot_of(fixture->fsm);
    reload(&fixture->fsm, fixture, &chunks);
    buffer_release(&chunks);
    for (size_t i = 0; i < COUNT(fixture->clients, void *); i++)
        ITEMS(fixture->clients, struct fixture_client *)[i]->attached = false;
    start_planner(fixture);
    fixture_run(fixture);
}

struct fsm_fixture *fixture_new_at(enum cluster_version version)
{
    struct fsm_fixture *fixture = must_alloc(sizeof *fixture);
    fixture->common_version = version;
    fixture->spare_bytes = 1ULL << 40;
    fixture->now_ms = FIXTURE_START_MS;
    fixture->fsm = fsm_new(&fsm_host, fixture, 1000000);
    fixture->mirror = fsm_new(&fsm_host, NULL, 1);
    start_planner(fixture);
    fixture_run(fixture);
    return fixture;
}

struct fsm_fixture *fixture_new(void)
{
    return fixture_new_at(VERSION_NEWEST);
}

static void client_free(struct fixture_client *client)
{
    for (size_t i = 0; i < COUNT(client->deliveries, void *); i++) {
        struct fixture_delivery *delivery = ITEMS(client->deliveries, struct fixture_delivery *)[i];
        buffer_release(&delivery->bytes);
        free(delivery);
    }
    buffer_release(&client->deliveries);
    buffer_release(&client->answer);
    free(client);
}

void fixture_free(struct fsm_fixture *fixture)
{
    planner_free(fixture->planner);
    assert_int_equal(fixture->holds, 0);
    fsm_free(fixture->fsm);
    fsm_free(fixture->mirror);
    for (size_t i = 0; i < COUNT(fixture->clients, void *); i++)
        client_free(ITEMS(fixture->clients, struct fixture_client *)[i]);
    for (uint64_t index = 1; index <= fixture_entry_count(fixture); index++)
        entry_release(entry_at(fixture, index));
    entry_release(&fixture->open);
    buffer_release(&fixture->entries);
    buffer_release(&fixture->clients);
    buffer_release(&fixture->loading);
    free(fixture);
}

int fixture_setup(void **state)
{
    *state = fixture_new();
    return 0;
}

int fixture_teardown(void **state)
{
    fixture_free(*state);
    return 0;
}

bool fixture_resume(struct fixture_client *client)
{
    struct fsm_fixture *fixture = client->fixture;
    fsm_disown(fixture->fsm, client->caller.session, client);
    client->caller.connection = ++fixture->last_connection;
    client->deaf = false;
    struct attach attach = {client->caller.session,    TOKEN,
                            ++client->attempt,         client->next_answer,
                            client->last_tag,          slice_of(client->name),
                            .gateway = client->gateway};
    assert_true(planner_attach(fixture->planner, &client->caller, &attach));
    fixture_run(fixture);
    return client->attached;
}

struct fixture_client *fixture_connect(struct fsm_fixture *fixture, const char *name)
{
    struct fixture_client *client = must_alloc(sizeof *client);
    *client = (struct fixture_client){.fixture = fixture, .name = name, .next_answer = 1};
    put_raw(&fixture->clients, &client, sizeof(void *));
    assert_true(fixture_resume(client));
    return client;
}

void fixture_disconnect(struct fixture_client *client, bool by_client)
{
    fsm_disown(client->fixture->fsm, client->caller.session, client);
    client->attached = false;
    planner_forget(client->fixture->planner, client->caller.connection, true);
    assert_true(planner_detach(client->fixture->planner, &client->caller, by_client));
    fixture_run(client->fixture);
}

void fixture_submit(struct fixture_client *client, enum frame_type type, struct buffer *operation)
{
    uint64_t number = client->next_number++;
    struct request request = {type, number, lesser(client->next_answer, number),
                              buffer_slice(operation)};
    enum plan plan;
    for (size_t turns = 0;
         (plan = planner_request(client->fixture->planner, &client->caller, &request)) == PLAN_WAIT;
         fixture_turn(client->fixture))
        assert_true(turns++ < TURNS_MAX);
    assert_int_equal(plan, PLAN_DONE);
    buffer_release(operation);
}

enum refusal fixture_request(struct fixture_client *client, enum frame_type type,
                             struct buffer *operation)
{
    fixture_submit(client, type, operation);
    fixture_run(client->fixture);
    assert_true(client->deaf || client->next_answer == client->next_number);
    return client->refusal;
}

enum refusal fixture_call_encoded(struct fixture_client *client, const struct call *call)
{
    struct buffer bytes = {0};
    if (verb_kind_of(call->verb) == VERB_IS_NUMBERED) {
        call_put(&bytes, call);
        return fixture_request(client, FRAME_ADMIN, &bytes);
    }
    for (size_t turns = 0;
         planner_query(client->fixture->planner, &client->caller, call, &bytes) == PLAN_WAIT;
         fixture_turn(client->fixture))
        assert_true(turns++ < TURNS_MAX);
    struct reader in = reader_of(buffer_slice(&bytes));
    keep_answer(client, &in);
    buffer_release(&bytes);
    return client->refusal;
}

enum refusal fixture_call(struct fixture_client *client, const char *verb, ...)
{
    struct buffer fields = {0};
    va_list arguments;
    va_start(arguments, verb);
    for (const char *name; (name = va_arg(arguments, const char *)) != NULL;)
        field_put_string(&fields, name, slice_of(va_arg(arguments, const char *)));
    va_end(arguments);
    fixture_call_encoded(client, &(struct call){slice_of(verb), buffer_slice(&fields)});
    buffer_release(&fields);
    return client->refusal;
}

const struct fixture_delivery *fixture_take(struct fixture_client *client)
{
    if (client->taken == COUNT(client->deliveries, void *))
        return NULL;
    return ITEMS(client->deliveries, struct fixture_delivery *)[client->taken++];
}
