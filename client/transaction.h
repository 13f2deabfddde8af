/* Transactions, as the rest of the client needs them. */
#ifndef CLIENT_TRANSACTION_H
#define CLIENT_TRANSACTION_H

#include "client/qclient.h"

/* One for a listener, which cannot end it. NULL when out of memory. */
qc_tx *transaction_lend(qc_client *client);
/* Acks `message` in it, unless that is NULL; then commits, or with a `failure` rolls back. */
void transaction_conclude(qc_tx *tx, const qc_message *message, const char *failure);

/* Rolls back those that are open. They stay allocated, for the application may still hold them. */
void transactions_abandon(qc_client *client);
void transactions_free(qc_client *client);

#endif
