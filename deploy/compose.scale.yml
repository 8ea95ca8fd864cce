# Puts PgBouncer before Postgres, and turns' events on a Redis Cluster of three primaries with a replica each:
#   docker compose -f docker-compose.yml -f deploy/compose.scale.yml up --build --wait
# On one machine this only shows the parts. See docs/how-to/scale.md.

x-kept-running: &kept-running
  restart: unless-stopped
  logging:
    driver: local

x-pooled: &pooled
  ANABRANCH_DATABASE_URL: postgresql://anabranch:${POSTGRES_PASSWORD}@pgbouncer/anabranch

x-service: &service
  environment:
    <<: *pooled
    # Any node will do, and this name leads to all that are up.
    ANABRANCH_EVENTS_URL: redis://:${REDIS_PASSWORD}@events
  networks: [events]
  depends_on:
    form-cluster:
      condition: service_completed_successfully

x-redis: &redis
  image: redis:8.10.1-alpine
  environment:
    REDISCLI_AUTH: ${REDIS_PASSWORD}

# A node's volume holds its place in the cluster, and no events.
x-node: &node
  <<: [*redis, *kept-running]
  command: >
    redis-server --save "" --repl-diskless-load swapdb
    --requirepass "${REDIS_PASSWORD}" --masterauth "${REDIS_PASSWORD}"
    --cluster-enabled yes --cluster-node-timeout 3000 --cluster-require-full-coverage no
  healthcheck:
    test: [CMD-SHELL, redis-cli ping | grep -q PONG]
    interval: 5s

services:
  gateway: *service
  worker: *service
  indexer: *service

  migrate:
    environment: *pooled
    depends_on:
      pgbouncer:
        condition: service_healthy

  pgbouncer:
    <<: *kept-running
    image: edoburu/pgbouncer:v1.26.1-p0
    environment:
      DB_HOST: postgres
      DB_USER: anabranch
      DB_PASSWORD: ${POSTGRES_PASSWORD}
      AUTH_TYPE: scram-sha-256
      POOL_MODE: transaction
      # The default, 100, is enough for seven processes.
      MAX_CLIENT_CONN: "1000"
      # By default an outage of Postgres would last up to 15 s longer.
      SERVER_LOGIN_RETRY: "1"
    networks: [stores]
    depends_on:
      postgres:
        condition: service_healthy
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s

  # The nodes know each other by address, so the addresses are fixed.
  events-1:
    <<: *node
    volumes: ["events-1:/data"]
    networks:
      events: {ipv4_address: 10.213.7.11, aliases: [events]}
  events-2:
    <<: *node
    volumes: ["events-2:/data"]
    networks:
      events: {ipv4_address: 10.213.7.12, aliases: [events]}
  events-3:
    <<: *node
    volumes: ["events-3:/data"]
    networks:
      events: {ipv4_address: 10.213.7.13, aliases: [events]}
  events-4:
    <<: *node
    volumes: ["events-4:/data"]
    networks:
      events: {ipv4_address: 10.213.7.14, aliases: [events]}
  events-5:
    <<: *node
    volumes: ["events-5:/data"]
    networks:
      events: {ipv4_address: 10.213.7.15, aliases: [events]}
  events-6:
    <<: *node
    volumes: ["events-6:/data"]
    networks:
      events: {ipv4_address: 10.213.7.16, aliases: [events]}

  form-cluster:
    <<: *redis
    command:
      - sh
      - -c
      - >
        redis-cli -h events-1 cluster info | grep -q cluster_slots_assigned:16384 ||
        redis-cli --cluster create 10.213.7.11:6379 10.213.7.12:6379 10.213.7.13:6379
        10.213.7.14:6379 10.213.7.15:6379 10.213.7.16:6379 --cluster-replicas 1 --cluster-yes
    networks: [events]
    depends_on:
      events-1: {condition: service_healthy}
      events-2: {condition: service_healthy}
      events-3: {condition: service_healthy}
      events-4: {condition: service_healthy}
      events-5: {condition: service_healthy}
      events-6: {condition: service_healthy}

networks:
  events:
    internal: true
    ipam:
      config: [{subnet: 10.213.7.0/24, ip_range: 10.213.7.128/25}]

volumes:
  events-1:
  events-2:
  events-3:
  events-4:
  events-5:
  events-6:
