# The build context is a folder that holds the static binary and the licence. See `make image`.
FROM scratch
LABEL org.opencontainers.image.title="sa-controller-manager" \
      org.opencontainers.image.description="Kubernetes' ServiceAccount controllers as one small binary" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY sa-controller-manager LICENSE /
USER 65532:65532
ENTRYPOINT ["/sa-controller-manager"]
