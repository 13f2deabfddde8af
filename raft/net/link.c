#include "raft/net/link.h"

#include "raft/membership/configuration.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

#include <stdlib.h>

enum {
    LINKS_MAX = 64, /* For established links, and again for those still in their handshake. */
    PREAMBLE_BYTES = 8,
    UNSENT_BYTES_MAX = 2 * MESSAGE_BYTES_MAX,
    /* In election timeouts. */
    HANDSHAKE_TIMEOUTS = 8,
    SILENCE_TIMEOUTS = 3,
};

static const struct io_handler handler;

static struct link *link_at(struct list *item)
{
    return CONTAINER_OF(item, struct link, in_links);
}

static struct link *link_new(struct links *links, uint32_t wanted_id)
{
    struct link *link = must_alloc(sizeof *link);
    link->links = links;
    link->remote.own = &links->own;
    link->remote.wanted_id = wanted_id;
    io_random(links->io, link->remote.nonce, sizeof link->remote.nonce);
    link->state = wanted_id ? LINK_HANDSHAKE : LINK_AWAITS_VERSION;
    link->since_ms = link->heard_ms = io_monotonic_ms(links->io);
    list_init(&link->in_links);
    list_append(&links->all, &link->in_links);
    return link;
}

static void link_free(struct link *link)
{
    list_remove(&link->in_links);
    io_close(link->stream);
    handshake_release(&link->remote);
    free(link);
}

static void link_end(struct link *link)
{
    if (link->state == LINK_UP)
        link->links->hooks->down(link->links->context, link);
    link_free(link);
}

/* ---- Sending ---- */

void link_send_frames(struct link *link, struct slice frames)
{
    if (frames.size > 0 && io_unsent(link->stream) < UNSENT_BYTES_MAX)
        io_send(link->stream, &frames, 1);
}

void link_send(struct link *link, const struct peer_message *message)
{
    struct buffer *head = &link->links->out;
    struct slice parts[1 + MESSAGE_PARTS_MAX];
    if (io_unsent(link->stream) >= UNSENT_BYTES_MAX)
        return;
    head->size = 0;
    message_put_head(head, message);
    parts[0] = buffer_slice(head);
    memcpy(parts + 1, message->parts, message->part_count * sizeof *parts);
    io_send(link->stream, parts, 1 + message->part_count);
}

bool link_idle(const struct link *link)
{
    return io_unsent(link->stream) == 0;
}

/* ---- Receiving. Each step returns false if the link is to end. ---- */

static bool refuse(struct link *link, const char *reason)
{
    log_throttled(link->links->warnings, "refused a peer's connection: %s", reason);
    link_send(link, &(struct peer_message){
                        .type = MESSAGE_REFUSAL, .part_count = 1, .parts = {slice_of(reason)}});
    return false;
}

static bool dialled_by_lower(const struct link *link)
{
    return (link->remote.wanted_id != 0) == (link->links->own.identity < link->remote.identity);
}

/* A new link to a node replaces the old one, which is probably dead. But when both ends dial at
 * once they may see the two links in either order, so both keep the one that the lower identity
 * dialled. */
static bool come_up(struct link *link)
{
    struct links *links = link->links;
    size_t up = 0;
    LIST_EACH(item, &links->all)
    {
        struct link *other = link_at(item);
        if (other->state != LINK_UP)
            continue;
        if (other->remote.identity != link->remote.identity)
            up++;
        else if (dialled_by_lower(other) && !dialled_by_lower(link) &&
                 link->heard_ms - other->since_ms < links->election_ms)
            return false;
        else
            link_end(other);
    }
    if (up >= LINKS_MAX)
        return refuse(link, "too many peers are connected");
    handshake_release(&link->remote);
    link->state = LINK_UP;
    link->since_ms = link->heard_ms;
    links->hooks->up(links->context, link);
    return true;
}

