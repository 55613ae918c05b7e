# Watches a cluster's tokens without changing anything: metrics, alerts and a log of what the
# controllers would do. It needs no key, so it runs on managed clusters too.
dryRun: true
replicaCount: 1
priorityClassName: ""
