/* What lasts for one term as the leader: the planner, and which connection owns which session. */
#include "node/server/internal.h"
#include "wire/base/invariant.h"

#include <stdlib.h>

/* A connection's id is the term and a serial number. A term has one leader, so no id repeats. */
enum { SERIAL_BITS = 36, WARNINGS_PER_SECOND = 100 };

/* An ended connection that the log has had no room for yet. */
struct departure {
    struct list link;
    struct caller caller;
    bool by_client;
};

/* ---- The planner's host ---- */

static bool host_begin(void *context, size_t count, size_t bytes)
{
    return replica_begin(server_replica(context), count, bytes);
}

static void host_add(void *context, struct slice head, struct slice tail)
{
    replica_add(server_replica(context), head, tail);
}

static size_t host_in_flight(void *context)
{
    return replica_in_flight(server_replica(context));
}

static uint64_t host_time_ms(void *context)
{
    return replica_time_ms(server_replica(context));
}

static enum refusal host_check_room(void *context, size_t bytes, struct problem *problem)
{
    uint32_t node = replica_short_of_disk(server_replica(context));
    if (node == 0)
        return memory_guard_check(context, bytes, problem);
    problem_set(problem,
                "the disk of node %u is nearly full; consume or purge messages, or add space",
                node);
    return REFUSAL_DISK_FULL;
}

static enum record_state host_record(void *context, uint64_t ref, struct slice *record)
{
    return replica_record(server_replica(context), ref, record);
}

static void host_read_ahead(void *context, uint64_t ref)
{
    replica_read_ahead(server_replica(context), ref);
}

static void host_hold_records(void *context)
{
    replica_hold_records(server_replica(context));
}

static void host_release_records(void *context)
{
    replica_release_records(server_replica(context));
}

static uint32_t host_common_version(void *context)
{
    return replica_common_version(server_replica(context));
}

static uint64_t host_spare_bytes(void *context)
{
    return replica_spare_bytes(server_replica(context));
}

static struct log_room host_room(void *context)
{
    const struct memory_guard *guard = &((struct server *)context)->memory_guard;
    struct replica_disk disk = replica_disk(server_replica(context));
    uint64_t safe = memory_guard_allowance(guard->voters.smallest_limit_bytes) / 8 * 7;
    return (struct log_room){disk.least_free_bytes, disk.used_bytes, disk.reserve_bytes,
                             guard->need_bytes - lesser(safe, guard->need_bytes)};
}

static const struct log_host log_host = {
    .begin = host_begin,
    .add = host_add,
    .in_flight = host_in_flight,
    .time_ms = host_time_ms,
    .check_room = host_check_room,
    .record = host_record,
    .read_ahead = host_read_ahead,
    .hold_records = host_hold_records,
    .release_records = host_release_records,
    .common_version = host_common_version,
    .spare_bytes = host_spare_bytes,
    .room = host_room,
};

/* ---- The state machine's host ---- */

/* Attaches are applied in the order of this list, so the search ends at once. */
static struct connection *find_attaching(struct server *server, uint64_t id)
{
    LIST_EACH(link, &server->attaching)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, attaching_link);
        if (connection->caller.connection == id)
            return connection;
    }
    return NULL;
}

static void *on_attached(void *context, uint64_t id, const struct attached *attached)
{
    struct server *server = context;
    struct connection *connection = find_attaching(server, id);
    if (!connection)
        return NULL;
    list_remove(&connection->attaching_link);
    INVARIANT(connection->caller.session == 0);
    connection->caller.session = attached->session;
    connection->next_number = attached->next_number;
    /* The attach has restarted the leases as of its entry, but the client can settle only now. */
    if (server->late_index != 0)
        planner_deliveries_late(server->planner, id, 1, true);
    server->frame.size = 0;
    attached_put(&server->frame, attached);
    outbox_put(connection, buffer_slice(&server->frame), 0, 0);
    return connection;
}

static void on_displaced(void *context, void *owner)
{
    struct connection *connection = owner;
    (void)context;
    connection->caller.session = 0;
    connection->attached = false;
    connection_finish(connection);
}

static void on_emit(void *context, void *owner, struct slice frame, uint64_t ref,
                    uint64_t attempts_ref)
{
    (void)context;
    outbox_put(owner, frame, ref, attempts_ref);
}

static void on_read_ahead(void *context, uint64_t ref)
{
    struct server *server = context;
    replica_read_ahead(server->replica, ref);
}