static bool step_handshake(struct link *link, const struct peer_message *message)
{
    struct buffer *out = &link->links->out;
    struct problem problem;
    out->size = 0;
    enum handshake_result result = handshake_step(&link->remote, message, out, &problem);
    for (size_t i = 0; i < link->links->target_count; i++)
        if (link->links->targets[i].peer.id == link->remote.wanted_id)
            link->links->targets[i].command_version = link->remote.command_version;
    if (result == HANDSHAKE_REFUSED)
        return refuse(link, problem.text);
    link_send_frames(link, buffer_slice(out));
    return result == HANDSHAKE_MORE || come_up(link);
}

static bool take_frame(struct link *link, struct slice frame)
{
    struct links *links = link->links;
    struct peer_message message;
    if (link->obsolete)
        return false;
    if (!message_decode_frame(&message, frame))
        return refuse(link, "a message is malformed");
    if (message.type == MESSAGE_REFUSAL) {
        log_throttled(links->warnings, "a peer refused this node: %.*s",
                      SLICE_ARGS(message.parts[0]));
        return false;
    }
    if (link->state != LINK_UP)
        return step_handshake(link, &message);
    return links->hooks->message(links->context, link, &message) ||
           refuse(link, "a message is damaged or out of place");
}

static bool take_preamble(struct link *link, struct reader *in)
{
    struct problem problem;
    bool ours = slice_is(get_raw(in, strlen(REPLICA_MAGIC)), REPLICA_MAGIC);
    uint32_t version = get_u32(in);
    link->state = LINK_HANDSHAKE;
    if (ours && version == MESSAGE_VERSION)
        return true;
    problem_set(&problem,
                "node %u speaks version %d of the peer protocol, not %u; upgrade the older",
                identity_id(link->links->own.identity), MESSAGE_VERSION, version);
    return refuse(link, problem.text);
}

static bool take_frames(struct link *link, struct reader *in)
{
    if (link->state == LINK_AWAITS_VERSION) {
        if (in->left < PREAMBLE_BYTES)
            return true;
        if (!take_preamble(link, in))
            return false;
    }
    while (in->left >= MESSAGE_SIZE_BYTES) {
        size_t size = load_u32(in->at);
        if (size > (link->state == LINK_UP ? MESSAGE_BYTES_MAX : MESSAGE_HANDSHAKE_BYTES_MAX))
            return refuse(link, "a message is too long");
        if (size > in->left - MESSAGE_SIZE_BYTES) {
            if (size > MESSAGE_HANDSHAKE_BYTES_MAX)
                link->links->hooks->arriving(link->links->context, link);
            break;
        }
        if (!take_frame(link, get_raw(in, get_u32(in))))
            return false;
    }
    return true;
}

static size_t on_received(void *context, struct slice bytes)
{
    struct link *link = context;
    struct reader in = reader_of(bytes);
    link->heard_ms = io_monotonic_ms(link->links->io);
    if (take_frames(link, &in))
        return bytes.size - in.left;
    link_end(link);
    return bytes.size;
}

static void on_drained(void *context)
{
    struct link *link = context;
    if (link->state == LINK_UP)
        link->links->hooks->drained(link->links->context, link);
}

static void on_closed(void *context)
{
    link_end(context);
}

static const struct io_handler handler = {on_received, on_drained, on_closed};

void links_accept(struct links *links, struct io_stream *stream)
{
    struct link *oldest = NULL;
    size_t unproved = 0;
    LIST_EACH(item, &links->all)
    {
        struct link *link = link_at(item);
        if (link->state != LINK_UP && link->remote.wanted_id == 0 && unproved++ == 0)
            oldest = link;
    }
    struct link *link = link_new(links, 0);
    link->stream = stream;
    io_set_handler(stream, &handler, link);
    if (unproved >= LINKS_MAX)
        link_end(oldest);
}

/* ---- Dialling ---- */

static void dial(struct links *links, const struct replica_peer *peer)
{
    struct link *link = link_new(links, peer->id);
    link->stream = io_connect(links->io, peer->address, &handler, link);
    links->out.size = 0;
    handshake_open(&link->remote, &links->out);
    link_send_frames(link, buffer_slice(&links->out));
}

