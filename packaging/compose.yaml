# Three nodes: docker compose -f packaging/compose.yaml up
#
#   From the host:       localhost:9092,localhost:9094,localhost:9096, and the console at http://localhost:9680
#   From a container:    klamm-1:19092,klamm-2:19092,klamm-3:19092
#
# A client is told the addresses of the listener that it came in on, so each of the two has its own.
name: klamm

x-node: &node
  build: ..
  restart: unless-stopped
  stop_grace_period: 3m

x-settings: &settings
  KLAMM_PROCESS_ROLES: broker,controller
  KLAMM_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://:9093
  KLAMM_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
  KLAMM_INTER_BROKER_LISTENER_NAME: CONTAINERS
  KLAMM_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KLAMM_CONTROLLER_QUORUM_VOTERS: 1@klamm-1:9093,2@klamm-2:9093,3@klamm-3:9093
  # For the tools, as in: docker compose exec klamm-1 klamm cluster status
  KLAMM_BOOTSTRAP_SERVER: klamm-1:19092,klamm-2:19092,klamm-3:19092

services:
  klamm-1:
    <<: *node
    environment:
      <<: *settings
      KLAMM_NODE_ID: "1"
      KLAMM_ADVERTISED_LISTENERS: HOST://localhost:9092,CONTAINERS://klamm-1:19092
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9680:9680"]
    volumes: ["data-1:/var/lib/klamm"]

  klamm-2:
    <<: *node
    environment:
      <<: *settings
      KLAMM_NODE_ID: "2"
      KLAMM_ADVERTISED_LISTENERS: HOST://localhost:9094,CONTAINERS://klamm-2:19092
    ports: ["127.0.0.1:9094:9092"]
    volumes: ["data-2:/var/lib/klamm"]

  klamm-3:
    <<: *node
    environment:
      <<: *settings
      KLAMM_NODE_ID: "3"
      KLAMM_ADVERTISED_LISTENERS: HOST://localhost:9096,CONTAINERS://klamm-3:19092
    ports: ["127.0.0.1:9096:9092"]
    volumes: ["data-3:/var/lib/klamm"]

volumes:
  data-1:
  data-2:
  data-3:
