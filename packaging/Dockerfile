# From the repository's root:
#   docker build -f packaging/Dockerfile --build-arg DRIVERS="postgres" -t sqldock .
FROM rust:1.95-trixie AS build
ARG DRIVERS="sqlite postgres mysql bigquery"
WORKDIR /source
COPY . .
RUN packaging/install /out/usr/local && mkdir /out/data

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /out/usr/local /usr/local
COPY --from=build --chown=nonroot /out/data /data
# All that it writes goes here, so the rest can be read-only.
VOLUME /data
ENV XDG_DATA_HOME=/data MCP_TRANSPORT=http MCP_LISTEN=0.0.0.0:8787
EXPOSE 8787
ENTRYPOINT ["/usr/local/bin/sqldock"]
