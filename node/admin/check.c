/* The verb `cluster.check`. The leader logs a token; each node hashes its state as of that entry,
 * in the background; and the leader asks for the hashes until it has them. */
#include "node/server/internal.h"
#include "wire/field.h"

#include <stdlib.h>

enum { ASK_EVERY_MS = 20, GIVE_UP_MS = 60000 };

enum note_type {
    NOTE_ASK = 1,    /* The token and its index. */
    NOTE_HASH = 2,   /* The token and the hash. */
    NOTE_MISSED = 3, /* The token: this node got past that index by a snapshot. */
};

/* The leader's side. */
struct check_round {
    uint64_t token; /* 0 while there is none. */
    uint64_t term, give_up_ms, ask_ms;
    struct {
        uint32_t id;
        uint64_t hash;
    } answers[REPLICA_MEMBERS_MAX];
    size_t answer_count;
};

struct check {
    struct server *server;
    struct io_timer *timer;
    uint64_t logged; /* A token in the entry being applied. */
    uint64_t token, index;
    struct digest *digest; /* While `hash` is being computed. */
    uint64_t hash;
    struct check_round round;
};

/* ---- Every node ---- */

static void hash_a_piece(void *context)
{
    struct check *check = context;
    if (digest_step(check->digest)) {
        io_timer_set(check->timer, IO_SOON);
        return;
    }
    check->hash = digest_end(check->digest);
    check->digest = NULL;
}

struct check *check_new(struct server *server)
{
    struct check *check = must_alloc(sizeof *check);
    check->server = server;
    check->timer = io_timer_new(server->io, hash_a_piece, check);
    return check;
}

void check_free(struct check *check)
{
    if (check->digest)
        digest_end(check->digest);
    io_timer_free(check->timer);
    free(check);
}

void check_logged(struct check *check, uint64_t token)
{
    check->logged = token;
}

void check_entry_applied(struct check *check, uint64_t index)
{
    if (check->logged == 0)
        return;
    if (check->digest)
        digest_end(check->digest);
    check->token = check->logged;
    check->logged = 0;
    check->index = index;
    check->digest = digest_start(check->server->fsm);
    io_timer_set(check->timer, IO_SOON);
}

static void send_note(struct check *check, uint32_t to, enum note_type type, uint64_t token,
                      uint64_t value)
{
    struct buffer note = {0};
    put_u8(&note, (uint8_t)type);
    put_u64(&note, token);
    put_u64(&note, value);
    replica_send_note(check->server->replica, to, buffer_slice(&note));
    buffer_release(&note);
}

static void answer_leader(struct check *check, uint32_t leader, uint64_t token, uint64_t index)
{
    struct replica_status status;
    replica_status(check->server->replica, &status);
    if (token == check->token && !check->digest)
        send_note(check, leader, NOTE_HASH, token, check->hash);
    else if (token != check->token && status.applied_index >= index)
        send_note(check, leader, NOTE_MISSED, token, 0);
}

/* ---- The leader ---- */

static const uint64_t *hash_from(const struct check_round *round, uint32_t id)
{
    for (size_t i = 0; i < round->answer_count; i++)
        if (round->answers[i].id == id)
            return &round->answers[i].hash;
    return NULL;
}

static void take_hash(struct check_round *round, uint32_t id, uint64_t hash)
{
    if (hash_from(round, id) || round->answer_count == COUNT_OF(round->answers))
        return;
    round->answers[round->answer_count].id = id;
    round->answers[round->answer_count++].hash = hash;
}

void check_note(struct check *check, uint32_t from, struct slice note)
{
    struct reader in = reader_of(note);
    uint8_t type = get_u8(&in);
    uint64_t token = get_u64(&in);
    uint64_t value = get_u64(&in);
    if (in.failed)
        return;
    if (type == NOTE_ASK)
        answer_leader(check, from, token, value);
    else if (type == NOTE_HASH && token == check->round.token)
        take_hash(&check->round, from, value);
    else if (type == NOTE_MISSED && token == check->round.token)
        check->round.token = 0;
}

static void start_round(struct check *check, uint64_t now_ms)
{
    struct server *server = check->server;
    struct check_round round = {.term = server->term, .give_up_ms = now_ms + GIVE_UP_MS};
    io_random(server->io, &round.token, sizeof round.token);
    round.token |= 1;
    if (planner_check(server->planner, round.token))
        check->round = round;
}

/* Asks the nodes that have not answered and still can, and says whether there are any. */
static bool ask_the_rest(struct check *check, const struct replica_status *status, uint64_t now_ms)
{
    struct check_round *round = &check->round;
    bool due = now_ms >= round->ask_ms, awaited = false;
    if (due)
        round->ask_ms = now_ms + ASK_EVERY_MS;
    for (size_t i = 0; i < status->member_count; i++) {
        uint32_t id = status->members[i].peer.id;
        if (hash_from(round, id) || !status->members[i].reachable)
            continue;
        awaited = true;
        if (due)
            send_note(check, id, NOTE_ASK, round->token, check->index);
    }
    return awaited && now_ms < round->give_up_ms;
}

static enum plan report_round(struct check *check, const struct replica_status *status,
                              const struct own_call *call)
{
    struct buffer row = {0}, nodes = {0}, node = {0};
    bool agree = true, complete = true;
    for (size_t i = 0; i < status->member_count; i++) {
        const uint64_t *hash = hash_from(&check->round, status->members[i].peer.id);
        report_put_count(&node, "id", status->members[i].peer.id);
        if (hash)
            report_put_hex(&node, "digest", *hash);
        if (status->members[i].lost_writes)
            field_put_boolean(&node, "lost_writes", true);
        report_nest(&nodes, &node);
        complete &= hash != NULL;
        agree &= !hash || *hash == check->hash;
    }
    report_put_count(&row, "index", check->index);
    field_put_boolean(&row, "agree", agree);
    field_put_boolean(&row, "complete", complete);
    report_put_rows(&row, "nodes", &nodes);
    check->round.token = 0;
    return report_row(call, NULL, &row);
}

enum plan check_verb(struct server *server, const struct own_call *call)
{
    /* A round that nobody has asked after for this long has lost its client, and is stale. */
    enum { ABANDONED_MS = 2000 };
    struct check *check = server->check;
    struct check_round *round = &check->round;
    uint64_t now_ms = io_monotonic_ms(server->io);
    bool abandoned = round->ask_ms != 0 && now_ms > round->ask_ms + ABANDONED_MS;
    if (round->token == 0 || round->term != server->term || abandoned) {
        start_round(check, now_ms);
    } else if (check->token == round->token && !check->digest) {
        struct replica_status status;
        replica_status(server->replica, &status);
        take_hash(round, server->id, check->hash);
        if (!ask_the_rest(check, &status, now_ms))
            return report_round(check, &status, call);
    }
    return call->overdue ? report_row(call, "pending", NULL) : PLAN_WAIT;
}
