/* The gateways' share of the node's memory budget. Large frames take turns to arrive, and senders
 * wait while the cluster is behind. Deliveries and transactions cannot be held back, so when they
 * take too much, the connection that holds most is closed. Small frames never wait for others. */
#include "node/gateway/internal.h"

enum { LARGE_FRAMES_MAX = 16, LARGE_FRAME_WITHIN_MS = 120000 };

static bool allows(const struct gateway_core *core, enum memory_use use)
{
    return memory_budget_allows(server_memory(core->server), use);
}

static void charge(const struct gateway_connection *connection, enum memory_use use,
                   size_t *charged, size_t bytes)
{
    memory_budget_charge(server_memory(connection->core->server), use, charged, bytes);
}

/* ---- Large frames ---- */

static void admit_large_frames(struct gateway_core *core)
{
    while (!list_empty(&core->large_frame_waiters) && core->large_frames < LARGE_FRAMES_MAX &&
           allows(core, MEMORY_GATEWAY_FRAMES) && allows(core, MEMORY_GATEWAY_REQUESTS)) {
        struct gateway_connection *connection = CONTAINER_OF(
            core->large_frame_waiters.next, struct gateway_connection, large_frame_link);
        list_remove(&connection->large_frame_link);
        connection->may_receive_large_frame = true;
        if (connection->phase == GATEWAY_OPEN)
            connection->input_deadline_ms = io_monotonic_ms(core->io) + LARGE_FRAME_WITHIN_MS;
        core->large_frames++;
        gateway_wake(connection);
    }
}

void memory_note_unfinished_frame(struct gateway_connection *connection, size_t bytes)
{
    struct gateway_core *core = connection->core;
    if (bytes <= GATEWAY_LARGE_FRAME || connection->phase >= GATEWAY_FINISHING)
        return;
    if (!connection->may_receive_large_frame) {
        list_append(&core->large_frame_waiters, &connection->large_frame_link);
        admit_large_frames(core);
    }
    /* Waiters are not charged, or together they could keep one another out for ever. */
    if (connection->may_receive_large_frame)
        charge(connection, MEMORY_GATEWAY_FRAMES, &connection->frame_charge, bytes);
}

void memory_end_frame(struct gateway_connection *connection)
{
    list_remove(&connection->large_frame_link);
    if (!connection->may_receive_large_frame)
        return;
    connection->may_receive_large_frame = false;
    connection->core->large_frames--;
    charge(connection, MEMORY_GATEWAY_FRAMES, &connection->frame_charge, 0);
    admit_large_frames(connection->core);
}

/* ---- Operations ---- */

void memory_charge_requests(struct gateway_connection *connection, size_t bytes)
{
    charge(connection, MEMORY_GATEWAY_REQUESTS, &connection->request_charge, bytes);
}

bool memory_allows_reading(const struct gateway_connection *connection)
{
    return list_empty(&connection->large_frame_link) &&
           (connection->request_charge < GATEWAY_LARGE_FRAME ||
            allows(connection->core, MEMORY_GATEWAY_REQUESTS));
}

/* ---- Deliveries, transactions and output ---- */

static void evict(struct gateway_connection *connection)
{
    io_log(connection->core->io, IO_WARNING,
           "closing a %s connection that holds %zu MiB: memory is short; it should read faster, "
           "lower its prefetch or commit sooner",
           connection->protocol->name, connection->held_charge >> 20);
    io_reached(connection->core->io, "gateway connection evicted");
    connection->evicted = true;
    charge(connection, MEMORY_GATEWAY_HELD, &connection->held_charge, 0);
    closing_begin(connection, GATEWAY_SERVER_CLOSED, GATEWAY_EVICTED,
                  "memory is short, and this connection holds most");
}

static struct gateway_connection *largest_holder(struct gateway_connection *largest)
{
    LIST_EACH(link, &largest->core->connections)
    {
        struct gateway_connection *other = CONTAINER_OF(link, struct gateway_connection, link);
        if (other->held_charge > largest->held_charge)
            largest = other;
    }
    return largest;
}

void memory_review(struct gateway_connection *connection)
{
    struct gateway_core *core = connection->core;
    size_t held =
        connection->unwritten_bytes + connection->transaction_bytes + io_unsent(connection->stream);
    charge(connection, MEMORY_GATEWAY_HELD, &connection->held_charge,
           connection->evicted ? 0 : held);
    if (!allows(core, MEMORY_GATEWAY_HELD))
        evict(largest_holder(connection));
    admit_large_frames(core);
    /* The memory that it waits for may be freed by any part of the node. */
    connection->must_poll |= !list_empty(&connection->large_frame_link);
}

void memory_forget(struct gateway_connection *connection)
{
    INVARIANT(connection->request_charge == 0 && connection->unwritten_bytes == 0 &&
              connection->transaction_bytes == 0);
    memory_end_frame(connection);
    charge(connection, MEMORY_GATEWAY_HELD, &connection->held_charge, 0);
}
