{{- define "shunter.selector" -}}
app.kubernetes.io/name: shunter
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "shunter.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "shunter.selector" . | nindent 2 }}
{{- end }}

{{/* For what lies outside the release's namespace, where two releases of one name could meet. */}}
{{- define "shunter.wideName" -}}
{{ printf "%s:%s" .Release.Namespace .Release.Name | quote }}
{{- end }}

{{- define "shunter.subjects" -}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

{{/* It takes the root, and the schedulerName whose taint the pod may meet. */}}
{{- define "shunter.podSettings" -}}
{{- $taint := regexReplaceAll "[.-]+$" (trunc 63 (toString (last .))) "" }}
{{- with first . -}}
# Kubernetes would set SHUNTER_PORT and the like.
enableServiceLinks: false
priorityClassName: {{ .Values.priorityClassName | quote }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations:
  {{- range .Values.tolerations }}
  - {{ toJson . }}
  {{- end }}
  # By default a pod is replaced only five minutes after its node has died.
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  # Or the room that it has kept could keep it off the only node that it can run on.
  - {key: {{ printf "status-taint.cluster-autoscaler.kubernetes.io/%s" $taint | quote }}, operator: Exists}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Or each mount would open the state's private files to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}
{{- end }}

{{- define "shunter.containerSettings" -}}
image: {{ printf "%s:%s" .Values.image.repository (toString (.Values.image.tag | default .Chart.AppVersion)) | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "shunter.config" -}}
{{- $fixed := dict "backend" "kubernetes" "state" "/var/lib/shunter/state" "listen" (printf "0.0.0.0:%d" (int .Values.port)) }}
{{- $_ := set $fixed "scheduler_name" .Values.schedulerName }}
{{- $_ := set $fixed "lease_namespace" .Release.Namespace }}
{{- $_ := set $fixed "deployment" .Release.Name }}
{{- $_ := set $fixed "job_namespaces" (.Values.jobNamespaces | default list) }}
{{- $_ := set $fixed "shadow" .Values.shadow }}
{{- $_ := set $fixed "open_metrics" .Values.openMetrics }}
{{- if .Values.teams }}{{ $_ := set $fixed "teams" "teams.yaml" }}{{ end }}
{{- if .Values.jobTemplate }}{{ $_ := set $fixed "job_template" "job-template.yaml" }}{{ end }}
{{- range $key, $value := .Values.config }}
{{- if hasKey $fixed $key }}{{ fail (printf "config.%s is set by the chart; see values.yaml" $key) }}{{ end }}
{{- $_ := set $fixed $key $value }}
{{- end -}}
shunter.yaml: {{ toYaml $fixed | quote }}
{{- with .Values.jobTemplate }}
job-template.yaml: {{ toYaml . | quote }}
{{- end }}
{{- with .Values.teams }}
teams.yaml: {{ toYaml . | quote }}
{{- end }}
{{- end }}
