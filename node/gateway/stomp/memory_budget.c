/* The memory of all connections together. Large frames take turns to arrive, and senders wait while
 * the cluster is behind. Deliveries and transactions cannot be held back, so when they take too
 * much, whoever holds most is closed. Small frames never wait for others. */
#include "node/gateway/stomp/connection.h"

#include "wire/base/alloc.h"

enum { LARGE_FRAME_WITHIN_MS = 120000, REQUEST_BYTES_MAX = 64 << 20, HELD_BYTES_MAX = 384 << 20 };

/* ---- Large frames ---- */

static bool has_spare_room(const struct stomp *gateway)
{
    return gateway->large_frames < STOMP_LIMIT_LARGE_FRAMES &&
           gateway->request_bytes < REQUEST_BYTES_MAX;
}

static void grant(struct connection *connection)
{
    list_remove(&connection->room_link);
    connection->has_room = true;
    connection->gateway->large_frames++;
    connection->deadline_ms = io_monotonic_ms(connection->gateway->io) + LARGE_FRAME_WITHIN_MS;
    connection_wake(connection);
}

static void grant_to_waiting(struct stomp *gateway)
{
    while (!list_empty(&gateway->awaiting_room) && has_spare_room(gateway))
        grant(CONTAINER_OF(gateway->awaiting_room.next, struct connection, room_link));
}

bool room_take(struct connection *connection)
{
    struct stomp *gateway = connection->gateway;
    if (!connection->has_room && has_spare_room(gateway))
        grant(connection);
    if (!connection->has_room)
        list_append(&gateway->awaiting_room, &connection->room_link);
    return connection->has_room;
}

void room_give_back(struct connection *connection)
{
    list_remove(&connection->room_link);
    if (!connection->has_room)
        return;
    connection->has_room = false;
    connection->gateway->large_frames--;
    grant_to_waiting(connection->gateway);
}

/* ---- Unanswered frames ---- */

void room_add_request(struct connection *connection, size_t bytes)
{
    if (!connection->current)
        return;
    connection->current->request_bytes += bytes;
    connection->request_bytes += bytes;
    connection->gateway->request_bytes += bytes;
}

void room_end_request(struct connection *connection, size_t bytes)
{
    connection->request_bytes -= bytes;
    connection->gateway->request_bytes -= bytes;
    grant_to_waiting(connection->gateway);
}

bool room_for_requests(const struct connection *connection)
{
    return connection->request_bytes < STOMP_LARGE_FRAME ||
           connection->gateway->request_bytes < REQUEST_BYTES_MAX;
}

/* ---- Deliveries, transactions and output ---- */

static void charge(struct connection *connection, size_t bytes)
{
    struct stomp *gateway = connection->gateway;
    gateway->held_bytes = gateway->held_bytes - connection->held_bytes + bytes;
    connection->held_bytes = bytes;
}

static void evict(struct connection *connection)
{
    static const char advice[] = "read faster, lower activemq.prefetchSize or commit sooner";
    io_log(connection->gateway->io, IO_WARNING,
           "closing a STOMP connection that holds %zu MiB: memory is short; it should %s",
           connection->held_bytes >> 20, advice);
    connection->evicted = true;
    charge(connection, 0);
    refuse(connection, "memory is short, and this connection holds most: %s", advice);
    connection_wake(connection);
}

void room_hold(struct connection *connection, size_t bytes)
{
    struct stomp *gateway = connection->gateway;
    charge(connection, connection->evicted ? 0 : bytes);
    if (gateway->held_bytes <= HELD_BYTES_MAX)
        return;
    struct connection *largest = connection;
    LIST_EACH(link, &gateway->connections)
    {
        struct connection *other = CONTAINER_OF(link, struct connection, link);
        if (other->held_bytes > largest->held_bytes)
            largest = other;
    }
    evict(largest);
}
