# Three nodes on one machine. Clients need no login, so every container on this network is an
# administrator, and the ports are published on loopback only. `make up-secure` adds logins and TLS.
x-node: &node
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      BASE: ${RAFTQ_BASE:-debian:trixie-slim}
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-cluster: &cluster
  QNODE_PEERS: 1=node1:7400,2=node2:7401,3=node3:7402
  QNODE_ANONYMOUS: "true"
  QNODE_HTTP: 0.0.0.0:8400
  QNODE_STOMP: 0.0.0.0:61613
  QNODE_OPENWIRE: 0.0.0.0:61616

services:
  node1:
    <<: *node
    environment:
      <<: *cluster
      QNODE_ID: "1"
      QNODE_LISTEN: 0.0.0.0:7400
    ports:
      - 127.0.0.1:${RAFTQ_PORT1:-7400}:7400
      - 127.0.0.1:${RAFTQ_STOMP_PORT1:-61613}:61613
      - 127.0.0.1:${RAFTQ_OPENWIRE_PORT1:-61616}:61616
      - 127.0.0.1:${RAFTQ_HTTP_PORT1:-8400}:8400
    volumes: ["data1:/data", "secret:/secret"]

  node2:
    <<: *node
    environment:
      <<: *cluster
      QNODE_ID: "2"
      QNODE_LISTEN: 0.0.0.0:7401
    ports:
      - 127.0.0.1:${RAFTQ_PORT2:-7401}:7401
      - 127.0.0.1:${RAFTQ_STOMP_PORT2:-61614}:61613
      - 127.0.0.1:${RAFTQ_OPENWIRE_PORT2:-61617}:61616
      - 127.0.0.1:${RAFTQ_HTTP_PORT2:-8401}:8400
    volumes: ["data2:/data", "secret:/secret"]

  node3:
    <<: *node
    environment:
      <<: *cluster
      QNODE_ID: "3"
      QNODE_LISTEN: 0.0.0.0:7402
    ports:
      - 127.0.0.1:${RAFTQ_PORT3:-7402}:7402
      - 127.0.0.1:${RAFTQ_STOMP_PORT3:-61615}:61613
      - 127.0.0.1:${RAFTQ_OPENWIRE_PORT3:-61618}:61616
      - 127.0.0.1:${RAFTQ_HTTP_PORT3:-8402}:8400
    volumes: ["data3:/data", "secret:/secret"]

volumes:
  data1:
  data2:
  data3:
  secret:
