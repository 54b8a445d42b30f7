# One machine: Kafka, ClickHouse, amends and its monitors, reachable on loopback only.
# Run deploy/make-secrets.sh first. docs/operating/deployment.md says how to use it, and what has been tried.
name: amends

x-service: &service
  restart: unless-stopped
  logging:
    driver: local # Unlike the default, it rotates.

x-settings: &settings
  AMENDS_KAFKA: kafka:19092
  AMENDS_CLICKHOUSE: http://clickhouse:8123
  AMENDS_CLICKHOUSE_USER: amends
  AMENDS_CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run deploy/make-secrets.sh}
  AMENDS_CATALOG: /project/amends.toml
  AMENDS_LOG_FORMAT: json

x-amends: &amends
  <<: *service
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Longer than a compensator's default timeout, so that calls that are out can finish.
  stop_grace_period: 45s
  environment: *settings
  volumes:
    - ${AMENDS_PROJECT:-./deploy/project}:/project:ro
    - cache:/data
  depends_on:
    kafka:
      condition: service_healthy
    clickhouse:
      condition: service_healthy

services:
  kafka:
    <<: *service
    image: apache/kafka:4.1.1
    user: appuser
    # No port is published. Kafka takes no login here, and whoever can write to it can cause a
    # refund. Agents send to the server, with a token.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # With no second replica, only fsync keeps what was acknowledged through a power cut.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
      # Only amends creates its topics, with the settings that they need.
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
    <<: *service
    image: clickhouse/clickhouse-server:26.11.2.4
    user: "101:101"
    ports:
      - 127.0.0.1:8123:8123
    environment:
      # The image then removes its user `default`.
      CLICKHOUSE_USER: amends
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run deploy/make-secrets.sh}
    ulimits:
      nofile: 262144
    volumes:
      - clickhouse:/var/lib/clickhouse
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 5s
      timeout: 5s
      retries: 24

  # Make a token with: docker compose exec server amends token create NAME --role agent
  server:
    <<: *amends
    command: [serve, --no-workers, --host, 0.0.0.0]
    environment:
      <<: *settings
      # Not read from AMENDS_TOKEN: a shell's variables beat .env, and there it may be an agent's.
      AMENDS_TOKEN: ${ADMIN_TOKEN:?run deploy/make-secrets.sh}
      AMENDS_ID_SECRET: ${AMENDS_ID_SECRET:?run deploy/make-secrets.sh}
    ports:
      - 127.0.0.1:8470:8470
    networks: [default, monitors]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8470/readyz")
      interval: 10s
      timeout: 10s
      retries: 12

  streams:
    <<: *amends
    command: [worker, --role, projector, --role, decider]

  compensator:
    <<: *amends
    command: [worker, --role, compensator]
    environment:
      <<: *settings
      AMENDS_WEBHOOK_SECRET: ${AMENDS_WEBHOOK_SECRET:?run deploy/make-secrets.sh}
    # Your providers' credentials, and any AMENDS_ALERT_* settings. No other service gets them.
    env_file:
      - path: compensator.env
        required: false

  # Only amends can make a token, so this runs once before Prometheus, and exits.
  metrics-token:
    <<: *amends
    restart: "no"
    entrypoint: [sh, /make-token.sh, /token/amends.token]
    environment:
      AMENDS_KAFKA: kafka:19092
    volumes:
      - ./deploy/prometheus/make-token.sh:/make-token.sh:ro
      - token:/token

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    user: nobody
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://127.0.0.1:9090
    ports:
      - 127.0.0.1:9090:9090
    networks: [monitors]
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - token:/etc/prometheus/token:ro
      - prometheus:/prometheus
    depends_on:
      metrics-token:
        condition: service_completed_successfully

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    user: nobody
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://127.0.0.1:9093
      - --cluster.listen-address=
    ports:
      - 127.0.0.1:9093:9093
    networks: [monitors]
    volumes:
      - ${ALERTMANAGER_CONFIG:-./deploy/alertmanager.yml}:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *service
    image: grafana/grafana:12.4.11
    user: "472"
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/make-secrets.sh}
      # Grafana's own default is published.
      GF_SECURITY_SECRET_KEY: ${GRAFANA_SECRET_KEY:?run deploy/make-secrets.sh}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/amends.json
    ports:
      - 127.0.0.1:3000:3000
    networks: [monitors]
    volumes:
      - ./deploy/grafana/datasources.yml:/etc/grafana/provisioning/datasources/amends.yml:ro
      - ./deploy/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/amends.yml:ro
      - ./deploy/grafana/amends.json:/etc/grafana/dashboards/amends.json:ro
      - grafana:/var/lib/grafana

# Kafka takes no login here, so the monitors are kept off its network.
networks:
  monitors:

volumes:
  kafka:
  clickhouse:
  cache:
  token:
  prometheus:
  alertmanager:
  grafana:
