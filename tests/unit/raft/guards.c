/* Each of raft/core/guard.c's nine guards, on cores that are stepped by hand. Every story is played
 * twice: on the bare core, which must show the fault, and behind the guards. */
#include "raft/core/guard.h"
#include "wire/base/alloc.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum {
    ELECTION_MS = 1000,
    HEARTBEAT_MS = 100,
    LOG_MAX = 32,
    OUTBOX_MAX = 64,
    CONFIGURATIONS_MAX = 4
};

static const bool BARE = false, GUARDED = true;

struct core_node {
    struct core core;
    bool guarded;
    uint64_t saved_term, appended_index;
    size_t appended_count;
    struct raft_message outbox[OUTBOX_MAX];
    size_t sent;
    struct buffer configurations[CONFIGURATIONS_MAX];
    size_t configuration_count;
};

static void save_vote(void *context, uint64_t term, uint64_t voted_for)
{
    (void)voted_for;
    ((struct core_node *)context)->saved_term = term;
}

static void append(void *context, uint64_t index, const struct raft_entry *entries, size_t count)
{
    struct core_node *node = context;
    (void)entries;
    node->appended_index = index;
    node->appended_count = count;
}

static void install(void *context)
{
    (void)context;
    fail_msg("no story installs a snapshot");
}

static void send(void *context, const struct raft_message *message)
{
    struct core_node *node = context;
    assert_true(node->sent < OUTBOX_MAX);
    node->outbox[node->sent++] = *message;
}

static void broken(void *context, const char *reason)
{
    (void)context;
    fail_msg("%s", reason);
}

/* A letter for each of nodes 1, 2 and so on: 'v' for a voter and 's' for a standby. */
static struct configuration configuration_of(const char *roles)
{
    struct configuration configuration = {0};
    for (size_t i = 0; roles[i]; i++)
        configuration_add(&configuration, i + 1, "host:1", roles[i] == 'v');
    return configuration;
}

/* Its payload lasts as long as the node. */
static struct raft_entry change(struct core_node *node, uint64_t term, const char *roles)
{
    struct configuration configuration = configuration_of(roles);
    assert_true(node->configuration_count < CONFIGURATIONS_MAX);
    struct buffer *encoded = &node->configurations[node->configuration_count++];
    configuration_encode(&configuration, encoded);
    return (struct raft_entry){term, RAFT_CHANGE, {encoded->data, encoded->size}, NULL};
}

static struct raft_entry command(uint64_t term)
{
    return (struct raft_entry){.term = term, .type = RAFT_COMMAND};
}

static void start_from(struct core_node *node, uint64_t id, const struct core_stored *stored)
{
    static const struct core_hooks hooks = {save_vote, append, install, send, broken};
    core_init(&node->core, &(struct core_settings){id, (unsigned)id, ELECTION_MS, HEARTBEAT_MS},
              &hooks, node);
    node->saved_term = stored->term;
    (node->guarded ? guard_start : core_start)(&node->core, stored);
}

/* Starts a node with `length` entries of term 1, the first of which is the configuration. */
static void start(struct core_node *node, uint64_t id, const char *roles, uint64_t term,
                  size_t length)
{
    struct raft_entry log[LOG_MAX] = {change(node, 1, roles)};
    for (size_t i = 1; i < length; i++)
        log[i] = command(1);
    start_from(node, id,
               &(struct core_stored){.term = term, .entries = log, .entry_count = length});
}

static void stop(struct core_node *node)
{
    core_close(&node->core);
    while (node->configuration_count > 0)
        buffer_release(&node->configurations[--node->configuration_count]);
}

static void receive(struct core_node *node, uint64_t from, struct raft_message message)
{
    struct raft_update update;
    message.server_id = from;
    if (node->guarded) {
        guard_receive(&node->core, &message);
    } else {
        core_receive(&node->core, &message, &update);
        core_finish(&node->core, &update);
    }
}

