/* xa list, commit and rollback. */
#include "cli/commands.h"
#include "cli/core/show.h"
#include "cli/core/steps.h"

static void add_branch(struct table *table, const qc_row *row)
{
    table_text(table, qc_row_string(row, "xid"));
    table_text(table, shown_time(qc_row_integer(row, "prepared_ms")).text);
    table_text(table, qc_row_string(row, "user"));
    table_text(table, qc_row_string(row, "client"));
    table_number(table, qc_row_integer(row, "sends"));
    table_number(table, qc_row_integer(row, "acks"));
}

static int run_list(struct qctl_call *call)
{
    struct table table = {.headings = {"XID", "PREPARED", "USER", "CLIENT", ">SENDS", ">ACKS"}};
    int code = list_verb(call, "xa.list", NULL, &table, add_branch);
    if (code == EXIT_DONE && !call->json && !table.headed)
        say_note("no prepared transactions");
    return code;
}

static int end_branch(const struct qctl_call *call, bool commits)
{
    const char *xid = call->words[0];
    int code = ask_consent(call, "%s %s without its transaction manager",
                           commits ? "commit" : "roll back", xid);
    if (code == EXIT_DONE)
        code = run_verb(call, commits ? "xa.commit" : "xa.rollback",
                        QC_ARGS("xid", xid, "reason", call_text(call, OPT_REASON)));
    if (code != EXIT_DONE)
        return code;
    return say_done(call, json_pack("{sssb}", "xid", xid, "committed", commits), "%s %s", xid,
                    commits ? "committed" : "rolled back");
}

static int run_commit(struct qctl_call *call)
{
    return end_branch(call, true);
}

static int run_rollback(struct qctl_call *call)
{
    return end_branch(call, false);
}

const struct qctl_command xa_commands[] = {
    {"xa list", "", 0, 0, run_list, "List the prepared transactions",
     "A transaction manager ends each within moments. One that stays is in doubt.", NULL,
     "qctl xa list"},
    {"xa commit", "XID", 1, 1, run_commit, "Commit a transaction that is in doubt",
     "First find out what became of its other branches, such as the database's.",
     FLAGS({OPT_FORCE, "Do not ask"}), "qctl xa commit 1:6f72646572:01 --force"},
    {"xa rollback", "XID", 1, 1, run_rollback, "Roll back a transaction that is in doubt",
     "Its sends are dropped, and what it received has failed an attempt.",
     FLAGS({OPT_REASON, "Why, for the history of those messages"}, {OPT_FORCE, "Do not ask"}),
     "qctl xa rollback 1:6f72646572:01 --force"},
    {0},
};
