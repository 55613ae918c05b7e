# A Kubernetes node, which also serves as the host of etcd. scripts/cluster-images.sh gathers the build context.
FROM scratch
ADD debian.tar /
COPY kubeadm kubelet kubectl helm etcd boot.sh /usr/local/bin/
COPY containerd.toml /etc/containerd/config.toml
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin KUBECONFIG=/etc/kubernetes/admin.conf
# An overlay cannot be stacked on the container's own.
VOLUME /var/lib
ENTRYPOINT ["tini", "--", "boot.sh"]
