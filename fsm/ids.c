#include "fsm/ids.h"

#include "wire/record.h"

#define YEAR_2026_MS 1767225600000ULL
/* More entries than a log can lack, and more in a second than any cluster commits. */
#define LOST_ENTRIES_MAX (1ULL << 32)
#define ENTRIES_PER_SECOND_MAX (1ULL << 17)

void fsm_jump_ids(struct fsm *fsm, uint64_t last_id, uint64_t wall_ms)
{
    uint64_t seconds = (greater(wall_ms, YEAR_2026_MS) - YEAR_2026_MS) / 1000;
    uint64_t last_entry = record_index(greater(last_id, fsm_message_id(fsm, fsm->ref)));
    uint64_t entry = greater(last_entry + LOST_ENTRIES_MAX, seconds * ENTRIES_PER_SECOND_MAX);
    fsm->id_offset = record_ref(entry - record_index(fsm->ref), 0);
}
