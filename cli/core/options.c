#include "cli/core/options.h"

#include "cli/core/say.h"
#include "cli/core/support.h"
#include "wire/base/suggest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const struct option_spec option_specs[OPTION_END] = {
    [OPT_ALL] = {.name = "all"},
    [OPT_ATOMIC] = {.name = "atomic"},
    [OPT_CHECK] = {.name = "check"},
    [OPT_CONTENT_TYPE] = {"content-type", TAKES_TEXT, .placeholder = "TEXT"},
    [OPT_CORRELATION_ID] = {"correlation-id", TAKES_TEXT, .placeholder = "TEXT"},
    [OPT_COUNT] = {"count", TAKES_NUMBER, "N", .least = 1, .letter = 'n'},
    [OPT_RESENT_FROM] = {"resent-from", TAKES_TEXT, .placeholder = "ID"},
    [OPT_DEDUPE_ID] = {"dedupe-id", TAKES_TEXT, .placeholder = "TEXT"},
    [OPT_DELAY] = {"delay", TAKES_DURATION, .placeholder = "TIME"},
    [OPT_DRY_RUN] = {.name = "dry-run"},
    [OPT_EXCLUSIVE] = {.name = "exclusive"},
    [OPT_FOLLOW] = {.name = "follow"},
    [OPT_FORCE] = {.name = "force"},
    [OPT_GROUP] = {"group", TAKES_TEXT, .placeholder = "TEXT"},
    [OPT_HELP] = {.name = "help", .letter = 'h'},
    [OPT_HOLD] = {.name = "hold"},
    [OPT_ID] = {"id", TAKES_TEXT, .placeholder = "ID"},
    [OPT_INTERVAL] = {"interval", TAKES_DURATION, "TIME", .least = 1},
    [OPT_JOBS] = {"jobs", TAKES_NUMBER, "N", .least = 1, .most = 256},
    [OPT_JSON] = {.name = "json"},
    [OPT_JSONL] = {.name = "jsonl"},
    [OPT_LEASE] = {"lease", TAKES_DURATION, "TIME", .least = 1},
    [OPT_LINES] = {.name = "lines"},
    [OPT_NAME] = {"name", TAKES_TEXT, "TEXT", .variable = "QCTL_NAME"},
    [OPT_NON_PERSISTENT] = {.name = "non-persistent"},
    [OPT_PASSWORD_FILE] = {"password-file", TAKES_TEXT, .placeholder = "FILE"},
    [OPT_PREFETCH] = {"prefetch", TAKES_NUMBER, "N", .least = 1, .most = 65535},
    [OPT_PRIORITY] = {"priority", TAKES_NUMBER, "N", .most = 9},
    [OPT_PROPERTY] = {"property", TAKES_TEXT, "KEY=VALUE", .letter = 'p'},
    [OPT_RATE] = {"rate", TAKES_NUMBER, "N", .least = 1, .most = 1000000000},
    [OPT_RAW] = {.name = "raw"},
    [OPT_REASON] = {"reason", TAKES_TEXT, .placeholder = "TEXT"},
    [OPT_REJECT] = {.name = "reject"},
    [OPT_REJECT_EXIT] = {"reject-exit", TAKES_NUMBER, "CODE", .least = 1, .most = 255},
    [OPT_REPLACE] = {.name = "replace"},
    [OPT_REPLY_TO] = {"reply-to", TAKES_TEXT, .placeholder = "QUEUE"},
    [OPT_ROLLBACK] = {.name = "rollback"},
    [OPT_SECONDS] = {"seconds", TAKES_SECONDS, "N", .least = 1},
    [OPT_SECRET_FILE] = {"secret-file", TAKES_TEXT, "FILE", .variable = "QCTL_SECRET_FILE"},
    [OPT_SELECTOR] = {"selector", TAKES_TEXT, .placeholder = "SQL"},
    [OPT_SERVERS] = {"servers", TAKES_TEXT, "HOST:PORT,...", .letter = 's', .alias = "server",
                     .variable = "QCTL_SERVERS"},
    [OPT_SINCE] = {"since", TAKES_TEXT, .placeholder = "TIME"},
    [OPT_SIZE] = {"size", TAKES_NUMBER, "BYTES", .least = 8, .most = BODY_LIMIT},
    [OPT_TIMEOUT] = {"timeout", TAKES_DURATION, "TIME", .least = 1, .variable = "QCTL_TIMEOUT"},
    [OPT_TLS] = {.name = "tls"},
    [OPT_TLS_CA] = {"tls-ca", TAKES_TEXT, "FILE", .variable = "QCTL_TLS_CA"},
    [OPT_TLS_CERT] = {"tls-cert", TAKES_TEXT, "FILE", .variable = "QCTL_TLS_CERT"},
    [OPT_TLS_KEY] = {"tls-key", TAKES_TEXT, "FILE", .variable = "QCTL_TLS_KEY"},
    [OPT_TO] = {"to", TAKES_TEXT, .placeholder = "QUEUE"},
    [OPT_TTL] = {"ttl", TAKES_DURATION, .placeholder = "TIME"},
    [OPT_TYPE] = {"type", TAKES_TEXT, .placeholder = "TEXT"},
    [OPT_UNSET] = {"unset", TAKES_TEXT, .placeholder = "KEY"},
    [OPT_UNTIL] = {"until", TAKES_TEXT, .placeholder = "TIME"},
    [OPT_USER] = {"user", TAKES_TEXT, "NAME", .variable = "QCTL_USER"},
    [OPT_VERSION] = {.name = "version"},
    [OPT_WAIT] = {"wait", TAKES_DURATION, .placeholder = "TIME"},
};

const struct flag common_flags[] = {
    {OPT_SERVERS, "Any of the nodes; the default is ports 7400 to 7402 of 127.0.0.1"},
    {OPT_TIMEOUT, "How long to wait for the cluster; the default is 10s"},
    {OPT_USER, "Log in as this user"},
    {OPT_PASSWORD_FILE, "Its password; otherwise QCTL_PASSWORD, or a prompt"},
    {OPT_SECRET_FILE, "Log in as the administrator, with the nodes' secret"},
    {OPT_TLS, "Use TLS, and trust the system's certificate authorities"},
    {OPT_TLS_CA, "Use TLS, and trust only those in this file"},
    {OPT_TLS_CERT, "A certificate, for nodes that demand one"},
    {OPT_TLS_KEY, "Its key, unless that is in the same file"},
    {OPT_NAME, "How attempts and holders name this client"},
    {OPT_JSON, "Print one JSON object per line"},
    {OPT_HELP, "Show help, with examples"},
    {OPT_VERSION, "Show the version"},
    {0},
};

static bool parse_value(const struct option_spec *spec, const char *text, int64_t *number)
{
    bool parsed;
    if (spec->kind == TAKES_NUMBER) {
        parsed = parse_integer(text, number);
    } else if (spec->kind == TAKES_SECONDS) {
        char *with_unit = format_text("%ss", text);
        parsed = qc_parse_duration(text, number) || qc_parse_duration(with_unit, number);
        free(with_unit);
    } else {
        parsed = qc_parse_duration(text, number);
    }
    return parsed && *number >= spec->least && (spec->most == 0 || *number <= spec->most);
}

static int refuse_value(const struct option_spec *spec, const char *source, const char *text)
{
    const char *dashes = source == spec->name ? "--" : "";
    if (spec->kind != TAKES_NUMBER)
        return say_failure(EXIT_USAGE,
                           "%s%s takes a duration%s with its unit, such as 500ms, 5s "
                           "or 1h30m, not '%s'",
                           dashes, source, spec->least ? " above 0" : "", text);
    if (spec->most == 0)
        return say_failure(EXIT_USAGE, "%s%s takes a whole number from %" PRId64 " up, not '%s'",
                           dashes, source, spec->least, text);
    return say_failure(EXIT_USAGE,
                       "%s%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'",
                       dashes, source, spec->least, spec->most, text);
}

