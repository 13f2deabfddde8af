/* The faults of disks. */
#include "tests/sim/faults.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

static struct disk_settings *disturb(struct faults *faults, const char *name, struct node *node)
{
    fault_announce(faults, name, node);
    faults->heal_disk_ms[node->id - 1] = fault_end_ms(faults) + 100;
    return disk_settings(node->machine);
}

void fail_disk_call(struct faults *faults)
{
    struct node *node = fault_victim(faults);
    unsigned count = (unsigned)world_between(faults->world, 1, 6);
    node->may_fail = true;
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
    struct node *node = fault_victim(faults);
    disturb(faults, "fault: disk stalled", node)->lane_stalled[lane] = true;
    if (world_chance(faults->world, 25))
        faults->heal_disk_ms[node->id - 1] += 5000;
}

/* The node must keep running, whether the disk fills down to its reserve or altogether. */
void fill_disk(struct faults *faults)
{
    struct node *node = fault_victim(faults);
    uint64_t reserve = faults->cluster->tuning.reserve_bytes;
    bool gradual = world_chance(faults->world, 70);
    uint64_t left = gradual ? reserve - 4096 : world_between(faults->world, 0, 32768);
    disturb(faults, gradual ? "fault: disk down to its reserve" : "fault: disk filled at once",
            node)
        ->capacity_bytes = disk_used_bytes(node->machine) + left;
    faults->heal_disk_ms[node->id - 1] += 1000;
}

static void plan(struct faults *faults, fault *strike)
{
    const struct node *leader = cluster_leader(faults->cluster);
    if (leader && !faults->doom.strike)
        faults->doom = (struct doom){strike, .index = node_last_index(leader)};
}

void destroy_when_safe(struct faults *faults)
{
    fault *strike = faults->doom.strike;
    if (!strike || !cluster_whole(faults->cluster, faults->doom.index))
        return;
    faults->doom.strike = NULL;
    if (!faults->unlucky || faults->unlucky->membership == MEMBER)
        strike(faults);
}

static void wipe_now(struct faults *faults)
{
    struct node *node = faults->unlucky ? faults->unlucky : fault_victim(faults);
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
    faults->unlucky->may_fail = true;
    disturb(faults, "fault: a read will fail", faults->unlucky)->fail_read_in = count;
}

void fail_read(struct faults *faults)
{
    plan(faults, fail_read_now);
}

/* 0 if the file no longer reaches so far. */
static uint64_t hash_block(struct faults *faults)
{
    const struct buffer *file = disk_file(faults->unlucky->machine, faults->doom.file);
    if (!file || faults->doom.offset >= file->size)
        return 0;
    size_t start = faults->doom.offset / 512 * 512, rest = file->size - start;
    return XXH3_64bits(file->data + start, rest < 512 ? rest : 512) | 1;
}

/* A node that runs on mends most rot before its next start would meet it. */
static void rot_now(struct faults *faults)
{
    if (hash_block(faults) != faults->doom.block_hash)
        return;
    struct node *node = faults->unlucky;
    const struct doom *doom = &faults->doom;
    world_log(faults->world, "fault: bit rot %s, at byte %" PRIu64 " of %s",
              machine_address(node->machine), doom->offset, doom->file);
    disk_rot(node->machine, doom->file, doom->offset);
    /* Only an applied entry can be mended in place. For any other, a node stops and rejoins. */
    node->may_fail |= node_applied_index(node) < doom->index;
    if (world_chance(faults->world, 40))
        machine_stop(node->machine, STOP_KILL);
}

/* Rot inside the last write looks like a torn write, and costs that node entries that it had
 * acknowledged: a stated limit. So a byte rots only once all the others have what it belongs to. */
void plan_rot(struct faults *faults)
{
    struct node *node = faults->unlucky;
    size_t files = 0;
    while (disk_file_name(node->machine, files))
        files++;
    if (!node->server || files == 0 || faults->doom.strike)
        return;
    const char *name = disk_file_name(node->machine, world_between(faults->world, 0, files - 1));
    const struct buffer *file = disk_file(node->machine, name);
    if (file->size == 0)
        return;
    struct doom *doom = &faults->doom;
    *doom = (struct doom){rot_now, .index = node_last_index(node)};
    snprintf(doom->file, sizeof doom->file, "%s", name);
    /* Zeroes are mostly padding. */
    for (int tries = 0; tries == 0 || (tries < 20 && file->data[doom->offset] == 0); tries++)
        doom->offset = world_between(faults->world, 0, file->size - 1);
    doom->block_hash = hash_block(faults);
}
