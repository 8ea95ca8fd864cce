# `make env`, name a model in .env, then `docker compose up --build --wait`. See docs/how-to/deploy.md.
name: anabranch

x-kept-running: &kept-running
  restart: unless-stopped
  logging:
    driver: local

x-anabranch: &anabranch
  build: &build
    context: .
    dockerfile: deploy/Dockerfile
    target: slim
  env_file: .env
  environment:
    ANABRANCH_DATABASE_URL: postgresql://anabranch:${POSTGRES_PASSWORD:?run `make env`}@postgres/anabranch
    ANABRANCH_REDIS_URL: redis://:${REDIS_PASSWORD:?run `make env`}@redis
    ANABRANCH_QDRANT_URL: http://qdrant:6333
    ANABRANCH_INDEXER_URL: http://indexer:8000
    ANABRANCH_INTERNAL_TOKEN: ${ANABRANCH_INTERNAL_TOKEN:?run `make env`}
    ANABRANCH_METRICS_TOKEN: ${ANABRANCH_METRICS_TOKEN:?run `make env`}
    ANABRANCH_CONFIG: /etc/anabranch.toml
    ANABRANCH_DATA_DIR: /data
    # It is in .env, but not for these.
    GRAFANA_PASSWORD: ""
  configs:
    - source: settings
      target: /etc/anabranch.toml
  networks: [default, stores]
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: [*anabranch, *kept-running]
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy
  extra_hosts: ["host.docker.internal:host-gateway"]
  # ANABRANCH_DRAIN_SECONDS, and ten more to hand over what is left.
  stop_grace_period: 30s
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - |
        from http.client import HTTPConnection
        service = HTTPConnection("127.0.0.1", 8000)
        service.request("GET", "/readyz")
        reply = service.getresponse()
        print(reply.read().decode())
        raise SystemExit(reply.status != 200)
    interval: 10s
    timeout: 5s
    start_period: 60s

services:
  nginx:
    <<: *kept-running
    image: nginxinc/nginx-unprivileged:1.30.5-alpine
    ports: ["${NGINX_ADDRESS:-127.0.0.1:8000}:8080"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on:
      gateway:
        condition: service_healthy
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/healthz"]
      interval: 10s

  gateway:
    <<: *service
    command: [gateway, --host, 0.0.0.0, --port, "8000"]

  worker:
    <<: *service
    command: [worker, --host, 0.0.0.0, --port, "8000"]

  indexer:
    <<: *service
    build:
      <<: *build
      target: full
    command: [indexer, --host, 0.0.0.0, --port, "8000"]
    volumes: ["embedder:/data"]

  migrate:
    <<: *anabranch
    command: [migrate]
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    <<: *kept-running
    image: postgres:17.12-trixie
    # An error's detail line quotes the row, and so a user's text.
    command: [postgres, -c, max_connections=200, -c, log_error_verbosity=terse]
    environment:
      POSTGRES_USER: anabranch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run `make env`}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [stores]
    shm_size: 256m
    stop_grace_period: 60s
    healthcheck:
      # Over TCP, since the server that makes a new database listens on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, anabranch]
      interval: 5s
      start_period: 60s

  redis:
    <<: *kept-running
    image: redis:8.10.1-alpine
    # It holds nothing that Postgres cannot give again.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?run `make env`}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run `make env`}
    tmpfs: [/data]
    networks: [stores]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  qdrant:
    <<: *kept-running
    image: qdrant/qdrant:v1.20.2
    environment:
      QDRANT__SERVICE__API_KEY: ${ANABRANCH_QDRANT_API_KEY:?run `make env`}
      QDRANT__TELEMETRY_DISABLED: "true"
    volumes: ["qdrant:/qdrant/storage"]
    networks: [stores]
    healthcheck:
      # The image has no HTTP client.
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/6333"]
      interval: 5s
      start_period: 60s

  prometheus:
    <<: *kept-running
    profiles: [monitoring]
    image: prom/prometheus:v3.13.4
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    secrets: [metrics_token]
    healthcheck:
      test: [CMD, promtool, check, ready]
      interval: 10s

  grafana:
    <<: *kept-running
    profiles: [monitoring]
    image: grafana/grafana:13.2.4
    ports: ["${GRAFANA_ADDRESS:-127.0.0.1:3000}:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run `make env`}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/anabranch.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/anabranch.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/anabranch.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/anabranch.json:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 60s

networks:
  stores:
    internal: true

volumes:
  postgres:
  qdrant:
  embedder:
  prometheus:
  grafana:

configs:
  settings:
    file: ${ANABRANCH_CONFIG:-deploy/anabranch.toml}

secrets:
  metrics_token:
    environment: ANABRANCH_METRICS_TOKEN
