# Laid over docker-compose.yml, this turns TLS on. `make up-tls` makes the certificates and uses it.
x-tls: &tls
  environment:
    QNODE_TLS_CERT: /tls/node.pem
    QNODE_TLS_KEY: /tls/node.key
    QNODE_TLS_CA: /tls/ca.pem
    QCTL_TLS_CA: /tls/ca.pem

services:
  node1:
    <<: *tls
    volumes:
      - ${RAFTQ_TLS:-../build/tls}/ca.pem:/tls/ca.pem:ro
      - ${RAFTQ_TLS:-../build/tls}/node1.pem:/tls/node.pem:ro
      - ${RAFTQ_TLS:-../build/tls}/node1.key:/tls/node.key:ro
  node2:
    <<: *tls
    volumes:
      - ${RAFTQ_TLS:-../build/tls}/ca.pem:/tls/ca.pem:ro
      - ${RAFTQ_TLS:-../build/tls}/node2.pem:/tls/node.pem:ro
      - ${RAFTQ_TLS:-../build/tls}/node2.key:/tls/node.key:ro
  node3:
    <<: *tls
    volumes:
      - ${RAFTQ_TLS:-../build/tls}/ca.pem:/tls/ca.pem:ro
      - ${RAFTQ_TLS:-../build/tls}/node3.pem:/tls/node.pem:ro
      - ${RAFTQ_TLS:-../build/tls}/node3.key:/tls/node.key:ro