static void receive_append(struct core_node *node, uint64_t from,
                           struct raft_append_entries entries)
{
    receive(node, from,
            (struct raft_message){.type = RAFT_APPEND_ENTRIES, .append_entries = entries});
}

/* One entry, from node 1 as the leader of that entry's term. */
static void receive_entry(struct core_node *node, uint64_t index, struct raft_entry entry)
{
    receive_append(node, 1,
                   (struct raft_append_entries){
                       .term = entry.term,
                       .prev_log_index = index - 1,
                       .prev_log_term = core_term_at(&node->core, index - 1),
                       .entries = &entry,
                       .n_entries = 1,
                   });
}

static void receive_result(struct core_node *leader, uint64_t rejected, uint64_t last_log_index)
{
    receive(leader, 2,
            (struct raft_message){.type = RAFT_APPEND_ENTRIES_RESULT,
                                  .append_entries_result = {.term = core_term(&leader->core),
                                                            .rejected = rejected,
                                                            .last_log_index = last_log_index}});
}

static void receive_vote(struct core_node *node, uint64_t term, bool pre_vote)
{
    receive(node, 2,
            (struct raft_message){
                .type = RAFT_REQUEST_VOTE_RESULT,
                .request_vote_result = {
                    .version = 2, .term = term, .vote_granted = true, .pre_vote = pre_vote}});
}

static struct raft_message last_sent_to(const struct core_node *node, uint64_t id)
{
    size_t i = node->sent;
    while (i > 0 && node->outbox[i - 1].server_id != id)
        i--;
    assert_true(i > 0);
    return node->outbox[i - 1];
}

static void time_out(struct core_node *node)
{
    node->core.now_ms = core_deadline_ms(&node->core);
    core_tick(&node->core);
}

static void elect(struct core_node *node)
{
    uint64_t term = core_term(&node->core) + 1;
    time_out(node);
    receive_vote(node, term, true);
    receive_vote(node, term, false);
    assert_true(core_leads(&node->core));
}

static void submit(struct core_node *leader)
{
    assert_true(core_submit(&leader->core, RAFT_COMMAND, (struct raft_buffer){0}));
}

/* ---- 1 ---- */

__attribute__((noinline, no_sanitize_address)) static void dirty_the_stack(void)
{
    volatile uint8_t bytes[32 << 10];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = 0x11;
}

static uint64_t commit_after_reply_to_own_old_message(bool guarded)
{
    struct core_node leader = {.guarded = guarded}, follower = {.guarded = guarded};
    start(&leader, 1, "vvv", 2, 1);
    start(&follower, 2, "vvv", 3, 1);
    elect(&leader);
    submit(&leader);
    core_persisted(&leader.core, 2);

    dirty_the_stack();
    receive_append(&follower, 1, (struct raft_append_entries){.term = 2});
    receive(&leader, 2, last_sent_to(&follower, 1));
    assert_int_equal(raft_last_index(&follower.core.raft), 1);
    uint64_t commit_index = raft_commit_index(&leader.core.raft);
    stop(&leader);
    stop(&follower);
    return commit_index;
}

static void reply_to_an_old_term_commits_nothing(void **state)
{
    (void)state;
    assert_int_equal(commit_after_reply_to_own_old_message(BARE), 2);
    assert_int_equal(commit_after_reply_to_own_old_message(GUARDED), 1);
}

/* ---- 2 ---- */

static size_t appended_of_twelve_over_snapshot_of_ten(bool guarded)
{
    struct core_node node = {.guarded = guarded};
    struct core_snapshot snapshot = {10, 1, 1, configuration_of("vvv")};
    start_from(&node, 2, &(struct core_stored){.term = 1, .snapshot = &snapshot});
    /* Longer than the message says, so that the overrun stays inside. */
    struct raft_entry entries[LOG_MAX];
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        entries[i] = command(1);
    receive_append(&node, 1,
                   (struct raft_append_entries){.term = 1, .entries = entries, .n_entries = 12});
    stop(&node);
    return node.appended_count;
}

static uint64_t commit_after_message_that_ends_early(bool guarded)
{
    struct core_node node = {.guarded = guarded};
    start(&node, 2, "vvv", 1, 8);
    struct raft_append_entries heartbeat = {
        .term = 1, .prev_log_index = 6, .prev_log_term = 1, .leader_commit = 6};
    receive_append(&node, 1, heartbeat);
    heartbeat.prev_log_index = 3;
    heartbeat.leader_commit = 7;
    receive_append(&node, 1, heartbeat);
    uint64_t commit_index = raft_commit_index(&node.core.raft);
    stop(&node);
    return commit_index;
}

static void entries_below_what_is_settled_are_skipped(void **state)
{
    (void)state;
    assert_int_equal(appended_of_twelve_over_snapshot_of_ten(BARE), 22);
    assert_int_equal(appended_of_twelve_over_snapshot_of_ten(GUARDED), 2);
    assert_int_equal(commit_after_message_that_ends_early(BARE), 3);
    assert_int_equal(commit_after_message_that_ends_early(GUARDED), 6);
}

/* ---- 3 ---- */

static unsigned entries_sent_after_late_rejection(bool guarded)
{
    struct core_node leader = {.guarded = guarded};
    start(&leader, 1, "vvv", 1, 7);
    elect(&leader);
    receive_result(&leader, 0, 6);
    receive_result(&leader, 7, 6);
    receive_result(&leader, 6, 3);
    time_out(&leader);
    unsigned count = last_sent_to(&leader, 2).append_entries.n_entries;
    stop(&leader);
    return count;
}

static void late_rejection_does_not_starve_a_follower(void **state)
{
    (void)state;
    assert_int_equal(entries_sent_after_late_rejection(BARE), 0);
    assert_int_equal(entries_sent_after_late_rejection(GUARDED), 2);
}

/* ---- 4 ---- */

static void carry_votes(struct core_node *from, struct core_node *to)
{
    for (size_t i = 0; i < from->sent; i++)
        if (from->outbox[i].server_id == to->core.raft.id &&
            from->outbox[i].type != RAFT_APPEND_ENTRIES)
            receive(to, from->core.raft.id, from->outbox[i]);
    from->sent = 0;
}

static bool long_log_with_old_term_wins(bool guarded)
{
    struct core_node a = {.guarded = guarded}, b = {.guarded = guarded};
    start(&a, 1, "vvv", 2, 3);
    start(&b, 2, "vvv", 5, 1);
    for (int round = 0; round < 20 && !core_leads(&a.core); round++) {
        time_out(&a);
        time_out(&b);
        for (int exchange = 0; exchange < 3; exchange++) {
            carry_votes(&a, &b);
            carry_votes(&b, &a);
        }
    }
    bool won = core_leads(&a.core);
    assert_false(core_leads(&b.core));
    stop(&a);
    stop(&b);
    return won;
}

static void refused_pre_vote_tells_the_newer_term(void **state)
{
    (void)state;
    assert_false(long_log_with_old_term_wins(BARE));
    assert_true(long_log_with_old_term_wins(GUARDED));
}

/* ---- 5 ---- */

static size_t members_after_overwriting_change_behind_command(bool guarded)
{
    struct core_node node = {.guarded = guarded};
    start(&node, 2, "vvv", 2, 1);
    struct raft_entry entries[] = {command(2), change(&node, 2, "vvvv")};
    receive_append(&node, 1,
                   (struct raft_append_entries){.term = 2,
                                                .prev_log_index = 1,
                                                .prev_log_term = 1,
                                                .entries = entries,
                                                .n_entries = 2});
    assert_int_equal(node.core.configuration.count, 4);
    receive_entry(&node, 3, command(3));
    stop(&node);
    return node.core.configuration.count;
}

static void overwritten_change_is_rolled_back(void **state)
{
    (void)state;
    assert_int_equal(members_after_overwriting_change_behind_command(BARE), 4);
    assert_int_equal(members_after_overwriting_change_behind_command(GUARDED), 3);
}

