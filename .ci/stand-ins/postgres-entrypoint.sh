#!/usr/bin/env bash
# As much of the official image's start-up as this project uses.
set -euo pipefail
shopt -s nullglob

if [ ! -e "$PGDATA/PG_VERSION" ]; then
  password=${POSTGRES_PASSWORD:-$(cat "${POSTGRES_PASSWORD_FILE:-/dev/null}")}
  initdb --encoding=UTF8 --no-locale --no-sync --pwfile=<(echo "${password:-unused}")
  echo "host all all all ${POSTGRES_HOST_AUTH_METHOD:-scram-sha-256}" >>"$PGDATA/pg_hba.conf"
  pg_ctl start --options "-c listen_addresses=''"
  for script in /docker-entrypoint-initdb.d/*.sql; do psql --set ON_ERROR_STOP=1 --file "$script"; done
  pg_ctl stop
fi
exec postgres -c listen_addresses='*' "$@"
