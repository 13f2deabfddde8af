/* Growing, shrinking, and starting over from one survivor. */
#include "tests/unit/support/toy_cluster.h"

enum { A_WHILE_MS = 5000 };

static void join(struct toy_node *node)
{
    toy_boot(node);
    assert_int_equal(toy_add(node, NULL), CHANGE_DONE);
}

static void cluster_grows_from_one_to_five_and_back_under_load(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 1);
    for (uint32_t id = 2; id <= 5; id++) {
        cluster->load_every_ms = 5;
        toy_write(cluster, 300);
        join(&cluster->nodes[id]);
        toy_settle(cluster, id);
    }
    for (uint32_t id = 1; id <= 4; id++) {
        cluster->load_every_ms = 5;
        assert_int_equal(toy_remove(&cluster->nodes[id], NULL), CHANGE_DONE);
        toy_write(cluster, 20);
        toy_settle(cluster, 5 - id);
    }
    assert_ptr_equal(toy_serving(cluster), &cluster->nodes[5]);
    assert_int_equal(toy_history_count(&cluster->history), cluster->history.last_value);
    toy_read_all(&cluster->nodes[5]);
    toy_cluster_free(cluster);
}

static void lone_node_takes_its_new_address_into_the_cluster(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_new(1, 1);
    struct toy_node *first = &cluster->nodes[1];
    struct replica_peer reachable = first->peers[0];
    first->peers[0] = (struct replica_peer){1, "127.0.0.1:7400"};
    toy_boot(first);
    toy_write(cluster, 10);
    machine_stop(first->machine, STOP_KILL);

    first->peers[0] = reachable;
    toy_boot(first);
    join(&cluster->nodes[2]);
    toy_settle(cluster, 2);
    assert_string_equal(replica_leader(cluster->nodes[2].host.replica)->address, reachable.address);
    toy_cluster_free(cluster);
}

static void node_waits_outside_until_it_is_added(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *node = &cluster->nodes[4];
    toy_write(cluster, 10);
    toy_boot(node);
    TOY_AWAIT(cluster, toy_warned(cluster, "`qctl cluster add 4=node4:7400`"));
    assert_true(toy_has_role(node, "joining"));
    assert_int_equal(node->host.count, 0);
    assert_int_equal(toy_add(node, NULL), CHANGE_DONE);
    toy_settle(cluster, 4);
    toy_cluster_free(cluster);
}

static void adding_a_node_that_is_not_there_changes_nothing(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 1);
    struct problem problem;
    for (int i = 0; i < 10; i++) {
        assert_int_equal(replica_add_member(cluster->nodes[1].host.replica,
                                            &cluster->nodes[2].peers[1], &problem),
                         CHANGE_PENDING);
        world_run_for(cluster->world, 500);
    }
    assert_string_equal(problem.text, "node 2 has not answered at node2:7400");
    toy_write(cluster, 10);
    toy_settle(cluster, 1);
    toy_cluster_free(cluster);
}

static void assert_not_added(struct toy_cluster *cluster, struct replica_peer peer,
                             const char *words)
{
    struct problem problem;
    enum replica_change change;
    TOY_AWAIT(cluster, (change = replica_add_member(cluster->nodes[1].host.replica, &peer,
                                                    &problem)) != CHANGE_PENDING);
    assert_int_equal(change, CHANGE_REFUSED);
    assert_non_null(strstr(problem.text, words));
}

static void unfit_new_members_are_refused(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 1);
    assert_not_added(cluster, (struct replica_peer){1, "elsewhere:1"}, "already a member");
    assert_not_added(cluster, (struct replica_peer){2, "node1:7400"}, "already a member");
    assert_not_added(cluster, (struct replica_peer){0, "node2:7400"}, "id is from 1 to");

    struct toy_node *loner = &cluster->nodes[2];
    loner->config.peers++;
    loner->config.peer_count = 1;
    toy_boot(loner);
    assert_not_added(cluster, loner->config.peers[0], "belongs to another cluster");
    toy_cluster_free(cluster);
}

static void restart_as(struct toy_node *node, uint32_t version)
{
    machine_stop(node->machine, STOP_KILL);
    node->config.command_version = version;
    toy_boot(node);
}

static void common_version_is_the_lowest_and_needs_every_member(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *leader = toy_serving(cluster), *node = toy_other(cluster, leader, NULL);
    struct replica *replica = leader->host.replica;
    assert_int_equal(replica_common_version(replica), VERSION_NEWEST);
    restart_as(node, VERSION_1_0);
    TOY_AWAIT(cluster, replica_common_version(replica) == VERSION_1_0);
    machine_stop(node->machine, STOP_KILL);
    TOY_AWAIT(cluster, replica_common_version(replica) == 0);
    restart_as(node, VERSION_NEWEST);
    TOY_AWAIT(cluster, replica_common_version(replica) == VERSION_NEWEST);
    replica_add_member(replica, &cluster->nodes[4].peers[3], NULL);
    assert_int_equal(replica_common_version(replica), 0);
    toy_cluster_free(cluster);
}

static void node_older_than_the_cluster_is_told_to_upgrade(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 1);
    struct toy_node *node = &cluster->nodes[2];
    restart_as(node, VERSION_1_0);
    world_run_for(cluster->world, A_WHILE_MS);
    replica_set_version(cluster->nodes[1].host.replica, VERSION_1_1);
    TOY_AWAIT(cluster, toy_warned(cluster, "a peer refused this node: node 2 runs RaftQ 1.0.0"));
    assert_not_added(cluster, node->peers[1], "upgrade that node");
    restart_as(node, VERSION_1_1);
    assert_int_equal(toy_add(node, NULL), CHANGE_DONE);
    toy_cluster_free(cluster);
}

static void removal_that_would_lose_the_majority_is_refused(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *leader = toy_serving(cluster), *dead = toy_other(cluster, leader, NULL);
    struct toy_node *living = toy_other(cluster, leader, dead);
    struct problem problem;
    machine_stop(dead->machine, STOP_KILL);
    toy_write(cluster, 10);
    assert_int_equal(toy_remove(living, &problem), CHANGE_REFUSED);
    assert_non_null(strstr(problem.text, "majority"));
    assert_int_equal(toy_remove(leader, &problem), CHANGE_REFUSED);

    assert_int_equal(toy_remove(dead, &problem), CHANGE_DONE);
    assert_int_equal(toy_remove(living, &problem), CHANGE_DONE);
    assert_int_equal(toy_remove(leader, &problem), CHANGE_REFUSED);
    assert_non_null(strstr(problem.text, "only voter"));
    toy_cluster_free(cluster);
}

static void removed_node_stays_out_until_it_is_added_again(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *node = &cluster->nodes[3];
    assert_int_equal(toy_remove(node, NULL), CHANGE_DONE);
    uint64_t term = toy_status(toy_await_leader(cluster)).term;
    for (int wiped = 0; wiped < 2; wiped++) {
        toy_write(cluster, 10);
        world_run_for(cluster->world, A_WHILE_MS);
        assert_true(toy_has_role(node, "joining"));
        assert_int_equal(node->host.count, 0);
        toy_wipe(node);
    }
    assert_true(toy_warned(cluster, "node 3 is not a member"));
    assert_int_equal(toy_add(node, NULL), CHANGE_DONE);
    toy_settle(cluster, 3);
    assert_int_equal(toy_status(node).term, term);
    toy_cluster_free(cluster);
}

static void second_node_with_a_living_id_is_refused(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *twin = &cluster->nodes[4];
    twin->config = toy_other(cluster, toy_serving(cluster), NULL)->config;
    toy_boot(twin);
    TOY_AWAIT(cluster, toy_warned(cluster, "already has a running node"));
    toy_write(cluster, 10);
    toy_settle(cluster, 3);
    assert_int_equal(twin->host.count, 0);
    toy_cluster_free(cluster);
}

static void addition_goes_on_under_the_next_leader(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 8; seed++) {
        struct toy_cluster *cluster = toy_cluster_found(seed, 3);
        struct toy_node *leader = toy_serving(cluster), *node = &cluster->nodes[4];
        toy_write(cluster, 50);
        toy_boot(node);
        replica_add_member(leader->host.replica, &node->peers[3], NULL);
        world_run_for(cluster->world, 2 * seed);
        machine_stop(leader->machine, STOP_POWER_CUT);
        assert_int_equal(toy_add(node, NULL), CHANGE_DONE);
        toy_boot(leader);
        toy_settle(cluster, 4);
        toy_cluster_free(cluster);
    }
}

static void transfer_to(struct toy_cluster *cluster, struct toy_node *transferee)
{
    TOY_AWAIT(cluster, replica_transfer(toy_await_leader(cluster)->host.replica,
                                        transferee->config.id, NULL) == CHANGE_DONE);
}