/* ---- 6 ---- */

static size_t members_after_overwriting_second_change(bool guarded)
{
    struct core_node node = {.guarded = guarded};
    start(&node, 2, "vvv", 2, 1);
    receive_entry(&node, 2, change(&node, 2, "vvvv"));
    receive_entry(&node, 3, change(&node, 2, "vvvvv"));
    receive_entry(&node, 3, command(3));
    stop(&node);
    return node.core.configuration.count;
}

static void rollback_undoes_only_the_last_change(void **state)
{
    (void)state;
    assert_int_equal(members_after_overwriting_second_change(BARE), 3);
    assert_int_equal(members_after_overwriting_second_change(GUARDED), 4);
}

/* ---- 7 ---- */

static bool standby_votes_after_silence(bool guarded, uint64_t silence_ms)
{
    struct core_node node = {.guarded = guarded};
    start(&node, 3, "vvs", 2, 1);
    receive_entry(&node, 2, command(2));
    node.core.now_ms += silence_ms;
    core_tick(&node.core);
    receive(&node, 2,
            (struct raft_message){
                .type = RAFT_REQUEST_VOTE,
                .request_vote = {
                    .term = 3, .candidate_id = 2, .last_log_index = 3, .last_log_term = 2}});
    assert_int_equal(node.core.raft.configuration.servers[2].role, RAFT_STANDBY);
    stop(&node);
    return last_sent_to(&node, 2).request_vote_result.vote_granted;
}

static void node_that_missed_its_promotion_votes(void **state)
{
    (void)state;
    assert_false(standby_votes_after_silence(BARE, (uint64_t)5 * ELECTION_MS));
    assert_true(standby_votes_after_silence(GUARDED, ELECTION_MS));
    assert_false(standby_votes_after_silence(GUARDED, HEARTBEAT_MS));
}

/* ---- 8 ---- */

static bool standby_takes_entry_written_after_crash(bool guarded)
{
    struct core_node voter = {.guarded = guarded, .saved_term = 1}, standby = {.guarded = guarded};
    start(&standby, 2, "vs", 1, 1);
    for (int life = 0; life < 2; life++) {
        start(&voter, 1, "vs", voter.saved_term, 1);
        submit(&voter);
        standby.appended_index = 0;
        receive_entry(&standby, 2, command(core_term_at(&voter.core, 2)));
        stop(&voter);
    }
    stop(&standby);
    return standby.appended_index == 2;
}

static void sole_voter_starts_in_a_new_term(void **state)
{
    (void)state;
    assert_false(standby_takes_entry_written_after_crash(BARE));
    assert_true(standby_takes_entry_written_after_crash(GUARDED));
}

/* ---- 9 ---- */

static uint64_t term_after_late_pre_vote(bool guarded)
{
    struct core_node node = {.guarded = guarded};
    start(&node, 1, "vvv", 1, 1);
    receive_vote(&node, 2, true);
    stop(&node);
    return node.saved_term;
}

static void late_pre_vote_leaves_the_term_alone(void **state)
{
    (void)state;
    assert_int_equal(term_after_late_pre_vote(BARE), 2);
    assert_int_equal(term_after_late_pre_vote(GUARDED), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reply_to_an_old_term_commits_nothing),
        cmocka_unit_test(entries_below_what_is_settled_are_skipped),
        cmocka_unit_test(late_rejection_does_not_starve_a_follower),
        cmocka_unit_test(refused_pre_vote_tells_the_newer_term),
        cmocka_unit_test(overwritten_change_is_rolled_back),
        cmocka_unit_test(rollback_undoes_only_the_last_change),
        cmocka_unit_test(node_that_missed_its_promotion_votes),
        cmocka_unit_test(sole_voter_starts_in_a_new_term),
        cmocka_unit_test(late_pre_vote_leaves_the_term_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
