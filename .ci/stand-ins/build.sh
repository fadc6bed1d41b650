#!/usr/bin/env bash
# Builds stand-ins for the official debian, rust and postgres images, for a machine with no image registry.
set -euo pipefail
cd "$(dirname "$0")"

if ! command -v mmdebstrap >/dev/null; then
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends mmdebstrap >/dev/null
fi

exists() { docker image inspect "$1" >/dev/null 2>&1; }

exists stand-in/debian ||
  mmdebstrap --quiet --variant=minbase bookworm - | docker import --change 'CMD ["bash"]' - stand-in/debian

docker build --quiet --file postgres.Dockerfile --tag stand-in/postgres .

# This machine's toolchain, and the authorities that it trusts to serve crates.
exists stand-in/rust || tar --create --dereference rust.Dockerfile \
  --directory "$(rustc --print sysroot)" bin lib --directory /etc/ssl/certs ca-certificates.crt |
  docker build --quiet --file rust.Dockerfile --tag stand-in/rust -
