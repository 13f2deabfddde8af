/* Checks passwords. One slow hash runs at a time, off the loop, and users take turns at it. Once a
 * user's password has been seen, a keyed fingerprint tells right from wrong without another, so
 * neither a crowd that reconnects nor a flood of guesses costs any. */
#include "client/admin/password.h"
#include "fsm/auth/account.h"
#include "node/server/internal.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdlib.h>

/* Every failure takes as long, whether or not the user exists. */
enum { FAILURE_MS = 1000, REVIEW_MS = 200 };

/* A login that has no verdict yet. */
struct trial {
    struct list link;
    struct connection *connection;
    struct slice user, password;
    uint8_t fingerprint[FINGERPRINT_SIZE];
    uint64_t since_ms;
    bool slowed, disproved;
    uint8_t bytes[];
};

struct hashing {
    struct io_job job;
    struct gate *gate;
    struct trial *trial; /* A copy of its own. */
    struct password_hash hash;
    bool matches;
};

struct gate {
    struct server *server;
    struct list trials;
    struct io_timer *review;
    uint8_t key[FINGERPRINT_SIZE];
    uint64_t turn;
    bool hashing;
};

static struct trial *trial_new(const struct gate *gate, struct slice user, struct slice password)
{
    struct trial *trial = must_alloc(sizeof *trial + user.size + password.size);
    list_init(&trial->link);
    trial->user = (struct slice){trial->bytes, user.size};
    trial->password = (struct slice){trial->bytes + user.size, password.size};
    if (user.size > 0)
        memcpy(trial->bytes, user.data, user.size);
    if (password.size > 0)
        memcpy(trial->bytes + user.size, password.data, password.size);
    if (!HMAC(EVP_sha256(), gate->key, sizeof gate->key, trial->password.data, password.size,
              trial->fingerprint, NULL))
        io_random(gate->server->io, trial->fingerprint, sizeof trial->fingerprint);
    return trial;
}

static void trial_free(struct trial *trial)
{
    explicit_bzero(trial, sizeof *trial + trial->user.size + trial->password.size);
    free(trial);
}

static bool has_fingerprint(const struct trial *trial, const uint8_t *fingerprint)
{
    return CRYPTO_memcmp(trial->fingerprint, fingerprint, FINGERPRINT_SIZE) == 0;
}

static bool has_hash(const struct account *account, const struct password_hash *hash)
{
    return account && slice_equal(password_hash_slice(&account->hash), password_hash_slice(hash));
}

static bool needs_hash(const struct trial *trial, const struct account *account)
{
    return account && !account->proven && !trial->disproved;
}

static enum verdict judge(const struct trial *trial, const struct account *account, uint64_t now_ms)
{
    bool right = account && account->proven && has_fingerprint(trial, account->fingerprint);
    bool early = now_ms < trial->since_ms + FAILURE_MS;
    if (needs_hash(trial, account) || (early && (trial->slowed || !right)))
        return VERDICT_PENDING;
    return right ? VERDICT_RIGHT : VERDICT_WRONG;
}

/* ---- Hashing ---- */

static void run_hash(struct io_job *job, struct io *io)
{
    struct hashing *hashing = CONTAINER_OF(job, struct hashing, job);
    (void)io;
    hashing->matches = password_matches(hashing->trial->password, &hashing->hash);
}

static void note_hash(const struct hashing *hashing)
{
    const struct trial *tried = hashing->trial;
    struct account *account = fsm_account(hashing->gate->server->fsm, tried->user);
    if (!has_hash(account, &hashing->hash))
        return;
    if (hashing->matches) {
        account->proven = true;
        memcpy(account->fingerprint, tried->fingerprint, FINGERPRINT_SIZE);
        return;
    }
    LIST_EACH(link, &hashing->gate->trials)
    {
        struct trial *trial = CONTAINER_OF(link, struct trial, link);
        trial->disproved |=
            slice_equal(trial->user, tried->user) && has_fingerprint(trial, tried->fingerprint);
    }
}

static void on_hashed(struct io_job *job, bool cancelled)
{
    struct hashing *hashing = CONTAINER_OF(job, struct hashing, job);
    if (!cancelled) {
        note_hash(hashing);
        hashing->gate->hashing = false;
        io_timer_set(hashing->gate->review, IO_SOON);
    }
    trial_free(hashing->trial);
    free(hashing);
}

