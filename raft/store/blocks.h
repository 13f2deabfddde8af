/* Checksums, and the aligned sizes and memory that direct I/O needs. */
#ifndef RAFT_STORE_BLOCKS_H
#define RAFT_STORE_BLOCKS_H

#include "raft/io.h"

static inline uint64_t blocks_floor(uint64_t bytes)
{
    return bytes / IO_BLOCK * IO_BLOCK;
}

static inline uint64_t blocks_ceiling(uint64_t bytes)
{
    return blocks_floor(bytes + IO_BLOCK - 1);
}

/* Uninitialised memory that starts on a block. All zero means none. */
struct blocks {
    uint8_t *data;
    size_t capacity;
    void *allocation;
};

/* Makes room for `bytes`, rounded up to whole blocks, and keeps the first `kept_bytes`. */
void blocks_reserve(struct blocks *blocks, size_t bytes, size_t kept_bytes);
void blocks_release(struct blocks *blocks);

/* Up to IO_SECTOR_MAX zeroes that start on a block. */
struct slice blocks_of_zeroes(size_t bytes);

/* A sealed region starts with the XXH3 of the rest of it. */
enum { SEAL_BYTES = 8 };

uint64_t region_seal(uint8_t *region, size_t size, uint64_t seed);
bool region_is_sealed(struct slice region, uint64_t seed);

#endif
