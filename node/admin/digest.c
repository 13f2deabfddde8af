/* A hash of the whole state at one index. */
#include "node/server/internal.h"

#include <stdlib.h>
#include <xxhash.h>

/* Replicas dump the same bytes only for the same size, so this must never change. */
enum { PIECE_BYTES = 256 << 10 };

struct digest {
    struct fsm_frozen *frozen;
    struct buffer piece, live;
    uint64_t hash;
};

struct digest *digest_start(struct fsm *fsm)
{
    struct digest *digest = must_alloc(sizeof *digest);
    digest->frozen = fsm_freeze_comparable(fsm);
    return digest;
}

bool digest_step(struct digest *digest)
{
    digest->piece.size = digest->live.size = 0;
    bool more = fsm_dump(digest->frozen, PIECE_BYTES, &digest->piece, &digest->live);
    digest->hash = XXH3_64bits_withSeed(digest->piece.data, digest->piece.size, digest->hash);
    return more;
}

uint64_t digest_end(struct digest *digest)
{
    uint64_t hash = digest->hash;
    fsm_thaw(digest->frozen);
    buffer_release(&digest->piece);
    buffer_release(&digest->live);
    free(digest);
    return hash;
}
