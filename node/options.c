#include "node/options.h"

#include "wire/base/address.h"
#include "wire/base/alloc.h"
#include "wire/base/text.h"
#include "wire/base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define AT(field) offsetof(struct config, field)
#define TUNING(field) AT(server.replica.tuning.field)
#define KIB(count) (UINT64_C(count) << 10)
#define GIB(count) (UINT64_C(count) << 30)

const struct config_option options[] = {
    {"id", OPTION_NUMBER, AT(server.replica.id), "This node's number (1 when alone)", 1,
     REPLICA_NODE_ID_MAX},
    {"data", OPTION_PATH, AT(data), "Data directory, made if missing (raftq-data)", 0, 0},
    {"listen", OPTION_ADDRESS, AT(listen), "For clients and peers (its entry in --peers)", 0, 0},
    {"peers", OPTION_PEERS, AT(peers), "All nodes, this one included (1=127.0.0.1:7400)", 0, 0},
    {"http", OPTION_ADDRESS, AT(http), "For HTTP, metrics and the console (off)", 0, 0},
    {"http-hosts", OPTION_NAMES, AT(http_hosts), "Further domain names of the HTTP port", 0, 0},
    {"stomp", OPTION_ADDRESS, AT(stomp), "For STOMP clients (off)", 0, 0},
    {"openwire", OPTION_ADDRESS, AT(openwire), "For ActiveMQ's JMS clients (off)", 0, 0},
    {"secret-file", OPTION_PATH, AT(secret_file), "The secret of peers and administrator", 0, 0},
    {"second-secret-file", OPTION_PATH, AT(second_secret_file),
     "Also accepted, while the secret is changed", 0, 0},
    {"anonymous", OPTION_TOGGLE, AT(anonymous), "Clients need no login (only on loopback)", 0, 0},
    {"tls-cert", OPTION_PATH, AT(tls_cert), "This node's certificate; all ports use TLS (off)", 0,
     0},
    {"tls-key", OPTION_PATH, AT(tls_key), "Its key (in the same file)", 0, 0},
    {"tls-ca", OPTION_PATH, AT(tls_ca), "Who signs the others' certificates (the system's)", 0, 0},
    {"tls-client-certs", OPTION_TOGGLE, AT(tls_client_certs), "Every caller needs a certificate", 0,
     0},
    {"tls-mode", OPTION_TLS_MODE, AT(tls_mode), "To turn TLS on: accept, dial, require (require)",
     0, 0},
    {"log-level", OPTION_LEVEL, AT(log_level), "debug, info, warning or error (info)", 0, 0},
    {"config", OPTION_PATH, AT(file), "INI file with any of these settings", 0, 0},
    {"recover", OPTION_TOGGLE, AT(recover), "Make a new cluster of this survivor, and exit", 0, 0},
    {"salvage", OPTION_PATH, AT(salvage), "Write what is intact in --data as a backup, and exit", 0,
     0},
    {"memory-limit", OPTION_SIZE, AT(server.memory_limit),
     "Memory that this node keeps within (what the system allows)", SERVER_MEMORY_MIN, GIB(65536)},
    {"election-timeout", OPTION_DURATION, TUNING(election_ms),
     "Silence after which a leader is replaced", 60, 60000},
    {"cache-size", OPTION_SIZE, TUNING(cache_bytes), "Recent entries kept in memory", KIB(16),
     GIB(1024)},
    {"segment-size", OPTION_SIZE, TUNING(segment_bytes), "Size of a file of the log", KIB(64),
     GIB(1)},
    {"snapshot-size", OPTION_SIZE, TUNING(snapshot_bytes), "Least logged between snapshots",
     KIB(16), GIB(1024)},
    {"trailing-size", OPTION_SIZE, TUNING(trailing_bytes), "Log kept for peers that lag", KIB(16),
     GIB(1024)},
    {"reserve-size", OPTION_SIZE, TUNING(reserve_bytes), "Free disk below which sends are refused",
     KIB(1024), GIB(1024)},
    {"version", OPTION_TOGGLE, AT(version), "Print the version", 0, 0},
    {"help", OPTION_TOGGLE, AT(help), "Print this help", 0, 0},
};

const size_t option_count = COUNT_OF(options);
_Static_assert(COUNT_OF(options) <= OPTIONS_MAX, "a source notes the options it gave in a u64");

