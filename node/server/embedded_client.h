/* A client of the cluster that runs by itself on a node's loop, for gateways and the simulator. */
#ifndef NODE_SERVER_EMBEDDED_CLIENT_H
#define NODE_SERVER_EMBEDDED_CLIENT_H

#include "client/qclient.h"
#include "raft/io.h"

/* As qc_open. Only the calls that never block work on it; qc_free releases it. */
qc_client *embedded_client_open(struct io *io, const char *servers, const qc_options *options);

#endif
