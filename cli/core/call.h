/* A run of qctl: the command that was named, its words and options, and its client. */
#ifndef CLI_CORE_CALL_H
#define CLI_CORE_CALL_H

#include "qclient.h"

#include <limits.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

enum exit_code {
    EXIT_DONE = 0,
    EXIT_REFUSED = 1,
    EXIT_USAGE = 2,
    EXIT_NOTHING = 3,
    EXIT_UNREACHABLE = 4,
    EXIT_UNKNOWN = 5,
};

/* The table in options.c has each option's spelling and kind of value. */
enum option {
    OPT_NONE,
    OPT_ALL,
    OPT_ATOMIC,
    OPT_CHECK,
    OPT_CONTENT_TYPE,
    OPT_CORRELATION_ID,
    OPT_COUNT,
    OPT_DEDUPE_ID,
    OPT_RESENT_FROM,
    OPT_DELAY,
    OPT_DRY_RUN,
    OPT_EXCLUSIVE,
    OPT_FOLLOW,
    OPT_FORCE,
    OPT_GROUP,
    OPT_HELP,
    OPT_HOLD,
    OPT_ID,
    OPT_INTERVAL,
    OPT_JOBS,
    OPT_JSON,
    OPT_JSONL,
    OPT_LEASE,
    OPT_LINES,
    OPT_NAME,
    OPT_NON_PERSISTENT,
    OPT_PASSWORD_FILE,
    OPT_PREFETCH,
    OPT_PRIORITY,
    OPT_PROPERTY,
    OPT_RATE,
    OPT_RAW,
    OPT_REASON,
    OPT_REJECT,
    OPT_REJECT_EXIT,
    OPT_REPLACE,
    OPT_REPLY_TO,
    OPT_ROLLBACK,
    OPT_SECONDS,
    OPT_SECRET_FILE,
    OPT_SELECTOR,
    OPT_SERVERS,
    OPT_SINCE,
    OPT_SIZE,
    OPT_TIMEOUT,
    OPT_TLS,
    OPT_TLS_CA,
    OPT_TLS_CERT,
    OPT_TLS_KEY,
    OPT_TO,
    OPT_TTL,
    OPT_TYPE,
    OPT_UNSET,
    OPT_UNTIL,
    OPT_USER,
    OPT_VERSION,
    OPT_WAIT,
    OPTION_END,
};

/* An option that a command takes, and what it means there. A zeroed flag ends a list. */
struct flag {
    enum option option;
    const char *help;
};

#define FLAGS(...) ((const struct flag[]){__VA_ARGS__, {0}})

enum { ANY_NUMBER = INT_MAX };

struct qctl_call;

struct qctl_command {
    const char *name; /* A single word, or a noun and a verb. */
    const char *words;
    int least_words, most_words;
    int (*run)(struct qctl_call *call); /* Returns the exit code. */
    const char *summary;
    const char *details; /* May be NULL, as may `flags`. */
    const struct flag *flags;
    const char *examples;
};

struct given_option {
    enum option option;
    const char *text;
    int64_t number; /* A duration is in milliseconds. */
};

struct qctl_call {
    const struct qctl_command *command;
    char **words; /* The words after the command's name, then NULL. */
    int word_count;
    struct given_option *given; /* In order, so that the last of a kind wins. */
    size_t given_count;
    bool json;
    int64_t timeout_ms;
    qc_options *login;
    qc_client *client;
};

bool call_has(const struct qctl_call *call, enum option option);
/* The option's text, or NULL if it was not given. */
const char *call_text(const struct qctl_call *call, enum option option);
int64_t call_number(const struct qctl_call *call, enum option option, int64_t otherwise);
/* "true" if the option was given, else NULL, as a verb takes a switch. */
const char *call_switch(const struct qctl_call *call, enum option option);
/* Complains and returns true if both were given. */
bool call_conflict(const struct qctl_call *call, enum option one, enum option other);

/* Opens `client`. Returns an exit code. */
int call_open(struct qctl_call *call);
/* Opens another client with the same login. NULL `servers` means the call's own. */
qc_client *call_new_client(const struct qctl_call *call, const char *servers);
/* Ends a client's session, unless `code` says that the cluster would not answer. */
void call_end_client(qc_client *client, int code);
void call_release(struct qctl_call *call);

#endif
