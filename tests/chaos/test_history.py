"""The checker must notice each broken promise."""

import pytest

from history import History, Receipt, Send

SENT = Send(["a", "b"], ["1", "2"], 0)
A, B = Receipt("a", "1", 1, True), Receipt("b", "2", 1, True)
HELD = Receipt("b", "2", 1, False)


@pytest.mark.parametrize("send, receipts, fault", [
    (SENT, [A, HELD, Receipt("b", "2", 2, True)], None),
    (Send(["a", "b"], [], 5), [A], None),
    (SENT, [A], "lost"),
    (SENT, [A, Receipt("b", "3", 1, True)], "changed its id"),
    (SENT, [A, B, Receipt("b", "3", 1, True)], "enqueued twice"),
    (SENT, [A, B, Receipt("b", "2", 2, True)], "returned after its ack"),
    (SENT, [A, HELD, B], "delivered again uncounted and unmarked"),
    (SENT, [A, Receipt("b", "2", 2, False), B], "lost count of its deliveries"),
    (SENT, [B, A], "out of order"),
    (Send(["a", "b"], [], 5), [A, Receipt("b", "1", 1, True)], "shares its id"),
    (Send(["a", "b"], [], 5, atomic=True), [A], "part of a transaction"),
    (Send(["a"], [], 4), [A], "never sent, or said not to be"),
])
def test_checker_names_the_fault(send, receipts, fault):
    faults = History(True, [send], receipts).faults()
    assert [name for name, _ in faults] == ([fault] if fault else [])


def test_a_delivery_that_the_cluster_cut_off_may_come_again_uncounted_if_marked():
    again = Receipt("b", "2", 1, True, redelivered=True)
    assert History(True, [SENT], [A, HELD, again]).faults() == []


def test_order_spans_the_batches_of_a_producer():
    batches = [Send(["a"], ["1"], 0), Send(["b"], ["2"], 0)]
    assert History(True, batches, [A, B]).faults() == []
    assert History(True, batches, [B, A]).faults() == [("out of order", "a")]
