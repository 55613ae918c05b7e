#!/usr/bin/env bash
# Prints the chart's default ServiceAccount and RBAC, without Helm's labels, for plain kubectl.
set -euo pipefail
cd "$(dirname "$0")/.."

echo "# The identity and permissions of sa-controller-manager. Written by scripts/render-rbac.sh."
"$(scripts/tool.sh helm)" template sa-controller-manager charts/sa-controller-manager \
  --namespace kube-system --set signingKey.existingSecret=unused \
  --show-only templates/serviceaccount.yaml --show-only templates/rbac.yaml |
  grep -vE '^(# Source: |  labels:$|    (app\.kubernetes\.io|helm\.sh)/|$)'
