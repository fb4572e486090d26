# From the top of the repository: docker build -f docs/deploy/Dockerfile -t tidecode .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked --features postgres-tls,clouds

FROM docker.io/library/debian:bookworm-slim
# Users' commands can run whatever is installed under /usr, so add their compilers and tools here.
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates git libssl3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/tidecode tidecode \
    && install -d -o tidecode -m 700 /srv/workspaces
COPY --from=build /source/target/dist/tidecode /usr/local/bin/
USER tidecode
ENV TIDECODE_PROFILE=self_host \
    TIDECODE_HOST=0.0.0.0 \
    TIDECODE_LOG=stderr \
    TIDECODE_CONFIG_DIR=/etc/tidecode \
    TIDECODE_AUTH_TOKENS_FILE=/etc/tidecode/tokens \
    TIDECODE_WORKSPACE_ROOT=/srv/workspaces
EXPOSE 4096
# Each sandbox leaves a process for init to reap, which counts for its user until then.
ENTRYPOINT ["tini", "--", "tidecode"]
CMD ["serve"]
