#!/usr/bin/env bash
# Packs a release archive into dist/. Usage: dist.sh BINARY
set -euo pipefail
binary=$(realpath "$1")
cd "$(dirname "$0")/.."

name=$("$binary" --version | tr ' ' -)-$(uname -m)-$(uname -s | tr '[:upper:]' '[:lower:]')
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
folder=$stage/$name

mkdir -p dist "$folder"/{completions,schemas}
install -s "$binary" "$folder/rowgate"
# An example that has been served holds private keys.
tar -c --exclude certs --exclude state README.md CHANGELOG.md LICENSE docs examples | tar -x -C "$folder"
"$binary" completions bash >"$folder/completions/rowgate.bash"
"$binary" completions zsh >"$folder/completions/_rowgate"
"$binary" completions fish >"$folder/completions/rowgate.fish"
"$binary" schema config >"$folder/schemas/rowgate.schema.json"
"$binary" schema policy >"$folder/schemas/policy.schema.json"

tar -czf "dist/$name.tar.gz" -C "$stage" "$name"
(cd dist && openssl dgst -sha256 -r "$name.tar.gz" >"$name.tar.gz.sha256")
echo "dist/$name.tar.gz"
