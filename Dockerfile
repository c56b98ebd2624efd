FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags=-s -o /usr/local/bin/klamm ./cmd/klamm

FROM alpine:3
COPY --from=build /usr/local/bin/klamm /usr/local/bin/klamm
# /opt/kafka/bin and /var/lib/kafka/data are where files written for Kafka's images look.
RUN klamm install-tools /usr/local/bin && klamm install-tools /opt/kafka/bin \
    && mkdir -p /var/lib/klamm /var/lib/kafka/data && chown 1000:1000 /var/lib/klamm /var/lib/kafka/data
USER 1000:1000
WORKDIR /var/lib/klamm
VOLUME /var/lib/klamm
# Any log.dirs wins over log.dir.
ENV KLAMM_LOG_DIR=/var/lib/klamm
ENV KLAMM_HTTP_LISTENER=:9680
EXPOSE 9092 9680
HEALTHCHECK --interval=5s --start-period=60s CMD ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:9680/readyz"]
# With no variable about listeners, the node is for clients on the host: docker run -p 9092:9092 klamm
CMD ["sh", "-c", "env | grep -Eq '^(KLAMM|KAFKA)_[A-Z_]*LISTENERS=' || export KLAMM_LISTENERS=PLAINTEXT://:9092 KLAMM_ADVERTISED_LISTENERS=PLAINTEXT://localhost:9092; exec klamm server"]
