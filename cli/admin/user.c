/* user add, remove, list, passwd, grant and revoke. */
#include "cli/commands.h"
#include "cli/core/passwords.h"
#include "cli/core/steps.h"

#include <string.h>

static int set_password(const struct qctl_call *call, const char *verb, const char *outcome)
{
    const char *user = call->words[0];
    char password[PASSWORD_SIZE];
    int code = password_read_new(password);
    if (code == EXIT_DONE)
        code = run_verb(call, verb, QC_ARGS("user", user, "password", password));
    explicit_bzero(password, sizeof password);
    if (code != EXIT_DONE)
        return code;
    return say_done(call, json_pack("{sssb}", "user", user, outcome, true), "user %s %s", user,
                    outcome);
}

static int run_add(struct qctl_call *call)
{
    return set_password(call, "user.add", "added");
}

static int run_passwd(struct qctl_call *call)
{
    return set_password(call, "user.passwd", "changed");
}

static int run_remove(struct qctl_call *call)
{
    const char *user = call->words[0];
    int code = run_verb(call, "user.remove", QC_ARGS("user", user));
    if (code != EXIT_DONE)
        return code;
    return say_done(call, json_pack("{sssb}", "user", user, "removed", true), "user %s removed",
                    user);
}

static int change_rights(const struct qctl_call *call, bool granted)
{
    const char *user = call->words[0], *rights = call->words[1], *pattern = call->words[2];
    int code = run_verb(call, granted ? "user.grant" : "user.revoke",
                        QC_ARGS("user", user, "rights", rights, "pattern", pattern));
    if (code != EXIT_DONE)
        return code;
    return say_done(call,
                    json_pack("{sssssssb}", "user", user, "rights", rights, "pattern", pattern,
                              "granted", granted),
                    "%s on %s %s %s", rights, pattern, granted ? "granted to" : "revoked from",
                    user);
}

static int run_grant(struct qctl_call *call)
{
    return change_rights(call, true);
}

static int run_revoke(struct qctl_call *call)
{
    return change_rights(call, false);
}

/* A line for each grant, and one for a user without any. */
static void add_user(struct table *table, const qc_row *row)
{
    const qc_row *grant;
    for (size_t i = 0; (grant = qc_row_child(row, "grants", i)) || i == 0; i++) {
        table_text(table, qc_row_string(row, "name"));
        table_text(table, grant ? qc_row_string(grant, "rights") : NULL);
        table_text(table, grant ? qc_row_string(grant, "pattern") : NULL);
    }
}

static int run_list(struct qctl_call *call)
{
    struct table table = {.headings = {"USER", "RIGHTS", "PATTERN"}};
    int code = list_verb(call, "user.list", NULL, &table, add_user);
    if (code == EXIT_DONE && !call->json && !table.headed)
        say_note("no users");
    return code;
}

const struct qctl_command user_commands[] = {
    {"user add", "NAME", 1, 1, run_add, "Add a user, who has no rights yet",
     "The password is one line on stdin, or is asked for on a terminal.", NULL,
     "qctl user add shop < shop.password"},
    {"user grant", "NAME RIGHTS PATTERN", 3, 3, run_grant, "Give a user rights on a pattern",
     "RIGHTS are send, receive, monitor, browse and admin, separated by commas. Monitor shows\n"
     "counts and clients, and browse adds messages. Admin includes all the others, and on '>' it\n"
     "also covers users, backups and the cluster.",
     NULL, "qctl user grant shop send,receive 'orders.>'"},
    {"user revoke", "NAME RIGHTS PATTERN", 3, 3, run_revoke, "Take back what was granted",
     "Consumers that the user may no longer have end at once.", NULL,
     "qctl user revoke shop receive 'orders.>'"},
    {"user list", "", 0, 0, run_list, "List the users and their rights", NULL, NULL,
     "qctl user list"},
    {"user passwd", "NAME", 1, 1, run_passwd, "Change a password, and end that user's connections",
     "The new password is one line on stdin, or is asked for on a terminal.", NULL,
     "qctl user passwd shop < shop.password"},
    {"user remove", "NAME", 1, 1, run_remove, "Remove a user, and end its connections", NULL, NULL,
     "qctl user remove shop"},
    {0},
};
