"""The brokers that can be measured, in the order in which they take turns."""

from peers.activemq import ActiveMQ
from peers.bare import Bare
from peers.nats import Nats, NatsSync
from peers.rabbitmq import RabbitMQ
from peers.raftq import RaftQ, RaftQJms

PEERS = {peer.name: peer for peer in (Bare, RaftQ, Nats, RabbitMQ, NatsSync, RaftQJms, ActiveMQ)}
USUAL_PEERS = [name for name in PEERS if name != NatsSync.name]
