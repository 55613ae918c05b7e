#!/usr/bin/env bash
# Prints the path of a pinned tool, after fetching it into .tools/ if need be.
# ETCD=PATH gives another etcd. Otherwise the sources are, in order:
# $KUBEBUILDER_ASSETS, conda-forge, the publisher's checksummed download. SoftHSM and etcd3.5 come from apt.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
tools=${TOOLS_DIR:-$root/.tools}
archives=${ENVTEST_ARCHIVES:-$root/scripts/envtest-archives.txt}
pinned_kubernetes=1.34.3
name=${1:?usage: tool.sh NAME}
program=$name

die() {
  echo "tool.sh: $*" >&2
  exit 1
}

case $name in
  kube-apiserver | kube-controller-manager | kubeadm) package=kubernetes-server version=${KUBERNETES_VERSION:-$pinned_kubernetes} ;;
  kubectl) package=kubernetes-client version=$pinned_kubernetes ;;
  etcd) package=etcd version=3.4.16 ;;
  helm) package=kubernetes-helm version=4.2.0 ;;
  helm3) package=kubernetes-helm version=3.15.1 program=helm ;;
  prometheus) package=prometheus version=2.34.0 ;;
  vault) package=vault version=2.0.1 ;;
  etcd3.5) package=etcd-server version=apt program=etcd ;;
  softhsm2-util) package=softhsm2 version=apt ;;
  *) die "unknown tool '$name'" ;;
esac

if [[ $name == etcd && -n ${ETCD:-} ]]; then
  [[ -x $ETCD ]] || die "ETCD is no program; correct it or unset it"
  echo "$ETCD"
  exit
fi

if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
  if [[ -x $KUBEBUILDER_ASSETS/$name ]]; then
    echo "$KUBEBUILDER_ASSETS/$name"
    exit
  fi
  [[ $name != etcd && $name != kube-apiserver ]] || die "KUBEBUILDER_ASSETS has no $name; correct it or unset it"
fi

# Unpacks $1 into $target/bin if its SHA-$2 is $3.
download() {
  local file=$target/${1##*/} actual
  curl --fail --silent --show-error --location --retry 2 --output "$file" "$1" || die "cannot download $1"
  actual=$(openssl dgst "-sha$2" -r "$file" | cut -d' ' -f1)
  [[ $actual == "$3" ]] || die "$1 does not match its checksum"
  mkdir -p "$target/bin"
  [[ $file != *.tar.gz ]] || tar -xzf "$file" -C "$target"
  [[ $file != *.zip ]] || unzip -q "$file" -d "$target"
  find "$target" -type f -name "$program" -exec chmod +x {} \; -exec mv {} "$target/$program.new" \; -quit
  mv "$target/$program.new" "$target/bin/$program"
}

# Downloads $1, checked against the publisher's SHA-256 list at $2.
download_listed() {
  local sums
  sums=$(curl --fail --silent --show-error --location "$2") || die "cannot download $2"
  download "$1" 256 "$(awk -v file="${1##*/}" 'NF == 1 || $2 == file { print $1 }' <<<"$sums")"
}

from_publisher() {
  local os arch sum url
  os=$(uname -s | tr '[:upper:]' '[:lower:]')
  arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  case $name in
    etcd | kube-apiserver | kubectl)
      [[ -z ${KUBERNETES_VERSION:-} ]] || die "KUBERNETES_VERSION needs micromamba, mamba or conda on PATH"
      read -r sum url < <(grep -- "-$os-$arch.tar.gz$" "$archives") || die "no envtest archive for $os/$arch"
      download "$url" 512 "$sum"
      ;;
    kubeadm) die "the cluster test needs micromamba, mamba or conda on PATH" ;;
    kube-controller-manager)
      url=https://dl.k8s.io/release/v$version/bin/$os/$arch/$name
      download_listed "$url" "$url.sha256"
      ;;
    helm*)
      url=https://get.helm.sh/helm-v$version-$os-$arch.tar.gz
      download_listed "$url" "$url.sha256sum"
      ;;
    vault)
      url=https://releases.hashicorp.com/vault/$version/vault_$version
      download_listed "${url}_${os}_$arch.zip" "${url}_SHA256SUMS"
      ;;
    prometheus)
      url=https://github.com/prometheus/prometheus/releases/download/v$version
      download_listed "$url/prometheus-$version.$os-$arch.tar.gz" "$url/sha256sums.txt"
      ;;
  esac
}

# Unpacked, not installed, so it needs no root. SoftHSM's module goes beside its program.
from_apt() {
  local apt=(apt-get --quiet) packages=(softhsm2 libsofthsm2) mirror
  if [[ $package == etcd-server ]]; then
    # Debian 13's, from this machine's own mirror, with lists of its own.
    mirror=$(apt-get indextargets --format "\$(REPO_URI)" 'Label: Debian' | sed -n 1p)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$target/sources.list"
    mkdir -p "$target/lists/partial"
    apt+=(-o "Dir::Etc::sourcelist=$target/sources.list" -o Dir::Etc::sourceparts=- -o "Dir::State::lists=$target/lists" -o "Dir::Cache=$target")
    packages=("$package")
    "${apt[@]}" update >&2 || die "etcd3.5 needs Debian; elsewhere, set ETCD to etcd 3.5 or later"
  fi
  (cd "$target" && "${apt[@]}" download "${packages[@]}" >&2) ||
    die "$name needs Debian or Ubuntu, after apt-get update; or put its files in KUBEBUILDER_ASSETS"
  for archive in "$target"/*.deb; do dpkg --extract "$archive" "$target"; done
  mkdir "$target/bin"
  find "$target/usr" -type f \( -name "$program" -o -name libsofthsm2.so \) -exec cp {} "$target/bin" \;
}

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
if [[ -n $conda ]]; then target=$tools/$package-$version; else target=$tools/download-$name-$version; fi
if [[ ! -e $target/.complete ]]; then
  echo "fetching $name" >&2
  rm -rf "$target"
  mkdir -p "$tools"
  if [[ $version == apt ]]; then
    mkdir "$target"
    from_apt
  elif [[ -n $conda ]]; then
    "$conda" create --yes --quiet --prefix "$target" --override-channels --channel conda-forge "$package=$version" >&2
  else
    mkdir "$target"
    from_publisher
  fi
  touch "$target/.complete"
fi
echo "$target/bin/$program"
