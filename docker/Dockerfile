# Builds the server from source, into the same image as Dockerfile.binary. From the checkout's root:
#   docker build -f docker/Dockerfile -t sbx-server .
ARG BUILDER=debian:12-slim
ARG BASE=busybox:1.37-musl

FROM ${BUILDER} AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl
WORKDIR /src
# The toolchain gets a layer of its own, which a change to the sources keeps.
COPY environment.yml ./
COPY scripts/lib scripts/lib
RUN bash scripts/lib/toolchain.sh
COPY . .
RUN rm -rf build && scripts/build

FROM ${BASE}
COPY --from=build /src/build/release/sbx-server /usr/local/bin/sbx-server
EXPOSE 49983
HEALTHCHECK --interval=10s --timeout=3s CMD ["/usr/local/bin/sbx-server", "health"]
ENTRYPOINT ["/usr/local/bin/sbx-server"]
