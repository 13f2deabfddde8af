/* Joins the state machine to the replicated log, and takes the server's turn. */
#include "node/server/internal.h"

#include <stdlib.h>

enum {
    STOP_POLL_MS = 5,
    STOP_WITHIN_MS = 3000,
    LATE_COMMIT_MS = 25,
    WORK_PER_RECORD = 4,
};

void server_wake(struct server *server)
{
    io_timer_set(server->turn, IO_SOON);
}

/* ---- Who leads ---- */

static void tell_of_new_leader(struct server *server)
{
    LIST_EACH(link, &server->connections)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, link);
        if (connection->state == CONNECTION_RELAYED) {
            connection_close(connection);
        } else if (connection->state == CONNECTION_GREETED) {
            login_welcome(connection);
            connection_resume(connection);
        }
    }
}

static void stop_if_deposed(struct server *server)
{
    if (server->planner && server->term != replica_serving_term(server->replica))
        leading_stop(server);
}

static void follow_leadership(struct server *server)
{
    stop_if_deposed(server);
    const struct replica_peer *leader = replica_leader(server->replica);
    uint64_t term = replica_serving_term(server->replica);
    bool changed = server->leader.id != (leader ? leader->id : 0);
    if (changed)
        server->leader = leader ? *leader : (struct replica_peer){0};
    if (term != 0 && !server->planner) {
        leading_start(server, term);
        changed = true;
    }
    if (changed)
        tell_of_new_leader(server);
}

/* ---- The turn ---- */

static uint64_t step_planner(struct server *server)
{
    uint64_t due_ms = planner_step(server->planner);
    if (due_ms == IO_NEVER || due_ms == IO_SOON)
        return due_ms;
    uint64_t cluster_ms = replica_time_ms(server->replica);
    return io_monotonic_ms(server->io) + (due_ms > cluster_ms ? due_ms - cluster_ms : 1);
}

static void take_turn(struct server *server)
{
    uint64_t due_ms = IO_NEVER;
    follow_leadership(server);
    if (server->planner) {
        planner_set_wall_offset(server->planner, replica_wall_offset_ms(server->replica));
        leading_log_departures(server);
        input_retry_admins(server);
        input_report_held_up(server);
        due_ms = step_planner(server);
        uint64_t queries_ms = queries_answer(server);
        due_ms = queries_ms < due_ms ? queries_ms : due_ms;
    }
    outboxes_flush(server);
    bool more = !list_empty(&server->closed) || !list_empty(&server->outboxes);
    io_timer_set(server->turn, more ? IO_SOON : due_ms);
}

static void on_turn(void *context)
{
    connections_free_closed(context);
    take_turn(context);
}

/* ---- The replica's host ---- */

/* The replica needs these two facts, which the state machine replicates. */
static void tell_replica(struct server *server)
{
    replica_set_version(server->replica, fsm_version(server->fsm));
    replica_set_wall_offset(server->replica, fsm_wall_offset_ms(server->fsm));
}

static void on_apply(void *context, uint64_t index, uint64_t time_ms, const struct slice *records,
                     size_t count)
{
    struct server *server = context;
    stop_if_deposed(server);
    enum cluster_version version = fsm_version(server->fsm);
    bool late = server->planner && replica_time_ms(server->replica) > time_ms + LATE_COMMIT_MS;
    server->late_index = late ? index : 0;
    if (!fsm_apply(server->fsm, index, time_ms, records, count)) {
        io_fail(server->io, "the log holds a command of a newer version of RaftQ; upgrade qnode");
        return;
    }
    const char *fault = server->check_state ? server->check_state(server->fsm) : NULL;
    if (fault) {
        io_fail(server->io, "the state is inconsistent: %s", fault);
        return;
    }
    tell_replica(server);
    if (fsm_version(server->fsm) != version) {
        io_log(server->io, IO_INFO, "the cluster's version is now %s",
               version_name(fsm_version(server->fsm)));
        leading_reattach_gateways(server);
    }
    memory_guard_update(server);
    replica_add_apply_cost(server->replica, fsm_take_work(server->fsm) / WORK_PER_RECORD);
    check_entry_applied(server->check, index);
    password_close_outdated(server);
    if (server->outboxes_await_apply)
        outboxes_retry(server);
    /* Deliveries are written now, while the entry's bodies are sure to be in memory. */
    outboxes_flush(server);
}

static void on_seal(void *context)
{
    struct server *server = context;
    if (server->planner)
        planner_seal(server->planner);
}

static void on_progress(void *context)
{
    struct server *server = context;
    memory_guard_update(server);
    take_turn(server);
    connections_resume(&server->waiting_starved);
    connections_resume(&server->waiting_progressed);
}

static void on_loaded(void *context, uint64_t index)
{
    (void)index;
    outboxes_retry(context);
    take_turn(context);
}

static void on_note(void *context, uint32_t from, struct slice note)
{
    struct server *server = context;
    check_note(server->check, from, note);
}

static void *on_freeze(void *context)
{
    struct server *server = context;
    return fsm_freeze(server->fsm);
}

static bool on_dump(void *context, void *frozen, size_t size, struct buffer *chunk,
                    struct buffer *live)
{
    (void)context;
    return fsm_dump(frozen, size, chunk, live);
}

static void on_thaw(void *context, void *frozen)
{
    (void)context;
    fsm_thaw(frozen);
}

static uint64_t on_live_bytes(void *context)
{
    struct server *server = context;
    return fsm_live_bytes(server->fsm);
}

