/* The verb `status`. */
#include "client/qclient.h"
#include "node/server/internal.h"
#include "wire/field.h"

static const char *role_of(const struct server *server, const struct replica_status *status,
                           const struct replica_member *member)
{
    if (member->peer.id == status->id)
        return status->role;
    if (member->peer.id == server->leader.id)
        return "leader";
    if (status->cluster_id == 0)
        return "founding";
    return member->voter ? "follower" : "joining";
}

static void put_memory(struct buffer *row, const struct replica_memory *memory)
{
    report_put_count(row, "memory_limit_bytes", memory->limit_bytes);
    report_put_count(row, "memory_used_bytes", memory->used_bytes);
    field_put_boolean(row, "short_of_memory", memory->is_short);
}

static void put_nodes(struct buffer *row, const struct server *server,
                      const struct replica_status *status)
{
    struct buffer nodes = {0}, node = {0};
    for (size_t i = 0; i < status->member_count; i++) {
        const struct replica_member *member = &status->members[i];
        report_put_count(&node, "id", member->peer.id);
        field_put_string(&node, "address", slice_of(member->peer.address));
        field_put_string(&node, "role", slice_of(role_of(server, status, member)));
        field_put_boolean(&node, "voter", member->voter);
        field_put_boolean(&node, "reachable", member->reachable);
        if (member->command_version != 0)
            field_put_string(&node, "version", slice_of(version_name(member->command_version)));
        report_put_count(&node, "lag", member->lag);
        if (member->disk_full)
            field_put_boolean(&node, "disk_full", true);
        if (member->lost_writes)
            field_put_boolean(&node, "lost_writes", true);
        if (member->rollout.second_secret)
            field_put_boolean(&node, "second_secret", true);
        if (member->rollout.accepts_plain)
            field_put_string(&node, "tls_mode",
                             slice_of(member->rollout.dials_plain ? "accept" : "dial"));
        if (member->reachable)
            report_put_count(&node, "free_bytes", member->free_bytes);
        if (member->reachable && member->memory.limit_bytes != 0)
            put_memory(&node, &member->memory);
        report_nest(&nodes, &node);
    }
    report_put_rows(row, "nodes", &nodes);
}

static void put_histogram(struct buffer *row, const char *name, const char *sum_name,
                          const struct replica_histogram *histogram)
{
    struct buffer buckets = {0}, bucket = {0};
    for (size_t i = 0; i < REPLICA_LATENCY_BUCKETS; i++) {
        report_put_count(&bucket, "up_to_us", UINT64_C(32) << i);
        report_put_count(&bucket, "count", histogram->counts[i]);
        report_nest(&buckets, &bucket);
    }
    report_put_rows(row, name, &buckets);
    report_put_count(row, sum_name, histogram->sum_us);
}

enum plan status_verb(struct server *server, const struct own_call *call)
{
    struct replica_status status;
    struct buffer row = {0};
    replica_status(server->replica, &status);
    if (server->leader.id != 0)
        report_put_count(&row, "leader", server->leader.id);
    report_put_count(&row, "node", status.id);
    field_put_string(&row, "role", slice_of(status.role));
    if (status.waiting.text[0])
        field_put_string(&row, "waiting", slice_of(status.waiting.text));
    if (status.cluster_id != 0)
        report_put_hex(&row, "cluster", status.cluster_id);
    field_put_string(&row, "version", slice_of(QC_VERSION));
    field_put_string(&row, "cluster_version", slice_of(version_name(fsm_version(server->fsm))));
    report_put_count(&row, "term", status.term);
    report_put_count(&row, "commit_index", status.commit_index);
    report_put_count(&row, "last_index", status.last_index);
    report_put_count(&row, "applied_index", status.applied_index);
    report_put_count(&row, "snapshot_index", status.snapshot_index);
    report_put_count(&row, "elections", status.elections);
    report_put_count(&row, "disk_bytes", status.disk_bytes);
    report_put_count(&row, "free_bytes", status.free_bytes);
    const struct memory_guard *guard = &server->memory_guard;
    put_memory(&row, &guard->own);
    report_put_count(&row, "memory_need_bytes", guard->need_bytes);
    report_put_count(&row, "memory_allowance_bytes",
                     memory_guard_allowance(guard->own.limit_bytes));
    report_put_count(&row, "connections", server->connection_count);
    report_put_count(&row, "unrouted_publications", fsm_unrouted_publications(server->fsm));
    put_nodes(&row, server, &status);
    if (call->local) {
        put_histogram(&row, "sync_time", "sync_time_sum_us", &status.sync_time);
        put_histogram(&row, "commit_time", "commit_time_sum_us", &status.commit_time);
    }
    return report_row(call, NULL, &row);
}