const struct config_option *option_find(struct slice name)
{
    for (const struct config_option *option = options; option < options + option_count; option++) {
        size_t same = 0;
        while (same < name.size &&
               option->name[same] == (name.data[same] == '_' ? '-' : tolower(name.data[same])))
            same++;
        if (same == name.size && option->name[same] == '\0')
            return option;
    }
    return NULL;
}

static void *field_of(const struct config_option *option, struct config *config)
{
    return (char *)config + option->offset;
}

static int find_word(const char *value, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcasecmp(value, words[i]) == 0)
            return (int)i;
    return -1;
}

static bool set_toggle(enum toggle *toggle, const char *value, struct problem *problem)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    int found = find_word(value, words, COUNT_OF(words));
    if (found < 0)
        return problem_set(problem, "'%s' is neither true nor false", value);
    *toggle = found % 2 ? TOGGLE_ON : TOGGLE_OFF;
    return true;
}

static bool set_level(enum io_level *level, const char *value, struct problem *problem)
{
    static const char *const words[] = {"debug", "info", "warning", "error"};
    int found = find_word(value, words, COUNT_OF(words));
    if (found < 0)
        return problem_set(problem, "'%s' is not one of debug, info, warning and error", value);
    *level = (enum io_level)found;
    return true;
}

static bool set_tls_mode(enum io_tls_mode *mode, const char *value, struct problem *problem)
{
    static const char *const words[] = {"accept", "dial", "require"};
    int found = find_word(value, words, COUNT_OF(words));
    if (found < 0)
        return problem_set(problem, "'%s' is not one of accept, dial and require", value);
    *mode = (enum io_tls_mode)(IO_TLS_ACCEPT + found);
    return true;
}

static bool set_text(char **text, const char *value)
{
    free(*text);
    *text = must_copy(value, strlen(value));
    return true;
}

static struct slice trimmed(const char *start, const char *end)
{
    return text_trim((struct slice){(const uint8_t *)start, (size_t)(end - start)});
}

static bool add_peer(struct peer_list *peers, const char *start, const char *end,
                     struct problem *problem)
{
    const char *equals = memchr(start, '=', (size_t)(end - start));
    struct slice whole = trimmed(start, end), text = trimmed(equals ? equals + 1 : end, end);
    struct address address;
    uint64_t id = 0;
    if (equals == NULL || !units_parse_count(trimmed(start, equals), &id) || id == 0 ||
        id > REPLICA_NODE_ID_MAX)
        return problem_set(problem,
                           "'%.*s' is not ID=HOST:PORT with an id from 1 to %d, as in "
                           "1=127.0.0.1:7401,2=127.0.0.1:7402",
                           SLICE_ARGS(whole), REPLICA_NODE_ID_MAX);
    if (!address_parse(text, &address, problem))
        return false;
    for (const struct replica_peer *peer = peers->items; peer < peers->items + peers->count; peer++)
        if (peer->id == id || slice_is(text, peer->address))
            return problem_set(problem, "'%.*s' repeats an id or address; give each node its own",
                               SLICE_ARGS(whole));
    if (peers->count == REPLICA_MEMBERS_MAX)
        return problem_set(problem, "a cluster has at most %d nodes", REPLICA_MEMBERS_MAX);
    struct replica_peer *added = &peers->items[peers->count++];
    added->id = (uint32_t)id;
    snprintf(added->address, sizeof added->address, "%.*s", SLICE_ARGS(text));
    return true;
}

static bool set_peers(struct peer_list *peers, const char *value, struct problem *problem)
{
    peers->count = 0;
    for (const char *end;; value = end + 1) {
        end = strchrnul(value, ',');
        if (!add_peer(peers, value, end, problem))
            return false;
        if (*end == '\0')
            return true;
    }
}

static const char *format_amount(const struct config_option *option, uint64_t amount,
                                 char text[UNITS_TEXT_SIZE])
{
    if (option->kind == OPTION_SIZE)
        return units_format_size(amount, text);
    if (option->kind == OPTION_DURATION)
        return units_format_duration(amount, text);
    snprintf(text, UNITS_TEXT_SIZE, "%" PRIu64, amount);
    return text;
}

