/* Frames on their way to a client, in order. A delivery waits here without its body, which is
 * fetched only when the socket can take it: a consumer that does not read costs almost nothing. */
#include "node/server/internal.h"
#include "wire/base/invariant.h"

enum {
    HEAD_BYTES = 20,          /* Of an item: its two references and its size. */
    WRITE_BYTES = 256 << 10,  /* Gathered for one write; small enough to stay in the CPU's cache. */
    TURN_BYTES = 4 << 20,     /* Written to one connection before others have their turn. */
    FULL_BYTES = 4 << 20,     /* More than the answers of a whole window, and a full prefetch. */
    KEPT_BYTES = 128 << 10,   /* An empty outbox keeps no more memory than this. */
    FLUSHES_AT_ONCE = 256,    /* Each is a system call, and heartbeats wait meanwhile. */
    READ_AHEAD_FRAMES = 4096, /* Looked at behind one whose record is being read. */
};

/* In place of a reference: the delivery is being withdrawn, since its body is damaged. */
#define REF_WITHDRAWN UINT64_MAX

enum gathered { GATHERED_ALL, GATHERED_ENOUGH, GATHERED_STALLED };

struct outbox_item {
    uint64_t ref, attempts_ref;
    struct slice frame; /* Without a reference, it may be several. */
};

static struct outbox_item item_at(const struct buffer *outbox, size_t offset)
{
    const uint8_t *head = outbox->data + offset;
    return (struct outbox_item){
        load_u64(head), load_u64(head + 8), {head + HEAD_BYTES, load_u32(head + 16)}};
}

static uint64_t delivery_tag(struct slice frame)
{
    struct reader in = reader_of(frame);
    get_raw(&in, FRAME_SIZE_BYTES + 1);
    get_varint(&in);
    return get_varint(&in);
}

void outbox_put(struct connection *connection, struct slice frame, uint64_t ref,
                uint64_t attempts_ref)
{
    struct server *server = connection->server;
    INVARIANT(connection->state != CONNECTION_CLOSED && connection->state != CONNECTION_RELAYED);
    if (ref != 0 && server->late_index > connection->late_index) {
        connection->late_index = server->late_index;
        planner_deliveries_late(server->planner, connection->caller.connection, delivery_tag(frame),
                                connection->stalled_tag == 0);
    }
    uint8_t *head = buffer_room(&connection->outbox, HEAD_BYTES + frame.size);
    connection->outbox.size += HEAD_BYTES + frame.size;
    store_u64(head, ref);
    store_u64(head + 8, attempts_ref);
    store_u32(head + 16, (uint32_t)frame.size);
    memcpy(head + HEAD_BYTES, frame.data, frame.size);
    if (list_empty(&connection->outbox_link))
        list_append(&server->outboxes, &connection->outbox_link);
}

bool outbox_is_full(const struct connection *connection)
{
    return connection->outbox.size - connection->outbox_start > FULL_BYTES;
}

static void read_ahead(struct connection *connection)
{
    size_t offset = connection->outbox_start;
    uint64_t last_index = 0;
    for (size_t i = 0; i < READ_AHEAD_FRAMES && offset < connection->outbox.size; i++) {
        struct outbox_item item = item_at(&connection->outbox, offset);
        offset += HEAD_BYTES + item.frame.size;
        if (item.attempts_ref != 0)
            replica_read_ahead(connection->server->replica, item.attempts_ref);
        if (item.ref == 0 || item.ref == REF_WITHDRAWN || record_index(item.ref) == last_index)
            continue;
        last_index = record_index(item.ref);
        replica_read_ahead(connection->server->replica, item.ref);
    }
}

/* Has all waiting deliveries from a damaged entry withdrawn at once. */
static void withdraw_deliveries(struct connection *connection, uint64_t index,
                                enum record_state state)
{
    struct server *server = connection->server;
    for (size_t offset = connection->outbox_start; offset < connection->outbox.size;) {
        struct outbox_item item = item_at(&connection->outbox, offset);
        if (record_index(item.ref) == index &&
            planner_set_aside(server->planner, delivery_tag(item.frame), state)) {
            io_reached(server->io, "delivery withdrawn for its damaged body");
            store_u64(connection->outbox.data + offset, REF_WITHDRAWN);
            server_wake(server);
        }
        offset += HEAD_BYTES + item.frame.size;
    }
}

/* Later frames wait until the withdrawal is applied. A new leader resends only the deliveries after
 * the last that the client got, so a skipped delivery would stay held and never be sent. */
static bool is_withdrawn(struct server *server, struct outbox_item item)
{
    bool held = planner_is_held(server->planner, delivery_tag(item.frame));
    server->outboxes_await_apply |= held;
    return !held;
}

