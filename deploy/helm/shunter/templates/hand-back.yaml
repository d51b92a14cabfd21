{{- if not .Values.shadow }}
# `helm uninstall` takes the service's rights before it has stopped, so it cannot lift its own taints.
{{- $name := printf "%s-hand-back" .Release.Name }}
{{- $wideName := printf "%s:%s" .Release.Namespace $name }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson (dict "name" $name "namespace" .Release.Namespace "annotations" $hook) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson (dict "name" $wideName "annotations" $hook) }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson (dict "name" $wideName "annotations" $hook) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $wideName | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name | quote }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{ toJson (dict "name" $name "namespace" .Release.Namespace "annotations" (merge (dict "helm.sh/hook-weight" "1") $hook)) }}
spec:
  activeDeadlineSeconds: 120
  template:
    spec:
      serviceAccountName: {{ $name | quote }}
      restartPolicy: Never
      {{- include "shunter.podSettings" . | nindent 6 }}
      containers:
        - name: hand-back
          args: [hand-back, --backend=kubernetes, {{ printf "--scheduler-name=%s" .Values.schedulerName | quote }}]
          {{- include "shunter.containerSettings" . | nindent 10 }}
          resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 512Mi}}
{{- end }}
