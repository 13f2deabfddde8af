#include "client/session/claim.h"

#include "client/core.h"

qc_status client_claim_async(qc_client *client, const char *client_id, const char *instance,
                             qc_done *done, void *context)
{
    qc_status status = qc_admin_step_async(client, "client.claim",
                                           QC_ARGS("client_id", client_id, "instance", instance),
                                           NULL, done, context);
    if (status == QC_OK)
        client->session.has_claim = client->session.has_queues = true;
    return status;
}

void client_on_claim_lost(qc_client *client, qc_done *lost, void *context)
{
    client->on_claim_lost = lost;
    client->on_claim_lost_context = context;
}