static void earlier_leader_does_not_bring_back_a_removed_node(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *first = toy_serving(cluster), *node = &cluster->nodes[4];
    replica_add_member(first->host.replica, &node->peers[3], NULL);
    transfer_to(cluster, toy_other(cluster, first, NULL));
    join(node);
    assert_int_equal(toy_remove(node, NULL), CHANGE_DONE);
    transfer_to(cluster, first);
    world_run_for(cluster->world, A_WHILE_MS);
    assert_int_equal(toy_status(first).member_count, 3);
    toy_cluster_free(cluster);
}

/* Operators take that as their sign to replace the next disk. */
static void node_is_shown_as_a_voter_only_once_that_is_committed(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *leader = toy_serving(cluster), *node = &cluster->nodes[4];
    EACH_NODE(each, cluster)
    {
        disk_settings(each->machine)->job_min_us = 5000;
        disk_settings(each->machine)->job_max_us = 5000;
    }
    toy_boot(node);
    replica_add_member(leader->host.replica, &node->peers[3], NULL);
    TOY_AWAIT(cluster, toy_status(leader).members[3].voter);
    assert_int_equal(toy_status(leader).commit_index, toy_status(leader).last_index);
    toy_cluster_free(cluster);
}

static bool recover(struct toy_node *node, struct problem *summary)
{
    return replica_recover(machine_io(node->machine), &node->config, slice_of("new"), summary);
}

static void one_survivor_starts_a_new_cluster_with_all_that_it_has(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *survivor = &cluster->nodes[2];
    struct problem summary;
    toy_write(cluster, 1000);
    toy_settle(cluster, 3);
    uint64_t old_id = toy_status(survivor).cluster_id;
    for (uint32_t id = 1; id <= 3; id++)
        machine_stop(cluster->nodes[id].machine, STOP_POWER_CUT);

    assert_true(recover(survivor, &summary));
    assert_non_null(strstr(summary.text, "is missing"));
    toy_boot(survivor);
    toy_settle(cluster, 1);
    assert_int_not_equal(toy_status(survivor).cluster_id, old_id);
    toy_read_all(survivor);

    toy_boot(&cluster->nodes[1]);
    TOY_AWAIT(cluster, toy_warned(cluster, "belongs to another cluster"));
    for (uint32_t id = 1; id <= 3; id += 2) {
        toy_wipe(&cluster->nodes[id]);
        TOY_AWAIT(cluster, toy_has_role(&cluster->nodes[id], "joining"));
        assert_int_equal(toy_add(&cluster->nodes[id], NULL), CHANGE_DONE);
    }
    toy_write(cluster, 10);
    toy_settle(cluster, 3);
    toy_cluster_free(cluster);
}

static void empty_or_damaged_directory_is_not_recovered(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 1);
    struct problem summary;
    assert_false(recover(&cluster->nodes[2], &summary));
    assert_non_null(strstr(summary.text, "nothing to recover"));

    toy_write(cluster, 50);
    machine_stop(cluster->nodes[1].machine, STOP_KILL);
    toy_ruin(&cluster->nodes[1]);
    assert_false(recover(&cluster->nodes[1], &summary));
    assert_non_null(strstr(summary.text, "damaged"));
    assert_false(machine_boot(cluster->nodes[1].machine));
    assert_non_null(strstr(machine_failure(cluster->nodes[1].machine), "qnode --salvage"));
    toy_cluster_free(cluster);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cluster_grows_from_one_to_five_and_back_under_load),
        cmocka_unit_test(lone_node_takes_its_new_address_into_the_cluster),
        cmocka_unit_test(node_waits_outside_until_it_is_added),
        cmocka_unit_test(adding_a_node_that_is_not_there_changes_nothing),
        cmocka_unit_test(unfit_new_members_are_refused),
        cmocka_unit_test(common_version_is_the_lowest_and_needs_every_member),
        cmocka_unit_test(node_older_than_the_cluster_is_told_to_upgrade),
        cmocka_unit_test(removal_that_would_lose_the_majority_is_refused),
        cmocka_unit_test(removed_node_stays_out_until_it_is_added_again),
        cmocka_unit_test(second_node_with_a_living_id_is_refused),
        cmocka_unit_test(addition_goes_on_under_the_next_leader),
        cmocka_unit_test(earlier_leader_does_not_bring_back_a_removed_node),
        cmocka_unit_test(node_is_shown_as_a_voter_only_once_that_is_committed),
        cmocka_unit_test(one_survivor_starts_a_new_cluster_with_all_that_it_has),
        cmocka_unit_test(empty_or_damaged_directory_is_not_recovered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
