/* Client ids, for gateways. An id lasts as long as the session that claimed it. A client whose
 * session is ended with its id does not start another, since its successor has taken over. */
#ifndef CLIENT_SESSION_CLAIM_H
#define CLIENT_SESSION_CLAIM_H

#include "client/qclient.h"

/* A claim with the same `instance` and user as the id's holder ends the holder's session. */
qc_status client_claim_async(qc_client *client, const char *client_id, const char *instance,
                             qc_done *done, void *context);
/* `lost` is called once, when the client's consumers have ended and its requests have failed. */
void client_on_claim_lost(qc_client *client, qc_done *lost, void *context);

#endif
