#!/usr/bin/env bash
# Builds the images of `make test-cluster`, unless they are cached, and prints the folder that holds them.
# The folder's name is also the node image's tag. Nothing is pulled.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
released=38831a4
name=sa-controller-manager
tool() { "$root/scripts/tool.sh" "$1"; }

servers=$(dirname "$(tool kubeadm)")
version=$("$servers/kubeadm" version --output short)
inputs=$(cat "$0" "$root"/tests/cluster/node/* "$root/scripts/tool.sh" | sha256sum | cut -c1-12)
cache=${TOOLS_DIR:-$root/.tools}/cluster
images=$cache/$version-$inputs
node=$name-test-node:${images##*/}
mkdir -p "$images"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

debian() {
  [[ $(id -u) == 0 ]] || { echo "cluster-images.sh: debootstrap needs root" && exit 1; }
  # Its mounts stay in a namespace of its own, however it ends.
  unshare --mount debootstrap --variant=minbase \
    --include=containerd,runc,containernetworking-plugins,iptables,iproute2,conntrack,curl,openssl,procps,tini \
    bookworm "$work/debian" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
  tar -C "$work/debian" -cf "$work/debian.tar" --exclude=./{dev/*,var/cache/apt,var/lib/apt,usr/share/{doc,locale,man}} .
  mv "$work/debian.tar" "$cache/debian.tar"
}

# One image stands for every Pod that kubeadm starts, for the pause container and for workloads.
pods() {
  cp "$cache/debian.tar" "$work/pods.tar"
  tar --delete --wildcards -f "$work/pods.tar" './usr/bin/containerd*' ./usr/bin/ctr ./usr/lib/cni
  tar -rhf "$work/pods.tar" --transform 's|.*/|./usr/local/bin/|' \
    "$servers"/kube-{apiserver,controller-manager,scheduler,proxy}
  docker import --change 'ENTRYPOINT ["tini", "-s", "--", "sleep", "infinity"]' \
    --change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin' "$work/pods.tar" images.test/pause:1
  local tags=(images.test/pause:1)
  for program in kube-{apiserver,controller-manager,scheduler,proxy}; do
    tags+=("images.test/$program:$version")
    docker tag images.test/pause:1 "${tags[-1]}"
  done
  docker save --output "$images/pods.tar" "${tags[@]}"
  docker image rm "${tags[@]}"
}

node() {
  mkdir "$work/node"
  cp -L "$root"/tests/cluster/node/* "$cache/debian.tar" "$servers"/kube{adm,let} \
    "$(tool kubectl)" "$(tool helm)" "$(tool etcd)" "$work/node"
  docker build --tag "$node" "$work/node"
}

# Saves the image of the tree in $1 as $3, with the tag $2.
product() {
  make -C "$1" image BUILDER=docker IMAGE="images.test/$name:$2"
  docker save --output "$3" "images.test/$name:$2"
  docker image rm "images.test/$name:$2"
}

{
  [[ -e $cache/debian.tar ]] || debian
  [[ -e $images/pods.tar ]] || pods
  docker image inspect "$node" >/dev/null 2>&1 || node
  if [[ ! -e $cache/$released/image.tar ]]; then
    mkdir -p "$cache/$released"
    git -C "$root" archive "$released" | tar -xm -C "$cache/$released"
    # In a shared target folder, cargo could take its crates for ours.
    CARGO_TARGET_DIR=$work/target product "$cache/$released" released "$cache/$released/image.tar"
  fi
  ln -f "$cache/$released/image.tar" "$images/released.tar"
  cp -rT "$cache/$released/charts" "$images/released-charts"
  product "$root" "$(sed -n 's/^version = "\(.*\)"/\1/p' "$root/Cargo.toml")" "$images/current.tar"
  cp "${CARGO_TARGET_DIR:-$root/target}/$(uname -m)-unknown-linux-gnu/release/$name" "$images"
} >&2
echo "$images"
