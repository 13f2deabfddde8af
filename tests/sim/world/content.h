/* The bytes of a simulated file, and how to undo whatever is not synced. */
#ifndef TESTS_SIM_WORLD_CONTENT_H
#define TESTS_SIM_WORLD_CONTENT_H

#include "tests/sim/world/world.h"

struct content_change;

struct content {
    struct buffer bytes;
    bool is_folder;
    unsigned references;
    struct content_change *changes; /* Since the last sync, oldest first. */
    size_t change_count, change_capacity;
    struct buffer overwritten;
    size_t unreadable_end; /* Where the block that cannot be read ends, or 0. */
};

/* With no reference yet. */
struct content *content_new(bool is_folder);
struct content *content_retain(struct content *content);
void content_release(struct content *content);

/* Records the change and returns where to put the `size` new bytes. */
uint8_t *content_write(struct content *content, size_t offset, size_t size);
void content_truncate(struct content *content, size_t size);
void content_sync(struct content *content);
/* Wipes the sectors that unsynced writes touch, as a large sector that is torn reads back. */
void content_tear_sectors(struct content *content, size_t sector_bytes);
/* Leaves what a disk might hold after a power cut, and counts it as synced. */
void content_lose(struct content *content, struct world *world, enum power_loss loss);

#endif
