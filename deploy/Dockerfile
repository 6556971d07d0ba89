# The three binaries and git. Build it from the repository's root:
#
#   docker build -f deploy/Dockerfile -t muster .

# Any image with glibc and a shell. If it lacks git or root certificates, it needs apt-get.
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim
# Its glibc must be no newer than the base's.
ARG RUST_IMAGE=docker.io/library/rust:1-bookworm
# `compiled` builds from source. `prebuilt` takes dist/amd64/ or dist/arm64/.
ARG BINARIES=compiled

FROM ${RUST_IMAGE} AS compiled
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p muster -p muster-coordinator -p muster-worker \
    && mkdir /binaries \
    && cp target/release/muster target/release/muster-coordinator target/release/muster-worker /binaries/

FROM scratch AS prebuilt
ARG TARGETARCH
COPY dist/${TARGETARCH}/ /binaries/

FROM ${BINARIES} AS binaries

FROM ${BASE_IMAGE}
USER 0
RUN if ! command -v git || [ ! -e /etc/ssl/certs/ca-certificates.crt ]; then \
      apt-get update && apt-get install -y --no-install-recommends git ca-certificates && rm -rf /var/lib/apt/lists/*; \
    fi \
    && echo 'muster:x:65532:65532::/home/muster:/bin/sh' >>/etc/passwd \
    && echo 'muster:x:65532:' >>/etc/group \
    && mkdir -p /home/muster && chown 65532:65532 /home/muster
COPY --from=binaries /binaries/ /usr/local/bin/
USER 65532:65532
WORKDIR /home/muster
ENV HOME=/home/muster MUSTER_LISTEN=0.0.0.0:7400
EXPOSE 7400
ENTRYPOINT []
CMD ["muster-worker"]
