#!/bin/bash
# What systemd does on a real node: runs containerd, and restarts the kubelet until kubeadm has set it up.
set -eu

mount --make-rshared /
for own in /sys/fs/cgroup/*/; do mount -o remount,bind,rw "$own"; done
# The kubelet sets these, and they belong to the host's kernel. It finds files that already agree.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
# The kubelet wants the kernel's log, which is the host's too.
ln -sf /dev/null /dev/kmsg
# kubeadm and kube-proxy need a default route. On an internal network it leads nowhere.
ip route replace default dev eth0
sysctl -qw net.ipv4.ip_forward=1

containerd >>/var/log/containerd.log 2>&1 &
while true; do
  if [[ -e /var/lib/kubelet/config.yaml ]]; then
    # shellcheck source=/dev/null
    source /var/lib/kubelet/kubeadm-flags.env
    # shellcheck disable=SC2086 # It holds several flags.
    kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
      --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS >>/var/log/kubelet.log 2>&1 || true
  fi
  sleep 1
done
