/* A node that forgot its vote could give a second one, and a term would have two leaders. */
#include "raft/membership/configuration.h"
#include "raft/store/store.h"
#include "tests/unit/support/toy_cluster.h"

static void no_vote_counts_before_it_is_synced(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 4; seed++) {
        struct toy_cluster *cluster = toy_cluster_found(seed, 3);
        struct toy_node *old = toy_serving(cluster), *first = toy_other(cluster, old, NULL);
        struct toy_node *second = toy_other(cluster, old, first);
        bool *stalled =
            &disk_settings((seed % 2 ? first : second)->machine)->lane_stalled[IO_LANE_LOG];
        *stalled = true;
        machine_stop(old->machine, STOP_KILL);
        for (int waited_ms = 0; waited_ms < 3000; waited_ms++) {
            world_run_for(cluster->world, 1);
            assert_false(toy_has_role(first, "leader") || toy_has_role(second, "leader"));
        }
        *stalled = false;
        toy_write(cluster, 1);
        toy_cluster_free(cluster);
    }
}

static void vote_survives_a_power_cut(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *old = toy_serving(cluster), *first = toy_other(cluster, old, NULL);
    struct toy_node *second = toy_other(cluster, old, first);
    machine_stop(old->machine, STOP_KILL);
    TOY_AWAIT(cluster, toy_has_role(first, "leader") || toy_has_role(second, "leader"));
    struct toy_node *voter = toy_has_role(first, "leader") ? second : first;
    struct replica_status leader = toy_status(voter == first ? second : first);
    disk_settings(voter->machine)->power_loss = LOSE_ALL;
    machine_stop(voter->machine, STOP_POWER_CUT);

    struct store_config offline = {.node_id = voter->config.id, .tuning = voter->config.tuning};
    struct problem problem;
    struct store *store = store_open(machine_io(voter->machine), &offline, &problem);
    assert_non_null(store);
    assert_int_equal(store_meta(store)->term, leader.term);
    assert_int_equal(identity_id(store_meta(store)->voted_for), leader.id);
    store_free(store);
    toy_cluster_free(cluster);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_vote_counts_before_it_is_synced),
        cmocka_unit_test(vote_survives_a_power_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
