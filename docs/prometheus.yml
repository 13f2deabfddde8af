# Prometheus's settings for one cluster. File names are relative to this file.
global:
  scrape_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: raftq
    # A user with the right monitor on '>'. Leave this out if the nodes take anonymous clients.
    basic_auth:
      username: prometheus
      password_file: raftq.password
    # For nodes with TLS:
    # scheme: https
    # tls_config:
    #   ca_file: ca.pem
    static_configs:
      # The --http address of every node. A host name must also be in its --listen or --http-hosts.
      - targets: ["node1:8080", "node2:8080", "node3:8080"]
