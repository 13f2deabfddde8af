/* clients, consumers and kick. */
#include "cli/commands.h"
#include "cli/core/show.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"

#include <inttypes.h>

static void add_identity(struct table *table, const qc_row *row)
{
    static const char *const texts[] = {"client", "name", "user", "address", "protocol"};
    for (size_t i = 0; i < LENGTH(texts); i++)
        table_text(table, qc_row_string(row, texts[i]));
    if (qc_row_integer(row, "node") != 0)
        table_number(table, qc_row_integer(row, "node"));
    else
        table_text(table, NULL);
}

static void add_client(struct table *table, const qc_row *row)
{
    add_identity(table, row);
    table_number(table, qc_row_integer(row, "consumers"));
    table_number(table, qc_row_integer(row, "held"));
    table_text(table, qc_row_boolean(row, "connected") ? "connected" : "away");
}

static int run_clients(struct qctl_call *call)
{
    struct table table = {.headings = {"CLIENT", "NAME", "USER", "ADDRESS", "PROTOCOL", ">NODE",
                                       ">CONSUMERS", ">HELD", "STATE"}};
    int code = list_verb(call, "clients", NULL, &table, add_client);
    if (code == EXIT_DONE && !call->json && !table.headed)
        say_note("no clients");
    return code;
}

static void add_consumer(struct table *table, const qc_row *row)
{
    int64_t held = qc_row_integer(row, "held");
    table_text(table, qc_row_string(row, "queue"));
    add_identity(table, row);
    table_number(table, qc_row_integer(row, "prefetch"));
    table_number(table, held);
    table_text(table, held ? shown_duration(qc_row_integer(row, "oldest_held_ms")).text : NULL);
    table_text(table, qc_row_string(row, "state"));
    table_text(table, qc_row_string(row, "selector"));
}

static int run_consumers(struct qctl_call *call)
{
    struct table table = {.headings = {"QUEUE", "CLIENT", "NAME", "USER", "ADDRESS", "PROTOCOL",
                                       ">NODE", ">PREFETCH", ">HELD", ">OLDEST", "STATE",
                                       "SELECTOR"}};
    int code = list_verb(call, "consumers", QC_ARGS("queue", call->words[0]), &table, add_consumer);
    if (code == EXIT_DONE && !call->json && !table.headed)
        say_note("no consumers");
    return code;
}

static int run_kick(struct qctl_call *call)
{
    int code = run_verb(call, "kick", QC_ARGS("client", call->words[0]));
    if (code != EXIT_DONE)
        return code;
    const qc_row *row = last_row(call->client, 0);
    int64_t returned = qc_row_integer(row, "returned");
    if (call->json)
        say_row(row);
    else
        say("client %s kicked; %" PRId64 " message%s returned", qc_row_string(row, "client"),
            returned, plural(returned));
    return EXIT_DONE;
}

const struct qctl_command client_commands[] = {
    {"clients", "", 0, 0, run_clients, "List the clients of the whole cluster", NULL, NULL,
     "qctl clients"},
    {"consumers", "[QUEUE]", 0, 1, run_consumers, "List the consumers, and what they hold", NULL,
     NULL, "qctl consumers orders"},
    {"kick", "CLIENT", 1, 1, run_kick, "Disconnect a client; what it holds returns uncounted",
     "CLIENT is an id that 'qctl clients' or 'qctl consumers' shows. Its temporary queues are\n"
     "deleted. It may connect again.",
     NULL, "qctl kick 17"},
    {0},
};
