#include "raft/driver.h"

#include <inttypes.h>

/* In election timeouts. */
enum { ANSWER_TIMEOUTS = 2, STALL_TIMEOUTS = 20, REJOIN_TIMEOUTS = 10 };

static bool has_waited(const struct replica *replica, uint64_t since_ms, uint64_t timeouts)
{
    return driver_now_ms(replica) - since_ms > timeouts * replica->tuning.election_ms;
}

/* ---- Entries ---- */

uint64_t repair_request(struct replica *replica, const struct store_entry_request *request)
{
    uint64_t asked = 0;
    EACH_PEER(peer, replica)
    {
        bool extended = peer_speaks(peer, VERSION_1_1);
        if (!peer_shares_cluster(peer) || (request->needs_later && !extended))
            continue;
        link_send(peer->link, &(struct peer_message){.type = extended ? MESSAGE_REPAIR_REQUEST
                                                                      : MESSAGE_REPAIR_REQUEST_1_0,
                                                     .repair = *request});
        asked |= store_peer_bit(identity_id(peer->identity));
    }
    return asked;
}

bool repair_is_hopeless(const struct replica *replica, uint64_t index)
{
    const struct configuration *configuration = &replica->core.configuration;
    uint64_t others = 0;
    for (size_t i = 0; i < configuration->count; i++)
        if (configuration->members[i].identity != replica->identity)
            others |= store_peer_bit(configuration->members[i].peer.id);
    return (others & ~store_peers_without_copy(replica->store, index)) == 0;
}

/* A request that finds no room, here or on the link, is dropped: the peer repeats it. */
static void serve_entry(struct peer *peer, struct store_entry_request request)
{
    struct slice encoded;
    enum record_state state = store_serve_repair(peer->replica->store, &request, &encoded);
    if (state == RECORD_PENDING)
        peer->repair.reads[request.index % REPAIR_READS_MAX] = request;
    else if (state == RECORD_READY && link_idle(peer->link))
        link_send(peer->link, &(struct peer_message){
                                  .type = MESSAGE_REPAIR, .part_count = 1, .parts = {encoded}});
    else if (state == RECORD_GONE && peer_speaks(peer, VERSION_1_1))
        link_send(peer->link, &(struct peer_message){.type = MESSAGE_NO_COPY, .repair = request});
}

void repair_loaded(struct replica *replica, uint64_t index)
{
    EACH_PEER(peer, replica)
    {
        struct store_entry_request *read = &peer->repair.reads[index % REPAIR_READS_MAX];
        struct store_entry_request request = *read;
        if (request.index != index)
            continue;
        read->index = 0;
        serve_entry(peer, request);
    }
}

/* ---- Sending the snapshot to a peer that is repairing ---- */

static void stop_sending(struct peer *peer)
{
    if (peer->repair.sender)
        store_sender_close(peer->repair.sender);
    peer->repair.sender = NULL;
}

static void refuse_snapshot(struct peer *peer)
{
    link_send(peer->link, &(struct peer_message){.type = MESSAGE_NO_COPY});
}

/* Term 0 tells these chunks from a leader's. */
static void on_chunk(void *context, struct slice chunk, bool last)
{
    struct peer *peer = context;
    struct repair_service *service = &peer->repair;
    service->reading = false;
    if (chunk.size > 0)
        link_send(peer->link,
                  &(struct peer_message){.type = MESSAGE_CHUNK,
                                         .chunk = {0, service->number, service->sequence++},
                                         .part_count = 1,
                                         .parts = {chunk}});
    else
        refuse_snapshot(peer);
    if (chunk.size == 0 || last)
        stop_sending(peer);
}

static void serve_chunk(struct peer *peer, const struct peer_message *message)
{
    struct store *store = peer->replica->store;
    struct repair_service *service = &peer->repair;
    if (message->fetch.sequence == 0) {
        stop_sending(peer);
        if (!store_serve_snapshot(store, &message->fetch.request)) {
            refuse_snapshot(peer);
            return;
        }
        service->sender = store_sender_open(store, identity_id(peer->identity), on_chunk, peer);
        service->number = message->fetch.number;
        service->sequence = 0;
    } else if (!service->sender || service->reading || service->number != message->fetch.number) {
        return;
    }
    service->reading = true;
    service->asked_ms = driver_now_ms(peer->replica);
    store_sender_next(service->sender);
}

void repair_install(struct replica *replica, struct store_receiver *receiver)
{
    EACH_PEER(peer, replica)
    {
        stop_sending(peer);
    }
    store_install(receiver);
}

/* ---- Fetching a snapshot ---- */

static void stop_fetching(struct repair *repair)
{
    if (repair->receiver)
        store_receiver_close(repair->receiver);
    repair->receiver = NULL;
    repair->source = NULL;
}

static void ask_for_chunk(struct replica *replica)
{
    struct repair *repair = &replica->repair;
    struct peer_message message = {.type = MESSAGE_SNAPSHOT_REQUEST,
                                   .fetch = {repair->attempt, repair->sequence}};
    store_needs_snapshot(replica->store, &message.fetch.request);
    repair->asked_ms = driver_now_ms(replica);
    link_send(repair->source->link, &message);
}

/* Entries may have been repaired meanwhile, so the snapshot is judged by what is needed now. */
static void install(struct replica *replica)
{
    struct repair *repair = &replica->repair;
    struct store_snapshot_request request;
    struct core_snapshot snapshot;
    if (!store_needs_snapshot(replica->store, &request) ||
        !driver_read_snapshot(&snapshot, store_received(repair->receiver)) ||
        !store_request_is_met(&request, snapshot.index, snapshot.term))
        return;
    io_log(replica->io, IO_INFO, "repairing from the snapshot of node %u, at index %" PRIu64,
           identity_id(repair->source->identity), snapshot.index);
    io_reached(replica->io, "repaired from a peer's snapshot");
    struct store_meta meta = *store_meta(replica->store);
    if (snapshot.term > meta.term) {
        meta.term = snapshot.term;
        meta.voted_for = 0;
        store_save_meta(replica->store, &meta);
    }
    repair_install(replica, repair->receiver);
    repair->receiver = NULL;
}

static void on_staged(void *context, enum store_staging staging)
{
    struct replica *replica = context;
    driver_enter(replica);
    if (staging == STAGING_MORE) {
        ask_for_chunk(replica);
        return;
    }
    if (staging == STAGING_COMPLETE)
        install(replica);
    stop_fetching(&replica->repair);
}

static void take_chunk(struct peer *peer, const struct peer_message *message)
{
    struct replica *replica = peer->replica;
    struct repair *repair = &replica->repair;
    if (repair->source != peer || message->chunk.number != repair->attempt ||
        message->chunk.sequence != repair->sequence)
        return;
    if (repair->sequence++ == 0)
        repair->receiver = store_receiver_open(replica->store, on_staged, replica);
    repair->progress_ms = driver_now_ms(replica);
    store_receive(repair->receiver, message->parts[0]);
}

static void start_fetching(struct replica *replica)
{
    struct repair *repair = &replica->repair;
    struct peer *sources[CONFIGURATION_MAX];
    size_t count = 0;
    EACH_PEER(peer, replica)
    {
        if (peer_shares_cluster(peer) && peer_speaks(peer, VERSION_1_1) && !peer->state.empty &&
            count < COUNT_OF(sources))
            sources[count++] = peer;
    }
    if (count == 0)
        return;
    repair->source = sources[++repair->attempt % count];
    repair->sequence = 0;
    ask_for_chunk(replica);
}

/* ---- Starting and ending ---- */

/* A leader that does without this node can also replace it, which always works. */
static void rejoin_as_new(struct replica *replica)
{
    struct problem reason;
    problem_set(&reason, "%s", store_awaited_repair(replica->store));
    if (!store_abandon(replica->store, reason.text))
        return;
    io_log(replica->io, IO_WARNING, "no peer can repair the damage; this node rejoins as new");
    io_reached(replica->io, "repair given up");
    stop_fetching(&replica->repair);
    EACH_PEER(peer, replica)
    {
        stop_sending(peer);
    }
    driver_choose_incarnation(replica);
    links_change_identity(&replica->links, replica->identity);
    driver_restart(replica);
}

void repair_turn(struct replica *replica)
{
    struct repair *repair = &replica->repair;
    struct store_snapshot_request request;
    EACH_PEER(peer, replica)
    {
        if (has_waited(replica, peer->repair.asked_ms, STALL_TIMEOUTS))
            stop_sending(peer);
    }
    if (!repair->active || store_installing(replica->store))
        return;
    if (has_waited(replica, repair->asked_ms, repair->receiver ? STALL_TIMEOUTS : ANSWER_TIMEOUTS))
        stop_fetching(repair);
    if (repair->leader_heard_ms == 0 || has_waited(replica, repair->leader_heard_ms, 1))
        repair->progress_ms = driver_now_ms(replica);
    if (!repair->receiver && has_waited(replica, repair->progress_ms, REJOIN_TIMEOUTS))
        rejoin_as_new(replica);
    else if (!repair->source && store_needs_snapshot(replica->store, &request))
        start_fetching(replica);
}

void repair_finished(struct replica *replica)
{
    io_log(replica->io, IO_INFO, "the damage is repaired");
    io_reached(replica->io, "repaired at the start");
    stop_fetching(&replica->repair);
    driver_restart(replica);
    EACH_PEER(peer, replica)
    {
        if (peer->introduced && !peer_in_other_cluster(peer))
            old_copy_check_state(peer);
    }
}

void repair_forget_peer(struct peer *peer)
{
    stop_sending(peer);
    if (peer->replica->repair.source == peer)
        stop_fetching(&peer->replica->repair);
}

bool repair_receive(struct peer *peer, const struct peer_message *message)
{
    struct replica *replica = peer->replica;
    uint32_t id = identity_id(peer->identity);
    switch (message->type) {
    case MESSAGE_REPAIR_REQUEST_1_0:
    case MESSAGE_REPAIR_REQUEST:
        serve_entry(peer, message->repair);
        return true;
    case MESSAGE_REPAIR:
        if (store_repair(replica->store, message->parts[0], id)) {
            io_reached(replica->io, "entry repaired from a peer");
            replica->repair.progress_ms = driver_now_ms(replica);
        }
        return true;
    case MESSAGE_NO_COPY:
        if (message->repair.index != 0)
            store_repair_refused(replica->store, message->repair.index, id);
        else if (replica->repair.source == peer)
            stop_fetching(&replica->repair);
        return true;
    case MESSAGE_SNAPSHOT_REQUEST:
        serve_chunk(peer, message);
        return true;
    case MESSAGE_CHUNK:
        if (message->chunk.term == 0)
            take_chunk(peer, message);
        return message->chunk.term == 0;
    case MESSAGE_RAFT:
        if (message->raft.type == RAFT_APPEND_ENTRIES)
            replica->repair.leader_heard_ms = driver_now_ms(replica);
        return replica->repair.active;
    default:
        return false;
    }
}
