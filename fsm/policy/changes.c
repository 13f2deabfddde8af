#include "fsm/policy/changes.h"

#include "wire/name.h"

struct policy_change {
    uint64_t time_ms;
    struct policy_setting old;
    bool was_set;
};

/* `old` is NULL if the key was not set. */
static void put_change(struct buffer *out, uint64_t time_ms, const struct policy_setting *setting,
                       const struct policy_value *old)
{
    char text[POLICY_TEXT_SIZE];
    put_varint(out, time_ms);
    put_bytes(out, setting->pattern);
    put_u8(out, (uint8_t)setting->key);
    put_bytes(out, slice_of(old ? policy_value_format(setting->key, *old, text) : NULL));
}

/* False at the end, and for malformed bytes, which also fail the reader. */
static bool next_change(struct reader *in, struct policy_change *change)
{
    if (in->left == 0)
        return false;
    change->time_ms = get_varint(in);
    change->old.pattern = get_bytes(in);
    change->old.key = (enum policy_key)get_u8(in);
    struct slice text = get_bytes(in);
    change->was_set = text.size > 0;
    if (change->old.key >= POLICY_KEY_COUNT || !pattern_check(change->old.pattern, "", NULL) ||
        (change->was_set && !policy_value_parse(change->old.key, text, &change->old.value, NULL)))
        reader_fail(in);
    return !in->failed;
}

void policy_changes_record(struct policy_changes *changes, const struct policies *before,
                           const struct policies *after, uint64_t now_ms)
{
    struct policy_setting setting;
    for (size_t position = 0; policies_next(before, &position, &setting);) {
        struct policy_setting now = setting;
        if (!policies_find(after, &now) || now.value.number != setting.value.number ||
            !slice_equal(now.value.name, setting.value.name))
            put_change(&changes->bytes, now_ms, &setting, &setting.value);
    }
    for (size_t position = 0; policies_next(after, &position, &setting);)
        if (!policies_find(before, &setting))
            put_change(&changes->bytes, now_ms, &setting, NULL);

    struct reader in = reader_of(buffer_slice(&changes->bytes));
    struct policy_change oldest;
    while (in.left > POLICY_CHANGES_BYTES_MAX && next_change(&in, &oldest))
        changes->since_ms = oldest.time_ms;
    buffer_consume(&changes->bytes, changes->bytes.size - in.left);
}

void policy_changes_forget(struct policy_changes *changes, uint64_t now_ms)
{
    buffer_release(&changes->bytes);
    changes->since_ms = now_ms;
}

void policy_changes_undo(const struct policy_changes *changes, struct policies *policies,
                         uint64_t time_ms)
{
    struct buffer later = {0};
    struct policy_change change;
    for (struct reader in = reader_of(buffer_slice(&changes->bytes)); next_change(&in, &change);)
        if (change.time_ms > time_ms)
            put_raw(&later, &change, sizeof change);
    for (; later.size > 0; later.size -= sizeof change) {
        memcpy(&change, later.data + later.size - sizeof change, sizeof change);
        if (change.was_set)
            policies_set(policies, &change.old);
        else
            policies_unset(policies, change.old.pattern, 1U << change.old.key);
    }
    buffer_release(&later);
}

void policy_changes_put(struct buffer *out, const struct policy_changes *changes)
{
    put_varint(out, changes->since_ms);
    put_raw(out, changes->bytes.data, changes->bytes.size);
}

bool policy_changes_load(struct policy_changes *changes, struct slice bytes)
{
    struct reader in = reader_of(bytes);
    policy_changes_forget(changes, get_varint(&in));
    struct slice all = {in.at, in.left};
    for (struct policy_change change; next_change(&in, &change);)
        continue;
    if (in.failed || all.size > POLICY_CHANGES_BYTES_MAX)
        return false;
    put_raw(&changes->bytes, all.data, all.size);
    return true;
}
