#!/usr/bin/env bash
# Builds the image with $BUILDER, or else the first of docker, podman and buildah that works.
set -euo pipefail

binary=${1:?usage: image.sh BINARY TAG}
tag=${2:?usage: image.sh BINARY TAG}
root=$(dirname "$0")/..

context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
install -m 0755 "$binary" "$context/sa-controller-manager"
install -m 0644 "$root/Dockerfile" "$root/LICENSE" "$context"

for builder in ${BUILDER:-docker podman buildah}; do
  if "$builder" info >/dev/null 2>&1; then
    "$builder" build --tag "$tag" "$context"
    echo "built $tag with $builder"
    exit
  fi
done
echo "image.sh: none of '${BUILDER:-docker podman buildah}' works here; install or start one" >&2
exit 1
