FROM golang:1.26 AS build
# Fetches the exact release that go.mod names, if the image's is older.
ENV CGO_ENABLED=0 GOTOOLCHAIN=auto
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -o /out/bin/ ./cmd/foil ./cmd/foil-verify && mkdir /out/node

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/ /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/node /node
USER 65532:65532
WORKDIR /node
EXPOSE 26600 26601
ENTRYPOINT ["/usr/local/bin/foil"]
CMD ["node", "run", "--config", "/node/node.toml"]
