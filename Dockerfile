# Untried: it has not been built. See docs/install.md.
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin tailsight

FROM debian:bookworm-slim
# Certificates for https inputs, and time zones for --gpu-timezone.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 65532 --group 65532 /data
COPY --from=build /source/target/release/tailsight /usr/local/bin/
USER 65532:65532
WORKDIR /data
ENTRYPOINT ["tailsight"]
