#include "raft/store/blocks.h"

#include "wire/base/alloc.h"

#include <stdlib.h>
#include <xxhash.h>
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h> /* The same hashes, with the widest vectors that the CPU has. */
#endif

/* Aligned by hand: memalign splits off slivers, after which the allocator cannot hand a freed
 * buffer to the next request of the same size. */
void blocks_reserve(struct blocks *blocks, size_t bytes, size_t kept_bytes)
{
    if (bytes <= blocks->capacity)
        return;
    size_t capacity = blocks_ceiling(bytes);
    uint8_t *allocation = must_realloc(NULL, capacity + IO_BLOCK);
    uint8_t *data = allocation + (IO_BLOCK - (uintptr_t)allocation % IO_BLOCK);
    if (kept_bytes > 0)
        memcpy(data, blocks->data, kept_bytes);
    free(blocks->allocation);
    *blocks = (struct blocks){data, capacity, allocation};
}

void blocks_release(struct blocks *blocks)
{
    free(blocks->allocation);
    *blocks = (struct blocks){0};
}

struct slice blocks_of_zeroes(size_t bytes)
{
    static _Alignas(IO_BLOCK) uint8_t zeroes[IO_SECTOR_MAX];
    return (struct slice){zeroes, bytes};
}

uint64_t region_seal(uint8_t *region, size_t size, uint64_t seed)
{
    uint64_t checksum = XXH3_64bits_withSeed(region + SEAL_BYTES, size - SEAL_BYTES, seed);
    store_u64(region, checksum);
    return checksum;
}

bool region_is_sealed(struct slice region, uint64_t seed)
{
    return region.size >= SEAL_BYTES &&
           load_u64(region.data) ==
               XXH3_64bits_withSeed(region.data + SEAL_BYTES, region.size - SEAL_BYTES, seed);
}
