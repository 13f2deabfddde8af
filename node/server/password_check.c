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
struct password_attempt {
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
    struct password_checker *password_checker;
    struct password_attempt *password_attempt; /* A copy of its own. */
    struct password_hash hash;
    bool matches;
};

struct password_checker {
    struct server *server;
    struct list trials;
    struct io_timer *review;
    uint8_t key[FINGERPRINT_SIZE];
    uint64_t turn;
    bool hashing;
};

static struct password_attempt *trial_new(const struct password_checker *password_checker,
                                          struct slice user, struct slice password)
{
    struct password_attempt *password_attempt =
        must_alloc(sizeof *password_attempt + user.size + password.size);
    list_init(&password_attempt->link);
    password_attempt->user = (struct slice){password_attempt->bytes, user.size};
    password_attempt->password = (struct slice){password_attempt->bytes + user.size, password.size};
    if (user.size > 0)
        memcpy(password_attempt->bytes, user.data, user.size);
    if (password.size > 0)
        memcpy(password_attempt->bytes + user.size, password.data, password.size);
    if (!HMAC(EVP_sha256(), password_checker->key, sizeof password_checker->key,
              password_attempt->password.data, password.size, password_attempt->fingerprint, NULL))
        io_random(password_checker->server->io, password_attempt->fingerprint,
                  sizeof password_attempt->fingerprint);
    return password_attempt;
}

static void trial_free(struct password_attempt *password_attempt)
{
    explicit_bzero(password_attempt, sizeof *password_attempt + password_attempt->user.size +
                                         password_attempt->password.size);
    free(password_attempt);
}

static bool has_fingerprint(const struct password_attempt *password_attempt,
                            const uint8_t *fingerprint)
{
    return CRYPTO_memcmp(password_attempt->fingerprint, fingerprint, FINGERPRINT_SIZE) == 0;
}

static bool has_hash(const struct account *account, const struct password_hash *hash)
{
    return account && slice_equal(password_hash_slice(&account->hash), password_hash_slice(hash));
}

static bool needs_hash(const struct password_attempt *password_attempt,
                       const struct account *account)
{
    return account && !account->proven && !password_attempt->disproved;
}

static enum login_result judge(const struct password_attempt *password_attempt,
                               const struct account *account, uint64_t now_ms)
{
    bool right =
        account && account->proven && has_fingerprint(password_attempt, account->fingerprint);
    bool early = now_ms < password_attempt->since_ms + FAILURE_MS;
    if (needs_hash(password_attempt, account) || (early && (password_attempt->slowed || !right)))
        return LOGIN_PENDING;
    return right ? LOGIN_RIGHT : LOGIN_WRONG;
}

/* ---- Hashing ---- */

static void run_hash(struct io_job *job, struct io *io)
{
    struct hashing *hashing = CONTAINER_OF(job, struct hashing, job);
    (void)io;
    hashing->matches = password_matches(hashing->password_attempt->password, &hashing->hash);
}

static void note_hash(const struct hashing *hashing)
{
    const struct password_attempt *tried = hashing->password_attempt;
    struct account *account = fsm_account(hashing->password_checker->server->fsm, tried->user);
    if (!has_hash(account, &hashing->hash))
        return;
    if (hashing->matches) {
        account->proven = true;
        memcpy(account->fingerprint, tried->fingerprint, FINGERPRINT_SIZE);
        return;
    }
    LIST_EACH(link, &hashing->password_checker->trials)
    {
        struct password_attempt *password_attempt =
            CONTAINER_OF(link, struct password_attempt, link);
        password_attempt->disproved |= slice_equal(password_attempt->user, tried->user) &&
                                       has_fingerprint(password_attempt, tried->fingerprint);
    }
}

static void on_hashed(struct io_job *job, bool cancelled)
{
    struct hashing *hashing = CONTAINER_OF(job, struct hashing, job);
    if (!cancelled) {
        note_hash(hashing);
        hashing->password_checker->hashing = false;
        io_timer_set(hashing->password_checker->review, IO_SOON);
    }
    trial_free(hashing->password_attempt);
    free(hashing);
}

static void start_hash(struct password_checker *password_checker,
                       const struct password_attempt *password_attempt, struct account *account)
{
    struct hashing *hashing = must_alloc(sizeof *hashing);
    *hashing =
        (struct hashing){.job = {.work = run_hash, .done = on_hashed},
                         .password_checker = password_checker,
                         .password_attempt = trial_new(password_checker, password_attempt->user,
                                                       password_attempt->password),
                         .hash = account->hash};
    account->hashed_turn = ++password_checker->turn;
    password_checker->hashing = true;
    io_run(password_checker->server->io, IO_LANE_COMPUTE, &hashing->job);
}

/* A client's PING waits behind its LOGIN, so those that are kept waiting get a PONG unasked. */
static void review(void *context)
{
    struct password_checker *password_checker = context;
    uint64_t now_ms = io_monotonic_ms(password_checker->server->io);
    const struct password_attempt *next = NULL;
    struct account *next_account = NULL;
    LIST_EACH(link, &password_checker->trials)
    {
        const struct password_attempt *password_attempt =
            CONTAINER_OF(link, struct password_attempt, link);
        struct connection *connection = password_attempt->connection;
        struct account *account =
            fsm_account(password_checker->server->fsm, password_attempt->user);
        if (needs_hash(password_attempt, account) &&
            (!next_account || account->hashed_turn < next_account->hashed_turn)) {
            next = password_attempt;
            next_account = account;
        }
        if (judge(password_attempt, account, now_ms) != LOGIN_PENDING)
            connection_resume(connection);
        else if (now_ms - connection->pong_ms >= REVIEW_MS)
            connection_pong(connection);
    }
    if (next && !password_checker->hashing)
        start_hash(password_checker, next, next_account);
    if (!list_empty(&password_checker->trials))
        io_timer_set(password_checker->review, now_ms + REVIEW_MS);
}

/* ---- Logins ---- */

static struct password_checker *gate_of(struct server *server)
{
    if (!server->password_checker) {
        struct password_checker *password_checker = server->password_checker =
            must_alloc(sizeof *password_checker);
        password_checker->server = server;
        list_init(&password_checker->trials);
        password_checker->review = io_timer_new(server->io, review, password_checker);
        io_random(server->io, password_checker->key, sizeof password_checker->key);
    }
    return server->password_checker;
}

void password_checker_free(struct password_checker *password_checker)
{
    if (password_checker)
        io_timer_free(password_checker->review);
    free(password_checker);
}

/* While somebody guesses at a user's password the right one is slowed too, or a guess could be
 * given up as soon as it had not succeeded. */
static void begin_trial(struct connection *connection, const struct login *login,
                        struct account *account, uint64_t now_ms)
{
    struct password_checker *password_checker = gate_of(connection->server);
    struct password_attempt *password_attempt = connection->password_attempt =
        trial_new(password_checker, login->user, login->proof);
    password_attempt->connection = connection;
    password_attempt->since_ms = connection->pong_ms = now_ms;
    if (account && account->proven && !has_fingerprint(password_attempt, account->fingerprint))
        account->doubted_until_ms = now_ms + FAILURE_MS;
    password_attempt->slowed = account && now_ms < account->doubted_until_ms;
    if (list_empty(&password_checker->trials))
        io_timer_set(password_checker->review, IO_SOON);
    list_append(&password_checker->trials, &password_attempt->link);
}

enum login_result password_check(struct connection *connection, const struct login *login)
{
    struct server *server = connection->server;
    struct account *account = fsm_account(server->fsm, login->user);
    uint64_t now_ms = io_monotonic_ms(server->io);
    if (!connection->password_attempt)
        begin_trial(connection, login, account, now_ms);
    enum login_result login_result = judge(connection->password_attempt, account, now_ms);
    if (login_result != LOGIN_PENDING)
        password_check_cancel(connection);
    if (login_result == LOGIN_RIGHT) {
        connection->user = must_copy(login->user.data, login->user.size);
        connection->caller.user = slice_of(connection->user);
        connection->password = account->hash;
    }
    return login_result;
}

void password_check_cancel(struct connection *connection)
{
    if (!connection->password_attempt)
        return;
    list_remove(&connection->password_attempt->link);
    trial_free(connection->password_attempt);
    connection->password_attempt = NULL;
}

void password_close_outdated(struct server *server)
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
