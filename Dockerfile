# One image for the daemons, the dashboard and the commands. It is also the guest_image of the
# kubernetes backend. docs/install.md describes the arguments.
ARG BASE=debian:13-slim

FROM ${BASE} AS package
ARG PACKAGE
WORKDIR /source
COPY . .
RUN cp "${PACKAGE:-$(scripts/package)}" /boxfleet.deb

FROM ${BASE}
LABEL org.opencontainers.image.title=boxfleet org.opencontainers.image.licenses=Apache-2.0
COPY --from=package /boxfleet.deb /tmp/
# The chart calls the cluster's API with curl when it is uninstalled.
RUN useradd --uid 10001 --user-group --home-dir /var/lib/boxfleet boxfleet \
 && install -d -o boxfleet -g boxfleet /var/lib/boxfleet \
 && apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends /tmp/boxfleet.deb curl \
 && rm -rf /tmp/boxfleet.deb /etc/boxfleet /var/lib/apt/lists/*
USER 10001:10001
ENTRYPOINT ["boxfleet"]
CMD ["--help"]
