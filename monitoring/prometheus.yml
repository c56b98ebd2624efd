# One job a cluster, with a name that begins with klamm: the rules and the dashboard tell clusters apart by it.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: klamm
    static_configs:
      - targets: ["localhost:9680"]
