{{- $rule := .Values.prometheusRule -}}
{{- if $rule.enabled -}}
{{- $on := .Values.controllers -}}
{{- /* Alertmanager routes by this label, which the aggregations below would drop. */ -}}
{{- $namespace := include "sacm.namespace" . | quote -}}
{{- $ours := $rule.selector | default (printf "job=%q, namespace=%q" (include "sacm.fullname" .) (include "sacm.namespace" .)) -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "sacm.fullname" . | quote }}
  namespace: {{ $rule.namespace | default (include "sacm.namespace" .) | quote }}
  labels:
    {{- include "sacm.labels" (list . $rule.additionalLabels) | nindent 4 }}
spec:
  groups:
    - name: sa-controller-manager
      rules:
        {{- if .Values.dryRun }}
        - alert: SAControllerManagerDown
          expr: |-
            absent(sa_controller_manager_watch_up{ {{- $ours -}} })
          for: 15m
          labels: {severity: warning, namespace: {{ $namespace }}}
          annotations:
            summary: Nothing is observing the cluster's tokens, so the other alerts cannot fire.
            runbook: Check that the Pod runs and is scraped.
        {{- else }}
        - alert: SAControllerManagerNoLeader
          expr: |-
            (max(leader_election_master_status{ {{- $ours -}} }) or vector(0)) == 0
          for: 5m
          labels: {severity: critical, namespace: {{ $namespace }}}
          annotations:
            summary: No replica leads, so {{ if $on.tokenRenewal }}renewing tokens are running out, and {{ end }}nothing else is done for namespaces or token Secrets.
            runbook: Check that the Pods run and are scraped, then read their logs for "cannot acquire or renew the lease".
        {{- end }}
        - alert: SAControllerManagerWorkStuck
          expr: |-
            max by (name) (sa_controller_manager_failing_keys{ {{- $ours -}} }) > 0
              or max by (name) (workqueue_longest_running_processor_seconds{ {{- $ours -}} }) > 300
          for: 15m
          labels: {severity: warning, namespace: {{ $namespace }}}
          annotations:
            summary: Work in the queue {{`{{ $labels.name }}`}} keeps failing or does not end.
            runbook: The leader's "failed; will retry" log lines name the object and the refusal. It is usually RBAC, a quota or an admission policy.
        - alert: SAControllerManagerWatchDown
          expr: |-
            max by (instance, cache) (sa_controller_manager_watch_up{ {{- $ours -}} }) == 0
          for: 10m
          labels: {severity: warning, namespace: {{ $namespace }}}
          annotations:
            summary: A replica cannot follow {{`{{ $labels.cache }}`}}, so it misses changes.
            runbook: Its "cannot follow the API server" log line gives the cause. `helm test` lists missing permissions.
        - alert: SAControllerManagerReloadFailing
          expr: |-
            max by (instance, file) (sa_controller_manager_reload_failing{ {{- $ours -}} }) == 1
          for: 5m
          labels: {severity: warning, namespace: {{ $namespace }}}
          annotations:
            summary: The {{`{{ $labels.file }}`}} file cannot be reloaded. The last good one is in use.
            runbook: The "cannot reload" log line names the file, the fault and the fix. Restart nothing unless it says so, since a start fails on an unusable file.
        {{- if $on.tokenRenewal }}
        - alert: SAControllerManagerRenewalOverdue
          expr: |-
            max(sa_controller_manager_renewals_overdue{ {{- $ours -}} }) > 0
          for: 1m
          labels: {severity: critical, namespace: {{ $namespace }}}
          annotations:
            summary: Some tokens were not renewed at half of their life, and will run out.
            runbook: sa_controller_manager_renewal_earliest_expiry_seconds is the time left. RenewalFailed Events and the leader's log give the cause. `sa-controller-manager convert --undo` brings a permanent token back.
        {{- end }}
        {{- if $on.tokenExpiry }}
        - alert: SAControllerManagerTokensExpiring
          expr: |-
            max(sa_controller_manager_tokens_expiring{ {{- $ours -}} }) > 0
          for: 15m
          labels: {severity: warning, namespace: {{ $namespace }}}
          annotations:
            summary: Some tokens reach their expiry date within 7 days.
            runbook: List them with `sa-controller-manager audit -A --only expiring`. To give one more time, use `retire --on DATE`.
        {{- end }}
        {{- if or $on.token $on.tokenRenewal }}
        - alert: SAControllerManagerDeadTokens
          expr: |-
            max by (health) (sum by (instance, health) (sa_controller_manager_tokens{ {{- $ours }}, health=~"AccountReplaced|BadSignature|KeyUntrusted|Malformed"})) > 0
          for: 15m
          labels: {severity: warning, namespace: {{ $namespace }}}
          annotations:
            summary: Some token Secrets hold tokens that will never work ({{`{{ $labels.health }}`}}).
            runbook: List them with `sa-controller-manager audit -A --only dead`, which says what to do with each.
        {{- end }}
        {{- if and $on.token .Values.signingKey.endpoint (not .Values.dryRun) }}
        - alert: SAControllerManagerSignerDown
          expr: |-
            max by (instance) (sa_controller_manager_signer_up{ {{- $ours -}} }) == 0
          for: 5m
          labels: {severity: critical, namespace: {{ $namespace }}}
          annotations:
            summary: A replica cannot sign through the external signer. If it leads, new token Secrets wait.
            runbook: Its "token Secrets must wait" log line gives the cause. Check the signer on that node, and that it admits the Pod's user.
        {{- end }}
        {{- if and $on.token (not .Values.dryRun) }}
        - alert: SAControllerManagerKeyUntrusted
          expr: |-
            max(sa_controller_manager_signing_key_trust{ {{- $ours }}, state="untrusted"}) == 1
          for: 5m
          labels: {severity: critical, namespace: {{ $namespace }}}
          annotations:
            summary: The API server rejects the signing key. New token Secrets wait, unless an earlier key still signs.
            runbook: Add the key's public half to --service-account-key-file on every kube-apiserver, or restore the previous key.
        {{- end }}
        {{- if $on.legacyTokenCleaner }}
        - alert: SAControllerManagerTokensDue
          expr: |-
            max(sa_controller_manager_tokens_due{ {{- $ours }}, action="invalidate"}) > 0
          for: 15m
          labels: {severity: info, namespace: {{ $namespace }}}
          annotations:
            summary: Unused legacy tokens will be invalidated within 30 days.
            runbook: List them with `sa-controller-manager audit -A`. Nothing need be done unless one is still wanted.
        - alert: SAControllerManagerCleanerOverdue
          expr: |-
            max(sa_controller_manager_cleaner_overdue_seconds{ {{- $ours -}} }) > 3600
          for: 15m
          labels: {severity: warning, namespace: {{ $namespace }}}
          annotations:
            summary: A clean-up pass has been unfinished for over an hour, so unused legacy tokens stay valid.
            runbook: Look for "failed; will retry" with queue=legacy_service_account_token_cleaner. It must be able to list Pods and workloads.
        {{- end }}
        {{- if or $on.token $on.legacyTokenCleaner }}
        - alert: SAControllerManagerDeletionSurge
          expr: |-
            sum by (reason) (increase(sa_controller_manager_tokens_deleted_total{ {{- $ours }}, reason!="NamespaceDeleted"}[10m])) > {{ int $rule.deletionSurge }}
          labels: {severity: warning, namespace: {{ $namespace }}}
          annotations:
            summary: Many token Secrets are being deleted, for the reason {{`{{ $labels.reason }}`}}.
            runbook: Each is logged as "deleted a token Secret". Find what is deleting their accounts. Scaling to zero stops it.
        {{- end }}
        {{- if or $on.token $on.rootCAPublisher }}
        - alert: SAControllerManagerCAHeld
          expr: |-
            max(sa_controller_manager_ca_held{ {{- $ours -}} }) == 1
          for: 5m
          labels: {severity: warning, namespace: {{ $namespace }}}
          annotations:
            summary: The CA file is not being published, because it does not verify the API server and the published CA does.
            runbook: Restore the file. To rotate the CA, put the old and the new one in it until every API server has its new certificate.
        {{- end }}
        - alert: SAControllerManagerWriteFight
          expr: |-
            max by (manager) (sa_controller_manager_write_fight_objects{ {{- $ours -}} }) > 0
          for: 5m
          labels: {severity: warning, namespace: {{ $namespace }}}
          annotations:
            summary: Something keeps undoing our writes (field manager {{`{{ $labels.manager }}`}}).
            runbook: WriteFight Events and log lines name the objects. Look for an admission webhook that changes them, or another controller with a different CA file.
        {{- with $rule.signerSelector }}
        - alert: SAControllerManagerSigningKeyUnusable
          expr: |-
            sa_controller_manager_signer_backend_up{ {{- . }}, role="signing"} == 0
          for: 1m
          labels: {severity: critical, namespace: {{ $namespace }}}
          annotations:
            summary: A signer cannot use its key in {{`{{ $labels.backend }}`}}, so that node's API server issues no tokens.
            runbook: The signer's "the key cannot sign" log line gives the cause. It recovers by itself once that is mended.
        - alert: SAControllerManagerNextKeyUnusable
          expr: |-
            sa_controller_manager_signer_backend_up{ {{- . }}, role="published"} == 0
          for: 5m
          labels: {severity: warning, namespace: {{ $namespace }}}
          annotations:
            summary: A signer cannot use a key in {{`{{ $labels.backend }}`}} that is due to take over.
            runbook: The signer's "the key cannot sign" log line gives the cause. Mend it before the switch, or use `keys retire` on that key.
        - alert: SAControllerManagerSignersDisagree
          expr: |-
            count(count_values("signers", count by (key_id, role) (sa_controller_manager_signer_key{ {{- . -}} }))) > 1
              or count(count by (key_id) (sa_controller_manager_signer_key{ {{- . }}, role="signing"})) > 1
          for: 15m
          labels: {severity: warning, namespace: {{ $namespace }}}
          annotations:
            summary: The signers have different keys, so one node's tokens may be refused by another.
            runbook: Copy the same key file to every node. `keys list` shows what each has.
        {{- end }}
        {{- with $rule.rules }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
