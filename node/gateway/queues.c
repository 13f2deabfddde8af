/* Creating and deleting queues, and telling connections of those that come and go. */
#include "node/gateway/internal.h"

#include <stdio.h>

/* ---- Watching ---- */

/* The state machine calls this in the middle of its work, so the connections hear of it later. */
static void note_change(void *context, struct slice name, bool temporary, bool exists)
{
    struct gateway_core *core = context;
    if (list_empty(&core->queue_watchers))
        return;
    if (core->queue_changes.size == 0)
        io_timer_set(core->queue_timer, IO_SOON);
    put_bytes(&core->queue_changes, name);
    put_u8(&core->queue_changes, temporary);
    put_u8(&core->queue_changes, exists);
}

void queues_announce(void *context)
{
    struct gateway_core *core = context;
    if (core->queue_changes.size == 0)
        return;
    struct buffer changes = core->queue_changes;
    core->queue_changes = (struct buffer){0};
    for (struct reader in = reader_of(buffer_slice(&changes)); in.left > 0;) {
        struct slice name = get_bytes(&in);
        bool temporary = get_u8(&in);
        bool exists = get_u8(&in);
        LIST_EACH(link, &core->queue_watchers)
        {
            struct gateway_connection *connection =
                CONTAINER_OF(link, struct gateway_connection, watcher_link);
            connection->protocol->queue_changed(connection->self, name, temporary, exists);
            if (connection->output->size > 0)
                gateway_wake(connection);
        }
    }
    buffer_release(&changes);
}

void gateway_watch_queues(struct gateway_connection *connection)
{
    INVARIANT(gateway_is_open(connection));
    list_append(&connection->core->queue_watchers, &connection->watcher_link);
}

void gateway_list_queues(const struct gateway_connection *connection, struct slice prefix,
                         queue_watcher *each, void *context)
{
    server_list_queues(connection->core->server, prefix, each, context);
}

void queues_open(struct gateway_core *core)
{
    list_init(&core->queue_watchers);
    core->queue_timer = io_timer_new(core->io, queues_announce, core);
    server_watch_queues(core->server, note_change, core);
}

void queues_close(struct gateway_core *core)
{
    server_watch_queues(core->server, NULL, NULL);
    io_timer_free(core->queue_timer);
    buffer_release(&core->queue_changes);
}

/* ---- Creating and deleting queues ---- */

struct gateway_queue_change {
    struct gateway_operation operation;
    bool creates;
    char queue[LIMIT_NAME + 2]; /* A name that is too long stays too long. */
};

/* The answer is awaited: a send that followed a failed creation would make a durable queue. */
static enum gateway_step run_queue_change(struct gateway_operation *operation)
{
    struct gateway_queue_change *change =
        CONTAINER_OF(operation, struct gateway_queue_change, operation);
    if (operation->stage > 0)
        return STEP_STARTED;
    return operation_await(
        operation, operation_verb(operation, change->creates ? "queue.create" : "queue.delete",
                                  QC_ARGS("queue", change->queue, "temporary",
                                          change->creates ? "true" : NULL),
                                  operation_done));
}

/* A follower applies the change only after the leader has answered, and by then the client may have
 * told another of this node's connections. */
static void finish_queue_change(struct gateway_operation *operation)
{
    struct gateway_queue_change *change =
        CONTAINER_OF(operation, struct gateway_queue_change, operation);
    if (operation->result.status == QC_OK && strncmp(change->queue, "temp.", strlen("temp.")) == 0)
        note_change(operation->session->connection->core, slice_of(change->queue), true,
                    change->creates);
}

static void change_queue(struct gateway_session *session, struct slice token, const char *queue,
                         bool creates)
{
    static const struct gateway_operation_kind kind = {
        sizeof(struct gateway_queue_change), run_queue_change, .finish = finish_queue_change};
    struct gateway_queue_change *change = operation_new(session, &kind, token, 0);
    change->creates = creates;
    snprintf(change->queue, sizeof change->queue, "%s", queue);
    operation_submit(&change->operation);
}

void gateway_create_temporary(struct gateway_session *session, struct slice token,
                              const char *queue)
{
    change_queue(session, token, queue, true);
}

void gateway_delete_queue(struct gateway_session *session, struct slice token, const char *queue)
{
    change_queue(session, token, queue, false);
}
