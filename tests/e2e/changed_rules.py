"""A case of each rule that differs between cluster versions. Each function takes a cluster with
STOMP and HTTP, and a new queue name. It returns what happened, for comparison with OUTCOMES."""

import json

from frames import ADMIN, BYE, CANCEL, DELIVERY, Session, frame, read_until, sized, varint, verb
from test_stomp import Client
from usage import WAIT, Transactor, lines, stored, wait_counts
from web import Web


def fate(cluster, queue):
    wait_counts(cluster, queue, held=0)
    return "dead" if cluster.queue(queue)["dead_lettered"] else "alive"


def prepare(cluster, queue, count=1, deliveries=1):
    cluster.qctl("policy", "set", queue, f"max-deliveries={deliveries}", "retry-delay=0s")
    cluster.qctl("send", queue, "--lines", input=lines(range(count)))


def hold(session, queue, count):
    session.consume(queue, count)
    for _ in range(count):
        read_until(session.connection, DELIVERY)


def commit_to_a_full_queue(cluster, queue):
    prepare(cluster, queue)
    cluster.qctl("policy", "set", f"{queue}.full", "max-length=0")
    with Transactor(cluster) as client:
        client.step("requeue", queue, f"{queue}.full")
        assert client.step("commit") == "refused"
    return fate(cluster, queue)


def password_changed_under_a_consumer(cluster, queue):
    prepare(cluster, queue)
    cluster.qctl("user", "add", queue, input="first")
    cluster.qctl("user", "grant", queue, "receive", queue)
    login = frame(2, b"\1\0", sized(queue), sized("first"))
    with Session(cluster.leader(), login=login) as session:
        hold(session, queue, 1)
        cluster.qctl("user", "passwd", queue, input="second")
        return fate(cluster, queue)


def crash_beside_a_neighbour_then_one_rollback(cluster, queue):
    prepare(cluster, queue, count=2, deliveries=2)
    with Session(cluster.leader()) as session:
        hold(session, queue, 2)
    cluster.qctl("recv", queue, "--rollback", *WAIT)
    return fate(cluster, queue)


def redelivery_that_is_returned_unseen(cluster, queue):
    prepare(cluster, queue, deliveries=3)
    cluster.qctl("recv", queue, "--rollback")
    with Session(cluster.leader()) as session:
        hold(session, queue, 1)
        session.connection.sendall(session.request(CANCEL, varint(1), varint(0)))
        assert session.answer()[0] == 0
    wait_counts(cluster, queue, held=0)
    return cluster.queue(queue)["redelivered"]


def message_held_by_stomp(cluster, queue):
    """Through each node, since the gateways of the two releases ask for different things."""
    prepare(cluster, queue, count=len(cluster.nodes))
    clients = [Client(node).subscribe(queue, "client-individual", {"activemq.prefetchSize": 1})
               for node in cluster.nodes]
    held = [client.receive() for client in clients]
    leases = {"leased" if "until_ms" in row else "kept" for row in stored(cluster, queue)}
    cluster.qctl("cluster", "check")
    for client, message in zip(clients, held):
        client.settle("ACK", message)
        client.drop()
    return leases


def batch_of_2100_sent_twice(cluster, queue):
    batch = lines(json.dumps({"body": "x", "dedupe_id": str(id)}) for id in range(2100))
    for _ in range(2):
        cluster.qctl("send", queue, "--jsonl", input=batch)
    return cluster.json("queue", "purge", queue, "--force")[0]["purged"]


def dead_letter_sent_on(cluster, queue):
    cluster.qctl("send", queue, "x", "--dedupe-id", "once")
    cluster.qctl("recv", queue, "--reject")
    with Transactor(cluster) as client:
        client.step("forward", f"DLQ.{queue}", queue)
        client.commit()
    assert cluster.json("send", queue, "x", "--dedupe-id", "once")[0]["duplicate"]
    return cluster.queue(queue)["ready"]


def sent_again_in_the_transaction_that_acks(cluster, queue):
    cluster.qctl("send", queue, "x", "--dedupe-id", "once")
    with Transactor(cluster) as client:
        client.step("requeue", queue, queue)
        client.commit()
    assert cluster.json("send", queue, "x", "--dedupe-id", "once")[0]["duplicate"]
    return cluster.queue(queue)["ready"]


def death_in_a_temporary_queue_and_a_late_reply(cluster, queue):
    with Session(cluster.leader()) as session:
        session.connection.sendall(
            session.request(ADMIN, verb("queue.create", queue=queue, temporary="true")))
        assert session.answer()[0] == 0
        cluster.qctl("send", queue, "in time")
        cluster.qctl("recv", queue, "--reject")
        session.connection.sendall(session.request(BYE))
        assert session.answer()[0] == 0
    cluster.qctl("send", queue, "late")
    return sum(row["name"] in (queue, f"DLQ.{queue}") for row in cluster.json("queue", "list"))


def name_in_another_brokers_syntax(cluster, queue):
    return cluster.qctl("send", f"{queue}::jobs", "x", code=(0, 1)).returncode


def untyped_number_in_a_subscription(cluster, queue):
    cluster.qctl("subscribe", queue, queue, "--selector", "amount > 1000")
    path = f"/v1/topics/{queue}/messages"
    return {Web(node).post(path, "x", **{"property.amount": 5000})["copies"]
            for node in cluster.nodes}


def property_named_as_a_header(cluster, queue):
    cluster.qctl("subscribe", queue, queue, "--selector", "JMSType = 'paid'")
    return cluster.json("publish", queue, "x", "-p", "JMSType=paid")[0]["copies"]


# With cluster version 1.0.0, and with 1.1.0.
OUTCOMES = {
    commit_to_a_full_queue: ("dead", "alive"),
    password_changed_under_a_consumer: ("dead", "alive"),
    crash_beside_a_neighbour_then_one_rollback: ("dead", "alive"),
    redelivery_that_is_returned_unseen: (0, 1),
    message_held_by_stomp: ({"leased"}, {"kept"}),
    batch_of_2100_sent_twice: (4200, 2100),
    dead_letter_sent_on: (0, 1),
    sent_again_in_the_transaction_that_acks: (0, 1),
    death_in_a_temporary_queue_and_a_late_reply: (2, 0),
    name_in_another_brokers_syntax: (0, 1),
    untyped_number_in_a_subscription: ({0}, {1}),
    property_named_as_a_header: (1, 0),
}


def assert_follows(cluster, version, prefix):
    column = ["1.0.0", "1.1.0"].index(version)
    assert ({case.__name__: case(cluster, f"{prefix}.{case.__name__}") for case in OUTCOMES}
            == {case.__name__: outcomes[column] for case, outcomes in OUTCOMES.items()})
