/* Transactions, as the rest of the client needs them. */
#ifndef CLIENT_SESSION_TRANSACTION_H
#define CLIENT_SESSION_TRANSACTION_H

#include "client/qclient.h"

/* Makes a transaction for a listener, which cannot end it. NULL when out of memory. */
qc_tx *tx_begin_for_listener(qc_client *client);
/* Acks `message` in it, unless that is NULL; then commits, or with a `failure` rolls back. */
void tx_conclude(qc_tx *tx, const qc_message *message, const char *failure);

/* For a gateway whose client retries by itself: if the commit fails, what the transaction has
 * settled stays held. Call it just before the commit. */
void tx_keep_deliveries(qc_tx *tx);

/* For a transaction that only sends: its commit stores nothing, and reports duplicates, if this
 * producer has committed under the same number before, in whichever session. */
qc_status tx_set_sequence(qc_tx *tx, const char *producer, uint64_t number);

/* Rolls back the open transactions. They stay allocated, since the application may still hold them.
 */
void tx_abandon_all(qc_client *client);
void tx_free_all(qc_client *client);

#endif
