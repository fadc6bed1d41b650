#!/bin/sh
# The authority's key and the superuser's password stay out of both rowgate's and the agent's containers.
set -eu
cd /authority

[ -e server.crt ] || rowgate cert init --dir . --host rowgate >/dev/null
[ -e support-bot.crt ] || rowgate cert issue support-bot --dir . >/dev/null
for login in superuser reader; do
  [ -s "$login" ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$login"
done
# Only rowgate and Postgres are on that network, and this Postgres has no certificate.
echo "postgres://reader:$(cat reader)@postgres/postgres?sslmode=disable" >database.url

install -C -m 644 superuser reader /for/postgres
install -C -m 600 -o 65532 ca.crt ca.crl server.crt server.key database.url /for/rowgate
install -C -m 600 -o 65532 ca.crt support-bot.crt support-bot.key /for/agent
