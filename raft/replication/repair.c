/* A committed entry is the same on every node, so any peer can replace one that has rotted. */
#include "raft/driver.h"

void repair_request(struct replica *replica, uint64_t index)
{
    EACH_PEER(peer, replica)
    {
        if (peer->introduced && !peer_in_other_cluster(peer))
            link_send(peer->link, &(struct peer_message){.type = MESSAGE_REPAIR_REQUEST,
                                                         .repair_index = index});
    }
}

/* A request that finds no room, here or on the link, is dropped: the peer repeats it. */
void repair_serve(struct peer *peer, uint64_t index)
{
    struct slice encoded;
    enum record_state state = store_serve_repair(peer->replica->store, index, &encoded);
    if (state == RECORD_PENDING)
        peer->repairs[index % REPAIRS_MAX] = index;
    else if (state == RECORD_READY && link_idle(peer->link))
        link_send(peer->link, &(struct peer_message){
                                  .type = MESSAGE_REPAIR, .part_count = 1, .parts = {encoded}});
}

void repair_loaded(struct replica *replica, uint64_t index)
{
    EACH_PEER(peer, replica)
    {
        if (peer->repairs[index % REPAIRS_MAX] != index)
            continue;
        peer->repairs[index % REPAIRS_MAX] = 0;
        repair_serve(peer, index);
    }
}
