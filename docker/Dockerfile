# Build from the top of the repository: docker build -f docker/Dockerfile .
ARG BASE=debian:trixie-slim

FROM ${BASE} AS libraries
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        libuv1t64 liburing2 liblz4-1 libxxhash0 libssl3t64 libjansson4 libexpat1 \
        libmicrohttpd12t64 zlib1g ca-certificates \
    && rm -rf /var/lib/apt/lists/*

FROM libraries AS build
WORKDIR /src
COPY .make/packages.sh .make/
RUN .make/packages.sh client node image
COPY . .
# With RAFT_PREFIX, libraft is linked statically.
RUN make -j"$(nproc)" RAFT_PREFIX=/usr CFLAGS=-O2 LDFLAGS=-s build/bin/qnode build/bin/qctl \
    && install -t build/bin docker/entrypoint.sh \
    && { cat LICENSE && .make/libraft-notice.sh; } >build/copyright

FROM libraries
RUN useradd --uid 7400 --user-group --home-dir /data --shell /usr/sbin/nologin raftq \
    && install -d -m 700 -o raftq -g raftq /data /secret
COPY --from=build /src/build/bin/ /usr/local/bin/
COPY --from=build /src/build/copyright /usr/share/doc/raftq/
USER 7400:7400
ENV QNODE_DATA=/data QNODE_LISTEN=0.0.0.0:7400 QNODE_SECRET_FILE=/secret/cluster
VOLUME ["/data", "/secret"]
HEALTHCHECK --interval=5s --timeout=4s --start-period=30s \
    CMD qctl -s "127.0.0.1:${QNODE_LISTEN##*:}" --secret-file "$QNODE_SECRET_FILE" --timeout 3s status
ENTRYPOINT ["entrypoint.sh"]
CMD ["qnode"]