/* False while its record is being read, or is too large for the memory that is left. */
static bool gather_delivery(struct connection *connection, struct outbox_item item,
                            struct buffer *out)
{
    struct server *server = connection->server;
    struct slice record = {0};
    if (item.ref == REF_WITHDRAWN)
        return is_withdrawn(server, item);
    enum record_state state = RECORD_READY;
    if (item.attempts_ref != 0) {
        io_reached(server->io, "delivery with attempts from the log");
        state = planner_complete_delivery(server->planner, &item.frame, item.attempts_ref);
    }
    if (state == RECORD_READY)
        state = replica_record(server->replica, item.ref, &record);
    if (record_is_unreadable(state)) {
        withdraw_deliveries(connection, record_index(item.ref), state);
        server->outboxes_await_apply = true;
        return false;
    }
    if (state == RECORD_PENDING) {
        io_reached(server->io, "delivery waited for its body");
        if (connection->stalled_tag != delivery_tag(item.frame))
            read_ahead(connection);
        return false;
    }
    /* The delivery ended, and the message was settled, while this frame waited. */
    if (state == RECORD_GONE)
        return true;
    if (out->size + record.size > WRITE_BYTES / 16 && !budget_allows_output(server))
        return false;
    size_t start = out->size;
    put_raw(out, item.frame.data, item.frame.size);
    fsm_put_stored(out, record);
    frame_end(out, start);
    return true;
}

static enum gathered gather(struct connection *connection, struct buffer *out)
{
    while (connection->outbox_start < connection->outbox.size) {
        if (out->size >= WRITE_BYTES)
            return GATHERED_ENOUGH;
        struct outbox_item item = item_at(&connection->outbox, connection->outbox_start);
        if (item.ref == 0)
            put_raw(out, item.frame.data, item.frame.size);
        else if (!gather_delivery(connection, item, out))
            return GATHERED_STALLED;
        connection->outbox_start += HEAD_BYTES + item.frame.size;
    }
    return GATHERED_ALL;
}

static void drop_sent(struct connection *connection)
{
    struct buffer *outbox = &connection->outbox;
    if (connection->outbox_start < outbox->size / 2)
        return;
    buffer_consume(outbox, connection->outbox_start);
    connection->outbox_start = 0;
    if (outbox->size == 0 && outbox->capacity > KEPT_BYTES)
        buffer_release(outbox);
}

/* A lease must not run while its delivery waits here for the leader's disk or memory. */
static void report_stall(struct connection *connection, bool stalled)
{
    struct planner *planner = connection->server->planner;
    uint64_t tag =
        stalled ? delivery_tag(item_at(&connection->outbox, connection->outbox_start).frame) : 0;
    if (tag != connection->stalled_tag)
        planner_deliveries_late(planner, connection->caller.connection,
                                connection->stalled_tag != 0 ? connection->stalled_tag : tag,
                                !stalled);
    if (tag == 0 && connection->stalled_tag != 0 && connection->query_count > 0)
        server_wake(connection->server);
    connection->stalled_tag = tag;
}

static void flush(struct connection *connection)
{
    struct server *server = connection->server;
    struct buffer *out = &server->scratch;
    enum gathered gathered = GATHERED_ENOUGH;
    bool was_full = outbox_is_full(connection);
    size_t written = 0;
    while (gathered == GATHERED_ENOUGH && written < TURN_BYTES &&
           io_unsent(connection->stream) == 0) {
        out->size = 0;
        gathered = gather(connection, out);
        if (out->size > 0)
            connection_send(connection, buffer_slice(out));
        written += out->size;
    }
    report_stall(connection, gathered == GATHERED_STALLED);
    drop_sent(connection);
    if (gathered == GATHERED_STALLED)
        list_append(&server->stalled_outboxes, &connection->outbox_link);
    else if (gathered == GATHERED_ENOUGH && io_unsent(connection->stream) == 0)
        list_append(&server->outboxes, &connection->outbox_link);
    if (was_full && !outbox_is_full(connection)) {
        connection_resume(connection);
        server_wake(server);
    }
}

void outboxes_flush(struct server *server)
{
    struct list due;
    list_init(&due);
    list_splice(&due, &server->outboxes);
    for (size_t i = 0; i < FLUSHES_AT_ONCE && !list_empty(&due); i++) {
        struct connection *connection = CONTAINER_OF(due.next, struct connection, outbox_link);
        list_remove(&connection->outbox_link);
        flush(connection);
    }
    if (!list_empty(&due)) {
        list_splice(&due, &server->outboxes);
        list_splice(&server->outboxes, &due);
        server_wake(server);
    }
    if (server->scratch.capacity > TURN_BYTES)
        buffer_release(&server->scratch);
}

void outboxes_retry(struct server *server)
{
    server->outboxes_await_apply = false;
    list_splice(&server->outboxes, &server->stalled_outboxes);
}

void outbox_drained(struct connection *connection)
{
    if (connection->outbox_start == connection->outbox.size)
        return;
    list_append(&connection->server->outboxes, &connection->outbox_link);
    server_wake(connection->server);
}