static void make_fsm(struct server *server)
{
    uint64_t hash_seed;
    io_random(server->io, &hash_seed, sizeof hash_seed);
    server->fsm = fsm_new(&leading_fsm_host, server, hash_seed);
}

static void on_reset(void *context)
{
    struct server *server = context;
    leading_stop(server);
    fsm_free(server->fsm);
    make_fsm(server);
    server->passwords_ended = UINT64_MAX;
}

static bool on_load(void *context, struct slice chunk)
{
    struct server *server = context;
    bool loaded = fsm_load(server->fsm, chunk);
    if (server->replica)
        tell_replica(server);
    return loaded;
}

static const struct replica_host replica_host = {
    .apply = on_apply,
    .seal = on_seal,
    .progress = on_progress,
    .loaded = on_loaded,
    .note = on_note,
    .freeze = on_freeze,
    .dump = on_dump,
    .thaw = on_thaw,
    .live_bytes = on_live_bytes,
    .reset = on_reset,
    .load = on_load,
};

/* ---- Stopping ---- */

static bool has_company(const struct server *server)
{
    struct replica_status status;
    replica_status(server->replica, &status);
    for (size_t i = 0; i < status.member_count; i++)
        if (status.members[i].reachable && status.members[i].peer.id != server->id)
            return true;
    return false;
}

static void poll_stop(void *context)
{
    struct server *server = context;
    uint64_t now_ms = io_monotonic_ms(server->io);
    enum replica_change change = replica_transfer(server->replica, 0, NULL);
    /* The transferee may need this node's vote, so the node stays until it has won. */
    bool pending =
        change == CHANGE_PENDING || (change == CHANGE_DONE && !replica_leader(server->replica));
    if (pending && now_ms < server->stop_by_ms && has_company(server))
        io_timer_set(server->stop_timer, now_ms + STOP_POLL_MS);
    else
        server->stopped(server->stopped_context);
}

void server_stop(struct server *server, void (*stopped)(void *context), void *context)
{
    if (server->stopped)
        return;
    server->stopped = stopped;
    server->stopped_context = context;
    if (server->leader.id == server->id)
        server->stop_by_ms = io_monotonic_ms(server->io) + STOP_WITHIN_MS;
    io_timer_set(server->stop_timer, IO_SOON);
}

/* ---- Opening and closing ---- */

static struct replica_config replica_config_of(const struct server_config *config)
{
    struct replica_config replica = config->replica;
    if (replica.command_version == 0)
        replica.command_version = VERSION_NEWEST;
    return replica;
}

struct server *server_open(struct io *io, const struct server_config *config,
                           struct problem *problem)
{
    struct server *server = must_alloc(sizeof *server);
    struct list *lists[] = {&server->attaching,        &server->departures,
                            &server->queries,          &server->admins,
                            &server->connections,      &server->closed,
                            &server->waiting_starved,  &server->waiting_progressed,
                            &server->stalled_outboxes, &server->outboxes};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    server->io = io;
    server->backlog_bytes = config->backlog_bytes;
    server->check_state = config->check_state;
    server->id = config->replica.id;
    server->turn = io_timer_new(io, on_turn, server);
    server->stop_timer = io_timer_new(io, poll_stop, server);
    server->check = check_new(server);
    login_configure(server, config);
    budget_start(server);
    make_fsm(server);

    struct replica_config replica = replica_config_of(config);
    memory_guard_start(server, config->memory_limit, &replica.tuning);
    server->replica = replica_open(io, &replica, &replica_host, server, problem);
    if (!server->replica) {
        server_free(server);
        return NULL;
    }
    tell_replica(server);
    memory_guard_update(server);
    return server;
}

void server_free(struct server *server)
{
    leading_stop(server);
    LIST_EACH(link, &server->connections)
    {
        connection_close(CONTAINER_OF(link, struct connection, link));
    }
    connections_free_closed(server);
    check_free(server->check);
    password_checker_free(server->password_checker);
    if (server->replica)
        replica_free(server->replica);
    fsm_free(server->fsm);
    io_timer_free(server->turn);
    io_timer_free(server->memory_guard.timer);
    io_timer_free(server->stop_timer);
    io_timer_free(server->review_timer);
    buffer_release(&server->scratch);
    buffer_release(&server->frame);
    free(server);
}

bool server_recover(struct io *io, const struct server_config *config, struct problem *summary)
{
    struct replica_config replica = replica_config_of(config);
    struct buffer record = {0};
    fsm_put_recovery(&record, io_wall_ms(io));
    bool recovered = replica_recover(io, &replica, buffer_slice(&record), summary);
    buffer_release(&record);
    return recovered;
}

struct replica *server_replica(struct server *server)
{
    return server->replica;
}

struct memory_budget *server_memory(struct server *server)
{
    return &server->memory;
}

enum cluster_version server_version(const struct server *server)
{
    return fsm_version(server->fsm);
}

void server_watch_queues(struct server *server, queue_watcher *watcher, void *context)
{
    server->queue_watcher = watcher;
    server->queue_watcher_context = context;
}

void server_list_queues(const struct server *server, struct slice prefix, queue_watcher *watcher,
                        void *context)
{
    fsm_list_queues(server->fsm, prefix, watcher, context);
}

uint64_t server_digest(struct server *server, uint64_t *index)
{
    struct replica_status status;
    replica_status(server->replica, &status);
    *index = status.installing ? 0 : status.applied_index;
    if (status.installing)
        return 0;
    struct digest *digest = digest_start(server->fsm);
    while (digest_step(digest))
        continue;
    return digest_end(digest);
}
