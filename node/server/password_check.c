/* Checks passwords. One slow hash runs at a time, off the loop, and users take turns at it. Once a
 * user's password has been seen, a keyed fingerprint tells right from wrong without another, so
 * neither a crowd that reconnects nor a flood of guesses costs any. */
#include "client/admin/password.h"
#include "fsm/auth/account.h"
#include "node/server/internal.h"
#include "node/server/login_limit.h"
#include "wire/version.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <xxhash.h>

/* Every failure takes FAILURE_MS, so that its speed does not show whether the user exists. */
enum { FAILURE_MS = 1000, REVIEW_MS = 200 };

/* A login with a password, until it is accepted or refused. */
struct password_attempt {
    struct list link;
    struct connection *connection;
    struct slice user, password;
    uint8_t fingerprint[FINGERPRINT_SIZE];
    uint64_t since_ms;
    bool slowed;    /* Waits FAILURE_MS even if it is right. */
    bool disproved; /* Its hash has been computed, and differs. */
    bool checked;   /* Known to be right or wrong, so its source's limit no longer applies. */
    uint8_t bytes[];
};

struct hash_job {
    struct io_job job;
    struct password_checker *checker;
    struct password_attempt *attempt; /* A copy, since the connection may close meanwhile. */
    struct password_hash hash;
    bool matches;
};

struct password_checker {
    struct server *server;
    struct list attempts;
    struct io_timer *review;
    uint8_t key[FINGERPRINT_SIZE];
    struct login_limit limit;
    uint64_t turn;
    bool hashing;
};

static struct password_attempt *attempt_new(const struct password_checker *checker,
                                            struct slice user, struct slice password)
{
    struct password_attempt *attempt = must_alloc(sizeof *attempt + user.size + password.size);
    list_init(&attempt->link);
    attempt->user = (struct slice){attempt->bytes, user.size};
    attempt->password = (struct slice){attempt->bytes + user.size, password.size};
    if (user.size > 0)
        memcpy(attempt->bytes, user.data, user.size);
    if (password.size > 0)
        memcpy(attempt->bytes + user.size, password.data, password.size);
    if (!HMAC(EVP_sha256(), checker->key, sizeof checker->key, attempt->password.data,
              password.size, attempt->fingerprint, NULL))
        io_random(checker->server->io, attempt->fingerprint, sizeof attempt->fingerprint);
    return attempt;
}

static void attempt_free(struct password_attempt *attempt)
{
    explicit_bzero(attempt, sizeof *attempt + attempt->user.size + attempt->password.size);
    free(attempt);
}

static bool has_fingerprint(const struct password_attempt *attempt, const uint8_t *fingerprint)
{
    return CRYPTO_memcmp(attempt->fingerprint, fingerprint, FINGERPRINT_SIZE) == 0;
}

static bool has_hash(const struct account *account, const struct password_hash *hash)
{
    return account && slice_equal(password_hash_slice(&account->hash), password_hash_slice(hash));
}

static bool needs_hash(const struct password_attempt *attempt, const struct account *account)
{
    return account && !account->proven && !attempt->disproved;
}

/* A source over its limit is refused whatever its password, or it could go on guessing. Relays and
 * gateways of 1.0.0 do not name their clients, and would be taken for the source themselves, so
 * failures count only once no such node is left. */
static enum login_result advance(struct password_checker *checker, struct password_attempt *attempt,
                                 const struct account *account, struct problem *problem)
{
    uint64_t now_ms = io_monotonic_ms(checker->server->io);
    const char *source = attempt->connection->source.text;
    if (!attempt->checked && !login_limit_allows(&checker->limit, source, now_ms, problem))
        return LOGIN_LIMITED;
    if (needs_hash(attempt, account))
        return LOGIN_PENDING;
    bool right = account && account->proven && has_fingerprint(attempt, account->fingerprint);
    if (!attempt->checked && !right && fsm_version(checker->server->fsm) >= VERSION_1_1) {
        uint64_t guess =
            XXH3_64bits(attempt->user.data, attempt->user.size) ^ load_u64(attempt->fingerprint);
        login_limit_count_failure(&checker->limit, source, guess, now_ms);
    }
    attempt->checked = true;
    if ((attempt->slowed || !right) && now_ms < attempt->since_ms + FAILURE_MS)
        return LOGIN_PENDING;
    return right ? LOGIN_RIGHT : LOGIN_WRONG;
}

/* ---- Hashing ---- */

static void run_hash(struct io_job *job, struct io *io)
{
    struct hash_job *hashing = CONTAINER_OF(job, struct hash_job, job);
    (void)io;
    hashing->matches = password_matches(hashing->attempt->password, &hashing->hash);
}

