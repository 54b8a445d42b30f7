# One machine: Kafka, ClickHouse and the workers, reachable on loopback only.
# docs/operating.md says how to use it, and what has been tried.
name: amends

x-worker: &worker
  build: .
  init: true
  restart: unless-stopped
  # Longer than a compensator's default timeout, so that calls that are out can finish.
  stop_grace_period: 45s
  environment: &settings
    AMENDS_KAFKA: kafka:19092
    AMENDS_CLICKHOUSE: http://amends:${CLICKHOUSE_PASSWORD:-loopback-only}@clickhouse:8123
    AMENDS_CATALOG: /project/amends.toml
    AMENDS_LOG_FORMAT: json
    AMENDS_WEBHOOK_SECRET: ${AMENDS_WEBHOOK_SECRET:-}
  volumes:
    - ${AMENDS_PROJECT:-./deploy}:/project:ro
  depends_on:
    kafka:
      condition: service_healthy
    clickhouse:
      condition: service_healthy
  healthcheck:
    test: [CMD, amends, status]
    interval: 60s
    timeout: 30s
    start_period: 30s

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # A topic that a producer created would have the broker's retention, and forget.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 10s
      retries: 12

  clickhouse:
    image: clickhouse/clickhouse-server:26.11
    restart: unless-stopped
    ports:
      - 127.0.0.1:8123:8123
    environment:
      CLICKHOUSE_USER: amends
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:-loopback-only}
    ulimits:
      nofile: 262144
    volumes:
      - clickhouse:/var/lib/clickhouse
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 5s
      timeout: 5s
      retries: 24

  streams:
    <<: *worker
    command: [worker, --role, projector, --role, indexer, --role, intake, --role, orphans]

  # Make a token with: docker compose exec server amends token create NAME --role agent
  server:
    <<: *worker
    command: [serve, --no-workers, --host, 0.0.0.0]
    environment:
      <<: *settings
      # The admin's. Without it, one is printed into this service's log.
      AMENDS_TOKEN: ${AMENDS_TOKEN:-}
    ports:
      - 127.0.0.1:8470:8470

  # The only service that needs your providers' credentials.
  compensator:
    <<: *worker
    command: [worker, --role, compensator]

volumes:
  kafka:
  clickhouse:
