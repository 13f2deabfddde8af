/* Sends and settlements, as calls of their own and as parts of a transaction. The checks set
 * qc_last when they fail. */
#ifndef CLIENT_SESSION_OPERATION_H
#define CLIENT_SESSION_OPERATION_H

#include "client/core.h"

qc_status send_check(qc_client *client, enum frame_type type, struct slice destination,
                     const qc_message *message);
/* Each fills in `settle`. */
qc_status settle_check(qc_client *client, struct settle *settle, qc_settlement how,
                       const char *reason, int64_t time_ms);
qc_status settle_name_message(qc_client *client, struct settle *settle, const qc_message *message);
qc_status settle_name_receipt(qc_client *client, struct settle *settle, const char *receipt);

/* Whether a delivery to the session with this token may since have passed to another. If not, its
 * tag alone names it. */
static inline bool settle_needs_id(const qc_client *client, uint64_t token)
{
    return token != client->session.token || client->session.has_receipts;
}

/* False when out of memory. */
bool settle_enqueue(qc_client *client, struct settle *settle, struct order *order);
/* As qc_settle_async, for the delivery that `settle` names already. */
qc_status settle_async(qc_client *client, struct settle *settle, qc_settlement how,
                       const char *reason, int64_t time_ms, qc_done *done, void *context);

#endif