static void start_hash(struct gate *gate, const struct trial *trial, struct account *account)
{
    struct hashing *hashing = must_alloc(sizeof *hashing);
    *hashing = (struct hashing){.job = {.work = run_hash, .done = on_hashed},
                                .gate = gate,
                                .trial = trial_new(gate, trial->user, trial->password),
                                .hash = account->hash};
    account->hashed_turn = ++gate->turn;
    gate->hashing = true;
    io_run(gate->server->io, IO_LANE_COMPUTE, &hashing->job);
}

/* A client's PING waits behind its LOGIN, so those that are kept waiting get a PONG unasked. */
static void review(void *context)
{
    struct gate *gate = context;
    uint64_t now_ms = io_monotonic_ms(gate->server->io);
    const struct trial *next = NULL;
    struct account *next_account = NULL;
    LIST_EACH(link, &gate->trials)
    {
        const struct trial *trial = CONTAINER_OF(link, struct trial, link);
        struct connection *connection = trial->connection;
        struct account *account = fsm_account(gate->server->fsm, trial->user);
        if (needs_hash(trial, account) &&
            (!next_account || account->hashed_turn < next_account->hashed_turn)) {
            next = trial;
            next_account = account;
        }
        if (judge(trial, account, now_ms) != VERDICT_PENDING)
            connection_resume(connection);
        else if (now_ms - connection->pong_ms >= REVIEW_MS)
            connection_pong(connection);
    }
    if (next && !gate->hashing)
        start_hash(gate, next, next_account);
    if (!list_empty(&gate->trials))
        io_timer_set(gate->review, now_ms + REVIEW_MS);
}

/* ---- Logins ---- */

static struct gate *gate_of(struct server *server)
{
    if (!server->gate) {
        struct gate *gate = server->gate = must_alloc(sizeof *gate);
        gate->server = server;
        list_init(&gate->trials);
        gate->review = io_timer_new(server->io, review, gate);
        io_random(server->io, gate->key, sizeof gate->key);
    }
    return server->gate;
}

void gate_free(struct gate *gate)
{
    if (gate)
        io_timer_free(gate->review);
    free(gate);
}

/* While somebody guesses at a user's password the right one is slowed too, or a guess could be
 * given up as soon as it had not succeeded. */
static void begin_trial(struct connection *connection, const struct login *login,
                        struct account *account, uint64_t now_ms)
{
    struct gate *gate = gate_of(connection->server);
    struct trial *trial = connection->trial = trial_new(gate, login->user, login->proof);
    trial->connection = connection;
    trial->since_ms = connection->pong_ms = now_ms;
    if (account && account->proven && !has_fingerprint(trial, account->fingerprint))
        account->doubted_until_ms = now_ms + FAILURE_MS;
    trial->slowed = account && now_ms < account->doubted_until_ms;
    if (list_empty(&gate->trials))
        io_timer_set(gate->review, IO_SOON);
    list_append(&gate->trials, &trial->link);
}

enum verdict gate_judge(struct connection *connection, const struct login *login)
{
    struct server *server = connection->server;
    struct account *account = fsm_account(server->fsm, login->user);
    uint64_t now_ms = io_monotonic_ms(server->io);
    if (!connection->trial)
        begin_trial(connection, login, account, now_ms);
    enum verdict verdict = judge(connection->trial, account, now_ms);
    if (verdict != VERDICT_PENDING)
        gate_forget(connection);
    if (verdict == VERDICT_RIGHT) {
        connection->user = must_copy(login->user.data, login->user.size);
        connection->caller.user = slice_of(connection->user);
        connection->password = account->hash;
    }
    return verdict;
}

void gate_forget(struct connection *connection)
{
    if (!connection->trial)
        return;
    list_remove(&connection->trial->link);
    trial_free(connection->trial);
    connection->trial = NULL;
}

void gate_expel(struct server *server)
{
    if (server->passwords_ended == fsm_passwords_ended(server->fsm))
        return;
    server->passwords_ended = fsm_passwords_ended(server->fsm);
    LIST_EACH(link, &server->connections)
    {
        struct connection *connection = CONTAINER_OF(link, struct connection, link);
        if (connection->user &&
            !has_hash(fsm_account(server->fsm, connection->caller.user), &connection->password))
            connection_finish(connection);
    }
}