static bool set_amount(const struct config_option *option, void *field, const char *value,
                       struct problem *problem)
{
    uint64_t amount = 0;
    char least[UNITS_TEXT_SIZE], most[UNITS_TEXT_SIZE];
    if (option->kind == OPTION_SIZE && !units_parse_size(slice_of(value), &amount, problem))
        return false;
    if (option->kind == OPTION_DURATION && !units_parse_duration(slice_of(value), &amount, problem))
        return false;
    if ((option->kind == OPTION_NUMBER && !units_parse_count(slice_of(value), &amount)) ||
        amount < option->least || amount > option->most)
        return problem_set(problem, "'%s' is not from %s to %s", value,
                           format_amount(option, option->least, least),
                           format_amount(option, option->most, most));
    if (option->kind == OPTION_SIZE)
        *(uint64_t *)field = amount;
    else
        *(uint32_t *)field = (uint32_t)amount;
    return true;
}

bool option_set(const struct config_option *option, struct config *config, const char *value,
                struct problem *problem)
{
    void *field = field_of(option, config);
    if (value[0] == '\0')
        return problem_set(problem, "the value is missing");
    switch (option->kind) {
    case OPTION_TOGGLE:
        return set_toggle(field, value, problem);
    case OPTION_PATH:
    case OPTION_NAMES:
        return set_text(field, value);
    case OPTION_ADDRESS:
        return address_parse(slice_of(value), &(struct address){0}, problem) &&
               set_text(field, value);
    case OPTION_PEERS:
        return set_peers(field, value, problem);
    case OPTION_LEVEL:
        return set_level(field, value, problem);
    case OPTION_TLS_MODE:
        return set_tls_mode(field, value, problem);
    default:
        return set_amount(option, field, value, problem);
    }
}

void option_release(const struct config_option *option, struct config *config)
{
    if (option->kind == OPTION_PATH || option->kind == OPTION_NAMES ||
        option->kind == OPTION_ADDRESS)
        free(*(char **)field_of(option, config));
}

static void print_option(const struct config_option *option, struct config *defaults)
{
    static const char *const arguments[] = {
        [OPTION_TOGGLE] = "",           [OPTION_PATH] = "PATH",
        [OPTION_ADDRESS] = "HOST:PORT", [OPTION_PEERS] = "ID=HOST:PORT,...",
        [OPTION_LEVEL] = "LEVEL",       [OPTION_NUMBER] = "N",
        [OPTION_DURATION] = "TIME",     [OPTION_SIZE] = "SIZE",
        [OPTION_NAMES] = "NAME,...",    [OPTION_TLS_MODE] = "MODE",
    };
    char flag[64], text[UNITS_TEXT_SIZE];
    const void *field = field_of(option, defaults);
    snprintf(flag, sizeof flag, "--%s %s", option->name, arguments[option->kind]);
    printf("  %-27s%s", flag, option->help);
    if (option->kind == OPTION_SIZE && *(const uint64_t *)field != 0)
        printf(" (%s)", format_amount(option, *(const uint64_t *)field, text));
    if (option->kind == OPTION_DURATION)
        printf(" (%s)", format_amount(option, *(const uint32_t *)field, text));
    putchar('\n');
}

void options_print_help(void)
{
    struct config defaults = {.server.replica.tuning = replica_default_tuning()};
    puts("Usage: qnode [OPTION]...\n"
         "Run one node of RaftQ, a replicated message queue.\n\n"
         "Options, with their defaults:");
    for (size_t i = 0; i < option_count; i++)
        print_option(&options[i], &defaults);
    puts("\nEach setting is also a variable (QNODE_SECRET_FILE) and a key of the INI file\n"
         "(secret-file). Flags win, then variables. Logs go to stderr. SIGTERM hands\n"
         "leadership over and exits with 0. SIGHUP reloads the TLS files.\n\n"
         "Examples:\n"
         "  qnode\n"
         "  qnode --id 1 --data data1 --peers 1=127.0.0.1:7400,2=127.0.0.1:7401,3=127.0.0.1:7402\n"
         "  qnode --id 2 --data /var/lib/raftq --listen 0.0.0.0:7400 \\\n"
         "      --peers 1=mq1:7400,2=mq2:7400,3=mq3:7400 --secret-file /etc/raftq/secret");
}