static void note_hash(const struct hash_job *hashing)
{
    const struct password_attempt *tried = hashing->attempt;
    struct account *account = fsm_account(hashing->checker->server->fsm, tried->user);
    if (!has_hash(account, &hashing->hash))
        return;
    if (hashing->matches) {
        account->proven = true;
        memcpy(account->fingerprint, tried->fingerprint, FINGERPRINT_SIZE);
        return;
    }
    LIST_EACH(link, &hashing->checker->attempts)
    {
        struct password_attempt *attempt = CONTAINER_OF(link, struct password_attempt, link);
        attempt->disproved |=
            slice_equal(attempt->user, tried->user) && has_fingerprint(attempt, tried->fingerprint);
    }
}

static void on_hashed(struct io_job *job, bool cancelled)
{
    struct hash_job *hashing = CONTAINER_OF(job, struct hash_job, job);
    if (!cancelled) {
        note_hash(hashing);
        hashing->checker->hashing = false;
        io_timer_set(hashing->checker->review, IO_SOON);
    }
    attempt_free(hashing->attempt);
    free(hashing);
}

static void start_hash(struct password_checker *checker, const struct password_attempt *attempt,
                       struct account *account)
{
    struct hash_job *hashing = must_alloc(sizeof *hashing);
    *hashing = (struct hash_job){.job = {.work = run_hash, .done = on_hashed},
                                 .checker = checker,
                                 .attempt = attempt_new(checker, attempt->user, attempt->password),
                                 .hash = account->hash};
    account->hashed_turn = ++checker->turn;
    checker->hashing = true;
    io_run(checker->server->io, IO_LANE_COMPUTE, &hashing->job);
}

/* A client's PING waits behind its LOGIN, so those that are kept waiting get a PONG unasked. */
static void review(void *context)
{
    struct password_checker *checker = context;
    uint64_t now_ms = io_monotonic_ms(checker->server->io);
    const struct password_attempt *next = NULL;
    struct account *next_account = NULL;
    LIST_EACH(link, &checker->attempts)
    {
        struct password_attempt *attempt = CONTAINER_OF(link, struct password_attempt, link);
        struct connection *connection = attempt->connection;
        struct account *account = fsm_account(checker->server->fsm, attempt->user);
        if (advance(checker, attempt, account, NULL) != LOGIN_PENDING) {
            connection_resume(connection);
            continue;
        }
        if (needs_hash(attempt, account) &&
            (!next_account || account->hashed_turn < next_account->hashed_turn)) {
            next = attempt;
            next_account = account;
        }
        if (now_ms - connection->pong_ms >= REVIEW_MS)
            connection_pong(connection);
    }
    if (next && !checker->hashing)
        start_hash(checker, next, next_account);
    if (!list_empty(&checker->attempts))
        io_timer_set(checker->review, now_ms + REVIEW_MS);
}

/* ---- Logins ---- */

static struct password_checker *checker_of(struct server *server)
{
    if (!server->password_checker) {
        struct password_checker *checker = server->password_checker = must_alloc(sizeof *checker);
        checker->server = server;
        list_init(&checker->attempts);
        checker->review = io_timer_new(server->io, review, checker);
        io_random(server->io, checker->key, sizeof checker->key);
    }
    return server->password_checker;
}

void password_checker_free(struct password_checker *checker)
{
    if (!checker)
        return;
    io_timer_free(checker->review);
    login_limit_release(&checker->limit);
    free(checker);
}

/* While somebody guesses at a user's password the right one is slowed too, or a guess could be
 * given up as soon as it had not succeeded. */
static void begin_attempt(struct connection *connection, const struct login *login,
                          struct account *account, uint64_t now_ms)
{
    struct password_checker *checker = checker_of(connection->server);
    struct password_attempt *attempt = connection->password_attempt =
        attempt_new(checker, login->user, login->proof);
    attempt->connection = connection;
    attempt->since_ms = connection->pong_ms = now_ms;
    if (account && account->proven && !has_fingerprint(attempt, account->fingerprint) &&
        login_limit_allows(&checker->limit, connection->source.text, now_ms, NULL))
        account->doubted_until_ms = now_ms + FAILURE_MS;
    attempt->slowed = account && now_ms < account->doubted_until_ms;
    if (list_empty(&checker->attempts))
        io_timer_set(checker->review, IO_SOON);
    list_append(&checker->attempts, &attempt->link);
}

enum login_result password_check(struct connection *connection, const struct login *login,
                                 struct problem *problem)
{
    struct server *server = connection->server;
    struct account *account = fsm_account(server->fsm, login->user);
    uint64_t now_ms = io_monotonic_ms(server->io);
    if (!connection->password_attempt)
        begin_attempt(connection, login, account, now_ms);
    enum login_result result =
        advance(server->password_checker, connection->password_attempt, account, problem);
    if (result != LOGIN_PENDING)
        password_check_cancel(connection);
    if (result == LOGIN_RIGHT) {
        connection->user = must_copy(login->user.data, login->user.size);
        connection->caller.user = slice_of(connection->user);
        connection->password = account->hash;
    }
    return result;
}

void password_check_cancel(struct connection *connection)
{
    if (!connection->password_attempt)
        return;
    list_remove(&connection->password_attempt->link);
    attempt_free(connection->password_attempt);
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
