/* The encoded form of an entry. */
#include "raft/store/entry.h"

#include "wire/base/alloc.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { RECORDS = 50, RECORD_BYTES = 100 };

/* Record i is RECORD_BYTES of the value i, which compresses well. */
static struct entry *sample(size_t count)
{
    struct entry_builder builder = {0};
    for (size_t i = 0; i < count; i++) {
        uint8_t bytes[RECORD_BYTES];
        memset(bytes, (int)i, sizeof bytes);
        entry_add(&builder, (struct slice){bytes, 1}, (struct slice){bytes + 1, sizeof bytes - 1});
    }
    struct entry *entry = entry_seal(&builder, 7, 3, 1000);
    entry_builder_release(&builder);
    return entry;
}

static void compressed_entry_decodes_to_the_same_records(void **state)
{
    (void)state;
    struct entry *entry = sample(RECORDS), *copy = entry_decode(entry->encoded);
    assert_true(entry->encoded.size < RECORDS * RECORD_BYTES / 4);
    assert_true(copy->index == 7 && copy->term == 3 && copy->time_ms == 1000);
    assert_int_equal(copy->count, RECORDS);
    for (size_t i = 0; i < RECORDS; i++)
        assert_true(slice_equal(copy->records[i], entry->records[i]));
    entry_release(entry);
    entry_release(copy);
}

static void entry_within_a_block_is_compressed_only_when_compacted(void **state)
{
    (void)state;
    const uint8_t all[] = {0xff, 0xff};
    const size_t count = 8 * sizeof all;
    struct entry *entry = sample(count), *compacted = entry_compact(entry, all, (uint32_t)count);
    assert_in_range(entry->encoded.size, count * RECORD_BYTES, IO_BLOCK);
    assert_true(compacted->encoded.size < count * RECORD_BYTES / 4);
    entry_release(entry);
    entry_release(compacted);
}

static void any_flipped_bit_or_missing_end_is_noticed(void **state)
{
    (void)state;
    struct entry *entry = sample(2);
    size_t size = entry->encoded.size;
    uint8_t *bytes = (uint8_t *)must_copy(entry->encoded.data, size);
    for (size_t bit = 0; bit < 8 * size; bit++) {
        assert_null(entry_decode((struct slice){bytes, bit / 8}));
        bytes[bit / 8] ^= (uint8_t)(1u << bit % 8);
        assert_null(entry_decode((struct slice){bytes, size}));
        bytes[bit / 8] ^= (uint8_t)(1u << bit % 8);
    }
    free(bytes);
    entry_release(entry);
}

static void wrong_count_under_a_right_checksum_is_refused(void **state)
{
    (void)state;
    struct entry *entry = sample(RECORDS);
    size_t size = entry->encoded.size;
    uint8_t *bytes = (uint8_t *)must_copy(entry->encoded.data, size);
    static const uint32_t counts[] = {0, RECORDS - 1, RECORDS + 1, UINT32_MAX};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        store_u32(bytes + 40, counts[i]);
        region_seal(bytes, size, 0);
        assert_null(entry_decode((struct slice){bytes, size}));
    }
    free(bytes);
    entry_release(entry);
}

static void compacted_entry_keeps_positions_and_never_passes_for_log(void **state)
{
    (void)state;
    static const uint8_t bits[] = {1 << 2, 1 << 3};
    struct entry *entry = sample(RECORDS), *compacted = entry_compact(entry, bits, 16);
    struct entry *stored = entry_decode_stored(compacted->encoded);
    assert_null(entry_decode(compacted->encoded));
    for (uint32_t position = 0; position < RECORDS; position++) {
        struct slice record;
        bool kept = position == 2 || position == 11;
        assert_int_equal(entry_find(stored, position, &record), kept);
        assert_true(!kept || slice_equal(record, entry->records[position]));
    }
    entry_release(entry);
    entry_release(compacted);
    entry_release(stored);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compressed_entry_decodes_to_the_same_records),
        cmocka_unit_test(entry_within_a_block_is_compressed_only_when_compacted),
        cmocka_unit_test(any_flipped_bit_or_missing_end_is_noticed),
        cmocka_unit_test(wrong_count_under_a_right_checksum_is_refused),
        cmocka_unit_test(compacted_entry_keeps_positions_and_never_passes_for_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