static int give(struct qctl_call *call, enum option option, const char *source, const char *text)
{
    const struct option_spec *spec = &option_specs[option];
    struct given_option given = {option, text, 0};
    if (spec->kind > TAKES_TEXT && !parse_value(spec, text, &given.number))
        return refuse_value(spec, source, text);
    call->given = grow_array(call->given, call->given_count, sizeof given);
    call->given[call->given_count++] = given;
    return EXIT_DONE;
}

static bool spells(const char *name, const char *text, size_t size)
{
    return name && strlen(name) == size && memcmp(name, text, size) == 0;
}

/* `attached` is the value that came in the same word, as in --count=3 or -n3. */
static enum option find_option(const char *word, const char **attached)
{
    bool is_long = word[1] == '-';
    const char *rest = word + 2;
    size_t size = strcspn(rest, "=");
    if (is_long)
        *attached = rest[size] ? rest + size + 1 : NULL;
    else
        *attached = *rest ? rest : NULL;
    for (enum option option = OPT_NONE + 1; option < OPTION_END; option++) {
        const struct option_spec *spec = &option_specs[option];
        if (is_long ? spells(spec->name, rest, size) || spells(spec->alias, rest, size)
                    : spec->letter == word[1])
            return option;
    }
    return OPT_NONE;
}

/* Moves `next` past the value, if that is a word of its own. */
static int read_option(struct qctl_call *call, enum option option, const char *value, char ***next)
{
    const struct option_spec *spec = &option_specs[option];
    if (spec->kind == TAKES_NOTHING && value)
        return say_failure(EXIT_USAGE, "--%s takes no value", spec->name);
    if (spec->kind != TAKES_NOTHING && !value) {
        if (!**next)
            return say_failure(EXIT_USAGE, "--%s needs a value: --%s %s", spec->name, spec->name,
                               spec->placeholder);
        value = *(*next)++;
    }
    return give(call, option, spec->name, value);
}

static int read_environment(struct qctl_call *call)
{
    int code = EXIT_DONE;
    for (enum option option = OPT_NONE + 1; option < OPTION_END && code == EXIT_DONE; option++) {
        const char *variable = option_specs[option].variable;
        const char *text = variable ? getenv(variable) : NULL;
        if (text && *text && !call_has(call, option))
            code = give(call, option, variable, text);
    }
    return code;
}

int options_read(struct qctl_call *call, char **argv, const char **unknown)
{
    bool only_words = false;
    call->words = argv;
    for (char **next = argv; *next && !*unknown;) {
        char *word = *next++;
        if (only_words || word[0] != '-' || word[1] == '\0') {
            argv[call->word_count++] = word;
        } else if (strcmp(word, "--") == 0) {
            only_words = true;
        } else {
            const char *value;
            enum option option = find_option(word, &value);
            if (option == OPT_NONE)
                *unknown = word;
            else if (read_option(call, option, value, &next) != EXIT_DONE)
                return EXIT_USAGE;
        }
    }
    argv[call->word_count] = NULL;
    return read_environment(call);
}

static bool lists(const struct flag *flags, enum option option)
{
    while (flags && flags->option && flags->option != option)
        flags++;
    return flags && flags->option;
}

static bool takes(const struct qctl_command *command, enum option option)
{
    return lists(common_flags, option) || (command && lists(command->flags, option));
}

static int refuse_unknown(const struct qctl_call *call, const char *word)
{
    const char *name = word + strspn(word, "-");
    struct suggestion suggestion = {.typed = {(const uint8_t *)name, strcspn(name, "=")}};
    for (enum option option = OPT_NONE + 1; option < OPTION_END; option++)
        if (!call->command || takes(call->command, option))
            suggestion_consider(&suggestion, option_specs[option].name);
    if (suggestion_is_close(&suggestion))
        return say_usage(call, "unknown option '%s'; did you mean --%s?", word, suggestion.best);
    return say_usage(call, "unknown option '%s'; put -- before words that start with a dash", word);
}

int options_check(const struct qctl_call *call, const char *unknown)
{
    if (unknown)
        return refuse_unknown(call, unknown);
    for (size_t i = 0; i < call->given_count; i++)
        if (!takes(call->command, call->given[i].option))
            return say_usage(call, "%s does not take --%s", call->command->name,
                             option_specs[call->given[i].option].name);
    return EXIT_DONE;
}
