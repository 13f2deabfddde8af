/* The faults of disks. */
#include "tests/sim/faults.h"

#include "raft/store/entry.h"
#include "wire/base/alloc.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

static struct disk_settings *disturb(struct faults *faults, const char *name, struct sim_node *node)
{
    fault_announce(faults, name, node);
    faults->heal_disk_ms[node->id - 1] = fault_end_ms(faults) + 100;
    return disk_settings(node->machine);
}

void fail_disk_call(struct faults *faults)
{
    struct sim_node *node = fault_victim(faults);
    unsigned count = (unsigned)world_between(faults->world, 1, 6);
    node->may_fail = true;
    disk_settings(node->machine)->fails_as_full = world_chance(faults->world, 30);
    if (world_chance(faults->world, 50))
        disturb(faults, "fault: a write will fail", node)->fail_write_in = count;
    else
        disturb(faults, "fault: a sync will fail", node)->fail_sync_in = count;
}

void slow_disk(struct faults *faults)
{
    uint32_t slowest_us = (uint32_t)world_between(faults->world, 20000, 400000);
    disturb(faults, "fault: slow disk", fault_victim(faults))->job_max_us = slowest_us;
}

void stall_disk(struct faults *faults)
{
    uint64_t lane = world_between(faults->world, 0, IO_LANES - 1);
    struct sim_node *node = fault_victim(faults);
    disturb(faults, "fault: disk stalled", node)->lane_stalled[lane] = true;
    if (world_chance(faults->world, 25))
        faults->heal_disk_ms[node->id - 1] += 5000;
}

/* The node must keep running, whether the disk fills down to its reserve or altogether. */
void fill_disk(struct faults *faults)
{
    struct sim_node *node = fault_victim(faults);
    uint64_t reserve = faults->cluster->tuning.reserve_bytes;
    bool gradual = world_chance(faults->world, 70);
    uint64_t left = gradual ? reserve - 4096 : world_between(faults->world, 0, 32768);
    disturb(faults, gradual ? "fault: disk down to its reserve" : "fault: disk filled at once",
            node)
        ->capacity_bytes = disk_used_bytes(node->machine) + left;
    faults->heal_disk_ms[node->id - 1] += 1000;
}

static void plan(struct faults *faults, fault *inject)
{
    const struct sim_node *leader = cluster_leader(faults->cluster);
    if (leader && !faults->damage.inject)
        faults->damage = (struct planned_damage){inject, .index = node_last_index(leader)};
}

void destroy_when_safe(struct faults *faults)
{
    fault *inject = faults->damage.inject;
    if (!inject || !cluster_whole(faults->cluster, faults->damage.index))
        return;
    faults->damage.inject = NULL;
    if (!faults->lossy_node || faults->lossy_node->membership == MEMBER)
        inject(faults);
}

static void wipe_now(struct faults *faults)
{
    struct sim_node *node = faults->lossy_node ? faults->lossy_node : fault_victim(faults);
    fault_announce(faults, "fault: disk wiped", node);
    node->down_until_ms = fault_end_ms(faults);
    machine_stop(node->machine, STOP_POWER_CUT);
    disk_wipe(node->machine);
}

void wipe_disk(struct faults *faults)
{
    plan(faults, wipe_now);
}

static void fail_read_now(struct faults *faults)
{
    unsigned count = (unsigned)world_between(faults->world, 1, 6);
    faults->lossy_node->may_fail = true;
    disturb(faults, "fault: a read will fail", faults->lossy_node)->fail_read_in = count;
}

void fail_read(struct faults *faults)
{
    plan(faults, fail_read_now);
}

/* 0 if the file no longer reaches so far. */
static uint64_t hash_block(struct faults *faults)
{
    const struct buffer *file = disk_file(faults->lossy_node->machine, faults->damage.file);
    if (!file || faults->damage.offset >= file->size)
        return 0;
    size_t start = faults->damage.offset / 512 * 512, rest = file->size - start;
    return XXH3_64bits(file->data + start, rest < 512 ? rest : 512) | 1;
}

/* A node that runs on repairs most corruption before its next start would meet it. */
static void corrupt_now(struct faults *faults)
{
    if (hash_block(faults) != faults->damage.block_hash)
        return;
    struct sim_node *node = faults->lossy_node;
    const struct planned_damage *damage = &faults->damage;
    world_log(faults->world, "fault: corruption on %s, at byte %" PRIu64 " of %s",
              machine_address(node->machine), damage->offset, damage->file);
    if (world_chance(faults->world, 70))
        disk_corrupt(node->machine, damage->file, damage->offset);
    else
        disk_break_block(node->machine, damage->file, damage->offset);
    /* A node stops if it cannot read an entry that it has yet to apply, and no peer sends it. */
    node->may_fail |= node_applied_index(node) < damage->index;
    if (world_chance(faults->world, 40))
        machine_stop(node->machine, STOP_KILL);
}

/* Corruption of a write that has only just been synced looks like a torn write, and costs that node
 * entries that it had acknowledged: a stated limit. So a byte is corrupted only once all the other
 * nodes have what it belongs to. */
void plan_corruption(struct faults *faults)
{
    struct sim_node *node = faults->lossy_node;
    size_t files = 0;
    while (disk_file_name(node->machine, files))
        files++;
    if (!node->server || files == 0 || faults->damage.inject)
        return;
    const char *name = disk_file_name(node->machine, world_between(faults->world, 0, files - 1));
    const struct buffer *file = disk_file(node->machine, name);
    if (file->size == 0)
        return;
    struct planned_damage *damage = &faults->damage;
    *damage = (struct planned_damage){corrupt_now, .index = node_last_index(node)};
    snprintf(damage->file, sizeof damage->file, "%s", name);
    /* Zeroes are mostly padding. */
    for (int tries = 0; tries == 0 || (tries < 20 && file->data[damage->offset] == 0); tries++)
        damage->offset = world_between(faults->world, 0, file->size - 1);
    damage->block_hash = hash_block(faults);
}

/* ---- Corruption on every node at once ---- */

static bool was_corrupted(const struct faults *faults, uint64_t index)
{
    return faults->corrupted[index % COUNT_OF(faults->corrupted)];
}

/* An entry without records looks just like its row in the write's table, which comes before it.
 * Losing a table can make a node's other entries useless to its peers, which is a stated limit. */
static bool is_table_row(const struct buffer *file, size_t at)
{
    size_t end = at + ENTRY_HEADER_BYTES;
    return memmem(file->data + end, file->size - end, file->data + at, ENTRY_HEADER_BYTES) != NULL;
}

/* Flips a bit in a stored entry, up to `settled_index`, that is still intact on all other nodes. */
static void corrupt_an_entry(struct faults *faults, struct sim_node *node)
{
    struct entry_header header, chosen = {0};
    const char *name, *chosen_name = NULL;
    uint64_t found = 0, chosen_at = 0;
    /* Unapplied entries are few among all, but they are the ones that a start cannot do without. */
    uint64_t lowest = world_chance(faults->world, 50) ? 0 : node_snapshot_index(node);
    for (size_t i = 0; (name = disk_file_name(node->machine, i)); i++) {
        const struct buffer *file = disk_file(node->machine, name);
        for (size_t at = 0; at + ENTRY_HEADER_BYTES <= file->size && !strchr(name, '/'); at++) {
            if (file->data[at + SEAL_BYTES] == 0 || !entry_read_header(file->data + at, &header) ||
                header.index <= lowest || header.index > faults->settled_index ||
                was_corrupted(faults, header.index) || header.encoded_bytes > file->size - at ||
                !entry_is_intact((struct slice){file->data + at, header.encoded_bytes}, &header) ||
                (header.encoded_bytes == ENTRY_HEADER_BYTES && is_table_row(file, at)) ||
                world_between(faults->world, 0, found++) != 0)
                continue;
            chosen = header;
            chosen_name = name;
            chosen_at = at;
        }
    }
    if (!chosen_name)
        return;
    world_log(faults->world, "fault: entry %" PRIu64 " corrupted in %s of %s", chosen.index,
              chosen_name, machine_address(node->machine));
    faults->corrupted[chosen.index % COUNT_OF(faults->corrupted)] = true;
    disk_corrupt(node->machine, chosen_name,
                 chosen_at + world_between(faults->world, 0, chosen.encoded_bytes - 1));
    node->may_fail |= node_applied_index(node) < chosen.index;
}

static void corrupt_all_now(struct faults *faults)
{
    bool restart = world_chance(faults->world, 70);
    fault_announce(faults, FAULT_CORRUPTION_EVERYWHERE, NULL);
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++) {
        struct sim_node *node = &faults->cluster->nodes[i];
        if (!node->server || node->membership != MEMBER)
            continue;
        for (uint64_t count = world_between(faults->world, 1, 3); count > 0; count--)
            corrupt_an_entry(faults, node);
        if (restart)
            machine_stop(node->machine,
                         world_chance(faults->world, 50) ? STOP_KILL : STOP_POWER_CUT);
    }
}

/* Waits for one more entry, so that no write up to `settled_index` is a node's last. */
static void await_a_later_write(struct faults *faults)
{
    faults->settled_index = faults->damage.index;
    faults->damage = (struct planned_damage){
        corrupt_all_now, .index = node_last_index(cluster_leader(faults->cluster)) + 1};
}

void plan_corruption_everywhere(struct faults *faults)
{
    plan(faults, await_a_later_write);
}
