/* The probes of load balancers and orchestrators. They need no login, and tell nothing else. */
#include "node/gateway/http/exchange.h"

void serve_health(struct exchange *exchange)
{
    respond_text(exchange, MHD_HTTP_OK, JSON_TYPE, slice_of("{\"alive\":true}\n"));
}

static bool votes(const struct replica_status *status)
{
    bool voter = false;
    for (size_t i = 0; i < status->member_count; i++)
        voter |= status->members[i].peer.id == status->id && status->members[i].voter;
    /* The member with this id may be the predecessor of a node that lost its disk. */
    return voter && (strcmp(status->role, "leader") == 0 || strcmp(status->role, "follower") == 0);
}

static const char *why_not_ready(const struct replica *replica)
{
    struct replica_status status;
    replica_status(replica, &status);
    if (!replica_leader(replica))
        return "knows no leader";
    if (!votes(&status))
        return "does not vote yet";
    return status.caught_up ? NULL : "has not caught up yet";
}

/* An orchestrator stops the next node as soon as this one is ready, so knowing the leader is not
 * enough: this node must be able to take the next one's place in the majority. */
void serve_readiness(struct exchange *exchange)
{
    const char *lack = why_not_ready(exchange->gateway->replica);
    if (exchange->gateway->stopping)
        respond_stopping(exchange);
    else if (lack)
        respond_error(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "not-done",
                      "this node %s; see `qctl status`", lack);
    else
        respond_text(exchange, MHD_HTTP_OK, JSON_TYPE, slice_of("{\"ready\":true}\n"));
}
