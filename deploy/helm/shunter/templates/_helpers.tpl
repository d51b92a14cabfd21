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

{{- define "shunter.config" -}}
{{- $fixed := dict "backend" "kubernetes" "state" "/var/lib/shunter/state" "listen" (printf "0.0.0.0:%d" (int .Values.port)) }}
{{- $_ := set $fixed "scheduler_name" .Values.schedulerName }}
{{- $_ := set $fixed "lease_namespace" .Release.Namespace }}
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
