# Laid over docker-compose.yml, this demands logins. `make up-secure` uses it, with TLS.
x-logins: &logins
  environment:
    QNODE_ANONYMOUS: "false"
    # Whoever can run qctl inside a node's container can read the secret anyway.
    QCTL_SECRET_FILE: /secret/cluster

services:
  node1: *logins
  node2: *logins
  node3: *logins
