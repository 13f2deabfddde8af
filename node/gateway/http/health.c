/* The probes of load balancers and orchestrators. They need no login, and tell nothing else. */
#include "node/gateway/http/exchange.h"

void serve_health(struct exchange *exchange)
{
    respond_text(exchange, MHD_HTTP_OK, JSON_TYPE, slice_of("{\"alive\":true}\n"));
}

/* A node that knows the leader can serve any request, since it passes them on. */
void serve_readiness(struct exchange *exchange)
{
    if (exchange->gateway->stopping)
        respond_stopping(exchange);
    else if (replica_leader(exchange->gateway->replica))
        respond_text(exchange, MHD_HTTP_OK, JSON_TYPE, slice_of("{\"ready\":true}\n"));
    else
        respond_error(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "not-done",
                      "this node knows no leader; `qctl status` says who is missing");
}
