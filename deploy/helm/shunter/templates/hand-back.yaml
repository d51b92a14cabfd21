{{- /* Helm takes the service's rights before it has stopped, so it cannot lift its own taints. */}}
{{- $now := ternary "" (toString .Values.schedulerName) .Values.shadow }}
{{- $before := dig "metadata" "annotations" "shunter/scheduler-name" "" (lookup "apps/v1" "Deployment" .Release.Namespace .Release.Name) }}
{{- $names := dict }}
{{- if $now }}{{ $_ := set $names "post-delete" $now }}{{ end }}
{{- if and $before (ne $before $now) }}{{ $_ := set $names "post-upgrade" $before }}{{ end }}
{{- $name := printf "%s-hand-back" .Release.Name }}
{{- $wideName := printf "%s:%s" .Release.Namespace $name }}
{{- range $event, $schedulerName := $names }}
{{- $hook := dict "helm.sh/hook" $event "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $rights := merge (dict "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed") $hook }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson (dict "name" $name "namespace" $.Release.Namespace "annotations" $rights) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson (dict "name" $wideName "annotations" $rights) }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson (dict "name" $wideName "annotations" $rights) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $wideName | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name | quote }}, namespace: {{ $.Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{ toJson (dict "name" $name "namespace" $.Release.Namespace "annotations" $hook) }}
spec:
  activeDeadlineSeconds: 120
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      serviceAccountName: {{ $name | quote }}
      restartPolicy: Never
      {{- include "shunter.podSettings" (list $ $schedulerName) | nindent 6 }}
      containers:
        - name: hand-back
          args: [hand-back, --backend=kubernetes, {{ printf "--scheduler-name=%s" $schedulerName | quote }}]
          {{- include "shunter.containerSettings" $ | nindent 10 }}
          resources: {{ toJson $.Values.resources }}
{{- end }}
