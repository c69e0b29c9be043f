FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w" -o /klamm ./cmd/klamm && mkdir -p -m 750 /data/klamm

FROM scratch
COPY --from=build /klamm /usr/bin/klamm
# TLS without a trust store of its own relies on these.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# A directory keeps its mode only when its parent is copied.
COPY --from=build --chown=10001:10001 /data /var/lib
USER 10001:10001
ENV KAFKA_LOG_DIRS=/var/lib/klamm \
    KAFKA_LISTENERS=PLAINTEXT://:9092 \
    KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://localhost:9092
VOLUME /var/lib/klamm
# The status page has no login, so it leaves loopback only when asked to:
# KAFKA_KLAMM_HTTP_LISTENER=:9480.
EXPOSE 9092
ENTRYPOINT ["/usr/bin/klamm"]
CMD ["server"]