/* Dials a target that has no link. The pause between dials can grow without delaying recovery,
 * since a peer that comes back dials us. */
static void dial_if_due(struct links *links, struct link_target *target, uint64_t now_ms)
{
    bool dialling = false;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed link has left the list.
    LIST_EACH(item, &links->all)
    {
        const struct link *link = link_at(item);
        if (link->state == LINK_UP && identity_id(link->remote.identity) == target->peer.id) {
            *target = (struct link_target){.peer = target->peer};
            return;
        }
        dialling |= link->state != LINK_UP && link->remote.wanted_id == target->peer.id;
    }
    if (dialling || now_ms < target->dial_at_ms)
        return;
    if (target->pause_ms < links->election_ms)
        target->pause_ms += links->heartbeat_ms;
    target->dial_at_ms = now_ms + target->pause_ms;
    dial(links, &target->peer);
}

static bool has_timed_out(const struct link *link, uint64_t now_ms)
{
    uint64_t election_ms = link->links->election_ms;
    if (link->state == LINK_UP)
        return now_ms - link->heard_ms > SILENCE_TIMEOUTS * election_ms;
    return now_ms - link->since_ms > HANDSHAKE_TIMEOUTS * election_ms;
}

/* Refuses a peer that connected before the cluster's version rose above its own. */
static bool refuse_if_outdated(struct link *link)
{
    struct problem problem;
    return link->state == LINK_UP &&
           !handshake_check_version(&link->links->own, identity_id(link->remote.identity),
                                    link->remote.command_version, &problem) &&
           !refuse(link, problem.text);
}

static void check(void *context)
{
    struct links *links = context;
    uint64_t now_ms = io_monotonic_ms(links->io);
    /* After a stall of this process, what peers sent meanwhile has yet to be read. */
    bool stalled = now_ms - links->checked_ms > links->election_ms;
    for (size_t i = 0; i < links->target_count; i++)
        dial_if_due(links, &links->targets[i], now_ms);
    LIST_EACH(item, &links->all)
    {
        if (link_at(item)->obsolete || (!stalled && has_timed_out(link_at(item), now_ms)) ||
            refuse_if_outdated(link_at(item)))
            link_end(link_at(item));
    }
    links->checked_ms = now_ms;
    io_timer_set(links->timer, now_ms + links->heartbeat_ms);
}

void links_want(struct links *links, const struct replica_peer *peers, size_t count)
{
    INVARIANT(count <= LINK_TARGETS_MAX);
    for (size_t i = 0; i < count; i++) {
        struct link_target *target = &links->targets[i];
        if (i < links->target_count && target->peer.id == peers[i].id &&
            strcmp(target->peer.address, peers[i].address) == 0)
            continue;
        *target = (struct link_target){.peer = peers[i]};
        io_timer_set(links->timer, IO_SOON);
    }
    links->target_count = count;
}

void links_require_version(struct links *links, uint32_t version)
{
    if (version > links->own.cluster_version)
        io_timer_set(links->timer, IO_SOON);
    links->own.cluster_version = version;
}

bool links_check_version(const struct links *links, uint32_t id, struct problem *problem)
{
    for (size_t i = 0; i < links->target_count; i++) {
        const struct link_target *target = &links->targets[i];
        if (target->peer.id == id && target->command_version != 0)
            return handshake_check_version(&links->own, id, target->command_version, problem);
    }
    return true;
}

void links_change_identity(struct links *links, uint64_t identity)
{
    links->own.identity = identity;
    LIST_EACH(item, &links->all)
    {
        link_at(item)->obsolete = true;
    }
    io_timer_set(links->timer, IO_SOON);
}

void links_start(struct links *links)
{
    list_init(&links->all);
    links->timer = io_timer_new(links->io, check, links);
    io_timer_set(links->timer, IO_SOON);
}

void links_close(struct links *links)
{
    LIST_EACH(item, &links->all)
    {
        link_free(link_at(item));
    }
    io_timer_free(links->timer);
    buffer_release(&links->out);
    buffer_release(&links->own.secret);
    buffer_release(&links->own.second_secret);
}