/* A client that repeats a whole stream must not fill the disk that the log of events is on. */
bool leading_may_warn(struct server *server)
{
    uint64_t second = io_monotonic_ms(server->io) / 1000;
    if (second != server->warning_second)
        server->warning_count = 0;
    server->warning_second = second;
    if (++server->warning_count == WARNINGS_PER_SECOND + 1)
        io_log(server->io, IO_WARNING, "more warnings about requests in this second are left out");
    return server->warning_count <= WARNINGS_PER_SECOND;
}

void leading_audit(const struct connection *connection, const char *text)
{
    struct io *io = connection->server->io;
    if (connection->user)
        io_log(io, IO_INFO, "user %s: %s", connection->user, text);
    else
        io_log(io, IO_INFO, "%s: %s", connection->administrator ? "administrator" : "anonymous",
               text);
}

static void on_event(void *context, void *owner, bool warning, const char *text)
{
    struct server *server = context;
    if (!warning)
        leading_audit(owner, text);
    else if (leading_may_warn(server))
        io_log(server->io, IO_WARNING, "%s", text);
}

static void on_check(void *context, uint64_t token)
{
    struct server *server = context;
    check_logged(server->check, token);
}

static void on_queue(void *context, struct slice name, bool temporary, bool exists)
{
    const struct server *server = context;
    if (server->queue_watcher != NULL)
        server->queue_watcher(server->queue_watcher_context, name, temporary, exists);
}

const struct fsm_host leading_fsm_host = {
    .attached = on_attached,
    .displaced = on_displaced,
    .emit = on_emit,
    .read_ahead = on_read_ahead,
    .event = on_event,
    .check = on_check,
    .queue = on_queue,
};

/* ---- The term ---- */

void leading_start(struct server *server, uint64_t term)
{
    INVARIANT(server->planner == NULL && term > 0);
    server->term = term;
    server->connection_serial = 0;
    struct log_host log = log_host;
    log.context = server;
    log.backlog_bytes = server->backlog_bytes;
    log.attempts_memory = server->memory_guard.attempts_bytes;
    server->planner = planner_new(server->fsm, &log);
}

/* Version 1.0.0 did not record which sessions are a gateway's. A gateway resumes at once, unseen by
 * its client, and that records it. */
void leading_reattach_gateways(struct server *server)
{
    LIST_EACH(link, &server->connections)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, link);
        if (connection->gateway && connection->attached)
            connection_close(connection);
    }
}

void leading_stop(struct server *server)
{
    if (!server->planner)
        return;
    LIST_EACH(link, &server->connections)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, link);
        if (connection->caller.connection != 0)
            connection_close(connection);
    }
    LIST_EACH(link, &server->departures)
    {
        free(CONTAINER_OF(link, struct departure, link));
    }
    list_init(&server->departures);
    planner_free(server->planner);
    server->planner = NULL;
    server->term = 0;
}

/* ---- Arrivals and departures ---- */

void leading_admit(struct connection *connection)
{
    struct server *server = connection->server;
    INVARIANT(server->planner != NULL && connection->caller.connection == 0);
    connection->caller.connection = server->term << SERIAL_BITS | ++server->connection_serial;
}

bool leading_attach(struct connection *connection, const struct attach *attach)
{
    struct server *server = connection->server;
    struct attach logged = *attach;
    logged.origin = connection->origin;
    if (!planner_attach(server->planner, &connection->caller, &logged))
        return false;
    connection->attached = true;
    connection->gateway = attach->gateway;
    list_append(&server->attaching, &connection->attaching_link);
    return true;
}

void leading_depart(struct connection *connection)
{
    struct server *server = connection->server;
    struct caller *caller = &connection->caller;
    if (caller->connection == 0)
        return;
    if (caller->session != 0)
        fsm_disown(server->fsm, caller->session, connection);
    input_report_closed(connection);
    planner_forget(server->planner, caller->connection, connection->attached);
    if (!connection->attached)
        return;
    struct departure *departure = must_alloc(sizeof *departure);
    departure->caller.connection = caller->connection;
    departure->caller.session = caller->session;
    departure->by_client = connection->client_gone;
    list_init(&departure->link);
    list_append(&server->departures, &departure->link);
}

void leading_log_departures(struct server *server)
{
    LIST_EACH(link, &server->departures)
    {
        struct departure *departure = CONTAINER_OF(link, struct departure, link);
        if (!planner_detach(server->planner, &departure->caller, departure->by_client))
            return;
        list_remove(link);
        free(departure);
    }
}
