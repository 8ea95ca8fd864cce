name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # No Docker engine answers inside this container, so the tests run on the local stack's servers.
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container:
      image: python:3.11.17-trixie
      # Something must reap the children of the processes that the tests kill.
      options: --init
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: .ci/run

  # Here one does, so the same tests run on Postgres, Redis and Qdrant in containers.
  testcontainers:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: docker info
      - run: .ci/run

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    env:
      COMPOSE_PROFILES: monitoring
      ANABRANCH_URL: http://127.0.0.1:8000
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Start two of each service
        run: |
          make env
          sed -i 's/^ANABRANCH_MODEL=$/&offline/' .env
          docker compose up --build --wait --wait-timeout 300 --scale gateway=2 --scale worker=2 --scale indexer=2
          echo "ANABRANCH_API_KEY=$(docker compose exec -T gateway anabranch keys create smoke)" >> "$GITHUB_ENV"
      - name: Use it
        run: |
          curl --fail --silent --output /dev/null "$ANABRANCH_URL/"
          deploy/smoke.sh
      - name: See that Grafana has the dashboard, and Prometheus all six replicas
        run: |
          login="admin:$(sed -n 's/^GRAFANA_PASSWORD=//p' .env)"
          grafana() { curl --fail --silent --show-error --user "$login" "http://127.0.0.1:3000/api/$1"; }
          grafana 'search?query=Anabranch' | jq --exit-status 'any(.uid == "anabranch")'
          until grafana 'datasources/proxy/uid/prometheus/api/v1/query?query=sum(up)' |
            jq --exit-status '.data.result[0].value[1] == "6"'; do
            ((SECONDS < 90))
            sleep 3
          done
      - name: Use it with one gateway and one worker killed
        run: |
          docker kill anabranch-gateway-1 anabranch-worker-1
          deploy/smoke.sh
      - if: failure()
        run: docker compose logs --tail 200
