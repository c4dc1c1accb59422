# The operator commands as an image, for running reap on a schedule. `make image` and GoReleaser
# build the binary and prepare the context. The base has CA certificates, and no shell or ssh.
ARG BASE=gcr.io/distroless/static-debian13:nonroot
FROM ${BASE}
ARG TARGETPLATFORM
COPY ${TARGETPLATFORM}/terraform-provider-crabbox_v* /usr/local/bin/terraform-provider-crabbox
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/terraform-provider-crabbox"]
