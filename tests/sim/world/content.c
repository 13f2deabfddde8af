#include "tests/sim/world/internal.h"

#include <stdlib.h>

enum { SECTOR = 512 };

struct content_change {
    bool is_truncation;
    size_t start, end, size_before;
    size_t saved_at; /* In `overwritten`: the old bytes from `start`, as far as there were any. */
};

struct content *content_new(bool is_folder)
{
    struct content *content = must_alloc(sizeof *content);
    content->is_folder = is_folder;
    return content;
}

struct content *content_retain(struct content *content)
{
    content->references++;
    return content;
}

void content_release(struct content *content)
{
    if (--content->references > 0)
        return;
    buffer_release(&content->bytes);
    buffer_release(&content->overwritten);
    free(content->changes);
    free(content);
}

static void resize(struct buffer *bytes, size_t size)
{
    if (size > bytes->size) {
        buffer_reserve(bytes, size - bytes->size);
        memset(bytes->data + bytes->size, 0, size - bytes->size);
    }
    bytes->size = size;
}

static void record(struct content *content, bool is_truncation, size_t start, size_t end)
{
    if (content->change_count == content->change_capacity) {
        content->change_capacity = 2 * content->change_capacity + 4;
        content->changes =
            must_realloc(content->changes, content->change_capacity * sizeof *content->changes);
    }
    size_t size = content->bytes.size;
    content->changes[content->change_count++] =
        (struct content_change){is_truncation, start, end, size, content->overwritten.size};
    if (start < smaller(end, size))
        put_raw(&content->overwritten, content->bytes.data + start, smaller(end, size) - start);
}

uint8_t *content_write(struct content *content, size_t offset, size_t size)
{
    record(content, false, offset, offset + size);
    if (offset + IO_BLOCK <= content->unreadable_end && offset + size >= content->unreadable_end)
        content->unreadable_end = 0;
    if (offset + size > content->bytes.size)
        resize(&content->bytes, offset + size);
    return content->bytes.data + offset;
}

void content_truncate(struct content *content, size_t size)
{
    record(content, true, size, content->bytes.size);
    resize(&content->bytes, size);
}

void content_sync(struct content *content)
{
    content->change_count = 0;
    content->overwritten.size = 0;
}

static void undo(struct content *content, const struct content_change *change, size_t start,
                 size_t end)
{
    end = smaller(end, content->bytes.size);
    if (start >= end)
        return;
    memset(content->bytes.data + start, 0, end - start);
    end = smaller(end, change->size_before);
    if (start < end)
        memcpy(content->bytes.data + start,
               content->overwritten.data + change->saved_at + (start - change->start), end - start);
}

/* How many of the changes reached each sector: all alike, a torn run, or each its own. */
static size_t *choose_fates(struct world *world, enum power_loss loss, size_t sectors,
                            size_t changes)
{
    size_t *fates = must_alloc(sectors * sizeof *fates);
    if (loss == LOSE_ALL)
        return fates;
    static const unsigned switch_percents[] = {0, 5, 30, 100};
    unsigned switch_percent = switch_percents[world_between(world, 0, 3)];
    size_t fate = world_between(world, 0, changes);
    for (size_t i = 0; i < sectors; i++) {
        if (world_chance(world, switch_percent))
            fate = world_between(world, 0, changes);
        fates[i] = fate;
    }
    return fates;
}

/* The file's size is stored apart from its sectors: it is the one after the first `kept` changes,
 * or partway through the next if that is an append. */
static size_t size_after(const struct content *content, struct world *world, size_t kept,
                         bool may_tear)
{
    if (kept == content->change_count)
        return content->bytes.size;
    const struct content_change *next = &content->changes[kept];
    if (!may_tear || next->is_truncation || next->end <= next->size_before)
        return next->size_before;
    size_t torn = world_between(world, next->size_before, next->end) / SECTOR * SECTOR;
    return torn > next->size_before ? torn : next->size_before;
}

void content_tear_sectors(struct content *content, size_t sector_bytes)
{
    for (size_t i = 0; i < content->change_count; i++) {
        size_t start = content->changes[i].start / sector_bytes * sector_bytes;
        size_t end = smaller(start + sector_bytes, content->bytes.size);
        if (!content->changes[i].is_truncation && start < end)
            memset(content->bytes.data + start, 0, end - start);
    }
}

void content_lose(struct content *content, struct world *world, enum power_loss loss)
{
    size_t count = content->change_count;
    if (count == 0 || loss == LOSE_NONE) {
        content_sync(content);
        return;
    }
    world_count(world, "fault: unsynced writes torn or dropped");
    size_t kept = loss == LOSE_ALL ? 0 : world_between(world, 0, count);
    resize(&content->bytes, size_after(content, world, kept, loss == LOSE_SOME));
    size_t limit = content->bytes.size;
    size_t *fates = choose_fates(world, loss, limit / SECTOR + 1, count);
    for (size_t i = count; i-- > 0;) {
        const struct content_change *change = &content->changes[i];
        size_t end = smaller(change->end, limit);
        if (change->is_truncation && i < kept) {
            limit = smaller(limit, change->start);
            continue;
        }
        for (size_t at = change->start; at < end; at = (at / SECTOR + 1) * SECTOR)
            if (change->is_truncation || i >= fates[at / SECTOR])
                undo(content, change, at, smaller(end, (at / SECTOR + 1) * SECTOR));
    }
    free(fates);
    content_sync(content);
}
