# From the repository's root: make image
ARG RUST_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends libclang-dev >/dev/null
WORKDIR /source
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --locked --release \
    && install -D target/release/rowgate /image/usr/local/bin/rowgate \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
    && mkdir /state && rm -rf target

FROM ${RUNTIME_IMAGE}
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /state /var/lib/rowgate
USER 65532:65532
WORKDIR /var/lib/rowgate
ENV ROWGATE_CONFIG=/etc/rowgate/rowgate.toml
EXPOSE 6432
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s CMD ["rowgate", "health"]
ENTRYPOINT ["rowgate"]
CMD ["serve"]
