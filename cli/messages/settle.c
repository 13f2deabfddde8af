/* ack, rollback, reject and extend: for messages taken with `recv --hold`. */
#include "cli/commands.h"
#include "cli/core/say.h"

static int settle_receipt(const struct qctl_call *call, qc_settlement how, enum option time,
                          const char *outcome)
{
    const char *receipt = call->words[0];
    qc_status status = qc_settle(call->client, receipt, how, call_text(call, OPT_REASON),
                                 call_number(call, time, QC_BY_POLICY));
    if (status != QC_OK)
        return say_status(call->client, status);
    return say_done(call, json_pack("{ssss}", "receipt", receipt, "outcome", outcome), "%s",
                    outcome);
}

static int run_ack(struct qctl_call *call)
{
    return settle_receipt(call, QC_ACK, OPT_NONE, "acked");
}

static int run_rollback(struct qctl_call *call)
{
    return settle_receipt(call, QC_ROLLBACK, OPT_DELAY, "rolled back");
}

static int run_reject(struct qctl_call *call)
{
    return settle_receipt(call, QC_REJECT, OPT_NONE, "rejected");
}

static int run_extend(struct qctl_call *call)
{
    return settle_receipt(call, QC_EXTEND, OPT_LEASE, "extended");
}

static const char receipts[] =
    "The receipt comes from `qctl recv --hold`. It is refused once that delivery has ended.";

const struct qctl_command settle_commands[] = {
    {"ack", "RECEIPT", 1, 1, run_ack, "Finish a held message", receipts, NULL,
     "receipt=$(qctl recv orders --hold --json | jq -r .receipt)\n"
     "qctl ack \"$receipt\""},
    {"rollback", "RECEIPT", 1, 1, run_rollback, "Count a failed attempt at a held message",
     receipts,
     FLAGS({OPT_REASON, "Why, for its history"},
           {OPT_DELAY, "When to retry, in place of the policy"}),
     "qctl rollback \"$receipt\" --reason 'card service timed out' --delay 30s"},
    {"reject", "RECEIPT", 1, 1, run_reject, "Dead-letter a held message now", receipts,
     FLAGS({OPT_REASON, "Why, for its history"}),
     "qctl reject \"$receipt\" --reason 'no such customer'"},
    {"extend", "RECEIPT", 1, 1, run_extend, "Renew the lease of a held message", receipts,
     FLAGS({OPT_LEASE, "From now; the default is the policy's lease"}),
     "qctl extend \"$receipt\" --lease 10m"},
    {0},
};
