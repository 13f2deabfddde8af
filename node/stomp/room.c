/* Only a few large frames may be arriving at once, which bounds the memory that unfinished ones
 * take. Small frames never wait for them. */
#include "node/stomp/connection.h"

#include "wire/alloc.h"

enum { LARGE_FRAME_WITHIN_MS = 120000 };

static void grant(struct connection *connection)
{
    list_remove(&connection->room_link);
    connection->has_room = true;
    connection->gateway->large_frames++;
    connection->deadline_ms = io_monotonic_ms(connection->gateway->io) + LARGE_FRAME_WITHIN_MS;
    connection_wake(connection);
}

bool room_take(struct connection *connection)
{
    struct stomp *gateway = connection->gateway;
    if (!connection->has_room && gateway->large_frames < STOMP_LIMIT_LARGE_FRAMES)
        grant(connection);
    if (!connection->has_room)
        list_append(&gateway->awaiting_room, &connection->room_link);
    return connection->has_room;
}

void room_give_back(struct connection *connection)
{
    struct stomp *gateway = connection->gateway;
    list_remove(&connection->room_link);
    if (!connection->has_room)
        return;
    connection->has_room = false;
    gateway->large_frames--;
    if (!list_empty(&gateway->awaiting_room))
        grant(CONTAINER_OF(gateway->awaiting_room.next, struct connection, room_link));
}
