"""What clients saw of one queue, and the promises that it must keep. Bodies are all different."""

from collections import defaultdict
from dataclasses import dataclass, field

NOTHING_CHANGED = 4


@dataclass
class Send:
    """One run of `qctl send`, or a batch of a JMS producer with the exit code that qctl would have.
    `ids` are those that were confirmed, for its first bodies."""
    bodies: list
    ids: list
    code: int
    atomic: bool = False


@dataclass
class Receipt:
    body: str
    id: str
    deliveries: int
    acked: bool
    redelivered: bool = False


@dataclass
class History:
    """Receipts come from one consumer at a time, in order, until the queue is empty. With
    `in_order` there was only ever one producer and one consumer."""
    in_order: bool = False
    sends: list = field(default_factory=list)
    receipts: list = field(default_factory=list)

    def faults(self):
        seen = defaultdict(list)
        for receipt in self.receipts:
            seen[receipt.body].append(receipt)
        return [*self.send_faults(seen), *self.receipt_faults(seen), *self.order_faults()]

    def send_faults(self, seen):
        for send in self.sends:
            for body, id in zip(send.bodies, send.ids):
                if body not in seen:
                    yield "lost", body
                elif seen[body][0].id != id:
                    yield "changed its id", body
            arrived = [body for body in send.bodies if body in seen]
            if send.atomic and 0 < len(arrived) < len(send.bodies):
                yield "part of a transaction", arrived[0]

    def receipt_faults(self, seen):
        possible = {body for send in self.sends if send.code != NOTHING_CHANGED or send.ids
                    for body in send.bodies}
        owners = {}
        for body, receipts in seen.items():
            if body not in possible:
                yield "never sent, or said not to be", body
            if owners.setdefault(receipts[0].id, body) != body:
                yield "shares its id", body
            for earlier, later in zip(receipts, receipts[1:]):
                if later.id != earlier.id:
                    yield "enqueued twice", body
                elif earlier.acked:
                    yield "returned after its ack", body
                elif later.deliveries < earlier.deliveries:
                    yield "lost count of its deliveries", body
                elif later.deliveries == earlier.deliveries and not later.redelivered:
                    yield "delivered again uncounted and unmarked", body

    def order_faults(self):
        sent = [body for send in self.sends for body in send.bodies]
        places = {body: place for place, body in enumerate(sent)}
        firsts = [receipt.body for receipt in self.receipts
                  if self.in_order and receipt.deliveries == 1 and not receipt.redelivered
                  and receipt.body in places]
        for earlier, later in zip(firsts, firsts[1:]):
            if places[later] < places[earlier]:
                yield "out of order", later
