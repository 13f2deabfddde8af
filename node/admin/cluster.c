/* The verbs that change members and the leader. Each states a goal, so that a client can repeat it
 * at the next leader. */
#include "node/server/internal.h"
#include "wire/base/address.h"
#include "wire/base/units.h"
#include "wire/field.h"

#include <stdio.h>

static bool parse_id(struct slice text, uint32_t *id, struct problem *problem)
{
    uint64_t number = 0;
    bool valid = units_parse_count(text, &number) && number >= 1 && number <= REPLICA_NODE_ID_MAX;
    *id = (uint32_t)number;
    return valid || problem_set(problem, "a node's id is a number from 1 to %d, not \"%.*s\"",
                                REPLICA_NODE_ID_MAX, SLICE_ARGS(text));
}

static enum plan report_pending(const struct own_call *call, const char *cursor,
                                const struct problem *why)
{
    if (!call->overdue)
        return PLAN_WAIT;
    struct buffer row = {0};
    field_put_string(&row, "waiting", slice_of(why->text));
    return report_row(call, cursor, &row);
}

static enum plan report_change(const struct own_call *call, enum replica_change change,
                               const struct problem *problem)
{
    if (change == CHANGE_REFUSED)
        return report_refuse(call, REFUSAL_CONFLICT, problem);
    if (change == CHANGE_PENDING)
        return report_pending(call, "pending", problem);
    return report_row(call, NULL, NULL);
}

enum plan cluster_add_verb(struct server *server, const struct own_call *call)
{
    struct replica_peer peer = {0};
    struct problem problem;
    struct address parsed;
    struct slice address = field_string(call->arguments, "address");
    if (!parse_id(field_string(call->arguments, "id"), &peer.id, &problem) ||
        !address_parse(address, &parsed, &problem))
        return report_refuse(call, REFUSAL_INVALID, &problem);
    snprintf(peer.address, sizeof peer.address, "%.*s", SLICE_ARGS(address));
    return report_change(call, replica_add_member(server->replica, &peer, &problem), &problem);
}

enum plan cluster_remove_verb(struct server *server, const struct own_call *call)
{
    uint32_t id;
    struct problem problem;
    if (!parse_id(field_string(call->arguments, "id"), &id, &problem))
        return report_refuse(call, REFUSAL_INVALID, &problem);
    return report_change(call, replica_remove_member(server->replica, id, &problem), &problem);
}

/* The first step only notes in the cursor who leads. Without that, a goal of "any other node" would
 * be put to each new leader in turn. */
enum plan cluster_transfer_verb(struct server *server, const struct own_call *call)
{
    struct slice wanted = field_string(call->arguments, "id");
    struct slice cursor = field_string(call->arguments, "cursor");
    struct problem problem;
    uint32_t id = 0;
    char self[sizeof "4294967295"];
    snprintf(self, sizeof self, "%u", server->id);
    if (wanted.size > 0 && !parse_id(wanted, &id, &problem))
        return report_refuse(call, REFUSAL_INVALID, &problem);
    if (id == 0 && cursor.size == 0)
        return report_row(call, self, NULL);
    if (id == 0 ? !slice_is(cursor, self) : id == server->id) {
        struct buffer row = {0};
        report_put_count(&row, "leader", server->id);
        return report_row(call, NULL, &row);
    }
    if (replica_transfer(server->replica, id, &problem) == CHANGE_REFUSED)
        return report_refuse(call, REFUSAL_CONFLICT, &problem);
    return report_pending(call, self, &problem);
}
