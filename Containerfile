# podman build -t numoe .
# docs/containers.md has the arguments for CUDA. Both images must be of one release.
ARG BUILDER=debian:12-slim
ARG RUNNER=debian:12-slim

FROM $BUILDER AS build
COPY . /src
RUN /src/scripts/package

FROM $RUNNER
COPY --from=build /src/build/numoe_*.deb /tmp/
RUN apt-get update -q \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends /tmp/numoe_*.deb \
 && rm -rf /tmp/numoe_*.deb /var/lib/apt/lists/*
# Any user may write to that home, which Open MPI needs.
ENV HOME=/tmp NUMOE_CACHE=/models
ENTRYPOINT ["numoe"]
CMD ["serve"]
