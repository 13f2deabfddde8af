/* What peers send is checked before libraft, which trusts its input, sees it. */
#include "raft/membership/configuration.h"
#include "raft/net/message.h"
#include "wire/base/alloc.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static struct slice body_of(const struct buffer *frame)
{
    return (struct slice){frame->data + MESSAGE_SIZE_BYTES, frame->size - MESSAGE_SIZE_BYTES};
}

static void assert_only_the_whole_frame_decodes(const struct peer_message *message)
{
    struct buffer frame = {0}, again = {0};
    struct peer_message decoded;
    message_put_frame(&frame, message);
    struct slice body = body_of(&frame);
    assert_int_equal(load_u32(frame.data), body.size);
    assert_true(message_decode_frame(&decoded, body));
    assert_int_equal(decoded.type, message->type);
    message_put_frame(&again, &decoded);
    assert_true(slice_equal(buffer_slice(&frame), buffer_slice(&again)));

    while (body.size-- > 0)
        assert_false(message_decode_frame(&decoded, body));
    put_u8(&frame, 0);
    assert_false(message_decode_frame(&decoded, body_of(&frame)));
    buffer_release(&frame);
    buffer_release(&again);
}

static void frames_that_are_cut_or_padded_are_refused(void **state)
{
    (void)state;
    const struct slice text = slice_of("thirty-two bytes, no more or few");
    const struct peer_message messages[] = {
        {.type = MESSAGE_REFUSAL, .part_count = 1, .parts = {text}},
        {.type = MESSAGE_HELLO, .hello = {0x70001, 2, 3}, .part_count = 2, .parts = {text, text}},
        {.type = MESSAGE_PROOF, .part_count = 1, .parts = {text}},
        {.type = MESSAGE_STATE_1_0, .state = {1, 2, 3, 4, false, true, true}},
        {.type = MESSAGE_STATE,
         .state = {1, 2, 3, 4, false, true, true, true, 5, 6, {7, 8, 9}, {10, 11, 12}}},
        {.type = MESSAGE_RAFT,
         .raft = {.type = RAFT_REQUEST_VOTE, .request_vote = {2, 9, 8, 7, 6, true, true}}},
        {.type = MESSAGE_RAFT, .raft = {.type = RAFT_TIMEOUT_NOW, .timeout_now = {0, 9, 8, 7}}},
        {.type = MESSAGE_CHUNK, .chunk = {1, 2, 300}, .part_count = 1, .parts = {text}},
        {.type = MESSAGE_STAGED, .staged = {1, 2, true}},
        {.type = MESSAGE_REPAIR_REQUEST_1_0, .repair.index = 1000},
        {.type = MESSAGE_REPAIR_REQUEST, .repair = {1000, 2000, 7, true}},
        {.type = MESSAGE_NO_COPY, .repair.index = 1000},
        {.type = MESSAGE_SNAPSHOT_REQUEST, .fetch = {3, 2, {10, UINT64_MAX, 5}}},
        {.type = MESSAGE_TRANSFER, .transferee_id = 3},
    };
    for (size_t i = 0; i < COUNT_OF(messages); i++)
        assert_only_the_whole_frame_decodes(&messages[i]);
}

static void messages_that_no_node_would_send_are_refused(void **state)
{
    (void)state;
    const struct raft_message impossible[] = {
        {.type = RAFT_INSTALL_SNAPSHOT},
        {.type = RAFT_APPEND_ENTRIES, .append_entries = {.term = 0}},
        {.type = RAFT_APPEND_ENTRIES, .append_entries = {.term = UINT64_MAX}},
        {.type = RAFT_APPEND_ENTRIES, .append_entries = {.term = 2, .prev_log_index = 5}},
        {.type = RAFT_REQUEST_VOTE, .request_vote = {.term = 2, .last_log_term = 3}},
    };
    for (size_t i = 0; i < COUNT_OF(impossible); i++) {
        struct peer_message message = {.type = MESSAGE_RAFT, .raft = impossible[i]};
        struct buffer frame = {0};
        message_put_frame(&frame, &message);
        assert_false(message_decode_frame(&message, body_of(&frame)));
        buffer_release(&frame);
    }
}

/* As sent by the leader of term 3, after entry 5 of term 2. Releases the entry. */
static bool is_accepted(struct entry *entry)
{
    struct peer_message message = {
        .raft.append_entries = {.term = 3, .prev_log_index = 5, .prev_log_term = 2},
        .part_count = 1,
        .parts = {entry->encoded},
    };
    struct message_entries entries;
    bool accepted = message_decode_entries(&entries, &message);
    message_release_entries(&entries);
    entry_release(entry);
    return accepted;
}

static void entries_must_follow_the_one_before(void **state)
{
    (void)state;
    assert_true(is_accepted(entry_barrier(6, 3, 0)));
    assert_false(is_accepted(entry_barrier(7, 3, 0)));
    assert_false(is_accepted(entry_barrier(6, 1, 0)));
    assert_false(is_accepted(entry_barrier(6, 4, 0)));
    assert_false(is_accepted(entry_change(6, 3, 0, slice_of("not a configuration"))));
}

static void configuration_that_we_accept_is_one_that_libraft_reads_alike(void **state)
{
    (void)state;
    struct configuration configuration = {0}, theirs;
    struct buffer encoded = {0};
    size_t accepted = 0;
    configuration_add(&configuration, identity_of(1, 77), "one:7400", true);
    configuration_add(&configuration, identity_of(2, 99), "two:7400", false);
    configuration_encode(&configuration, &encoded);
    for (size_t bit = 0; bit < encoded.size * 8; bit++) {
        encoded.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
        if (configuration_decode(&configuration, buffer_slice(&encoded))) {
            struct raft_configuration raft;
            struct raft_buffer bytes = {encoded.data, encoded.size};
            assert_int_equal(raft_configuration_decode(&bytes, &raft), 0);
            configuration_from_raft(&theirs, &raft);
            raft_configuration_close(&raft);
            assert_int_equal(theirs.count, configuration.count);
            assert_string_equal(theirs.members[0].peer.address,
                                configuration.members[0].peer.address);
            assert_int_equal(configuration_voters(&theirs), configuration_voters(&configuration));
            accepted++;
        }
        encoded.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
    assert_in_range(accepted, 1, encoded.size * 4);
    buffer_release(&encoded);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_that_are_cut_or_padded_are_refused),
        cmocka_unit_test(messages_that_no_node_would_send_are_refused),
        cmocka_unit_test(entries_must_follow_the_one_before),
        cmocka_unit_test(configuration_that_we_accept_is_one_that_libraft_reads_alike),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
