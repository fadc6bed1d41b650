# Postgres, rowgate and a sample agent. The agent shares no network with Postgres.
#
#   docker compose -f docker/compose.yaml run --rm agent

services:
  # Makes passwords and certificates, and hands each service only its own.
  setup:
    image: rowgate
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: [RUST_IMAGE, RUNTIME_IMAGE]
    user: "0"
    entrypoint: [sh, /setup.sh]
    network_mode: none
    healthcheck:
      disable: true
    volumes:
      - ./compose/setup.sh:/setup.sh:ro
      - authority:/authority
      - postgres-secrets:/for/postgres
      - rowgate-secrets:/for/rowgate
      - agent-secrets:/for/agent

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:18}
    environment:
      POSTGRES_PASSWORD_FILE: /secrets/superuser
      PGDATA: /var/lib/postgresql/cluster
    networks: [database]
    volumes:
      - ./compose/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
      - postgres-secrets:/secrets:ro
      - postgres-data:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 60
    depends_on:
      setup:
        condition: service_completed_successfully

  rowgate:
    image: rowgate
    pull_policy: never
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    networks: [database, agents]
    volumes:
      - ./compose/config:/etc/rowgate:ro
      - rowgate-secrets:/secrets:ro
      - rowgate-state:/var/lib/rowgate
    depends_on:
      postgres:
        condition: service_healthy

  # psql stands in for your agent.
  agent:
    image: ${POSTGRES_IMAGE:-postgres:18}
    user: "65532"
    entrypoint: [psql]
    command: [--command, SELECT * FROM orders]
    environment:
      PGHOST: rowgate
      PGPORT: "6432"
      PGUSER: support-bot
      PGDATABASE: shop
      PGSSLMODE: verify-full
      PGSSLROOTCERT: /secrets/ca.crt
      PGSSLCERT: /secrets/support-bot.crt
      PGSSLKEY: /secrets/support-bot.key
    networks: [agents]
    volumes:
      - agent-secrets:/secrets:ro
    depends_on:
      rowgate:
        condition: service_healthy

networks:
  agents:
  database:
    internal: true

volumes:
  authority:
  agent-secrets:
  postgres-data:
  postgres-secrets:
  rowgate-secrets:
  rowgate-state:
