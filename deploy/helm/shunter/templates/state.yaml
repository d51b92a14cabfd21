{{- if and .Values.jobNamespaces (not .Values.shadow) (not .Values.persistence.enabled) }}
{{- fail "jobNamespaces needs persistence.enabled=true, or waiting jobs and tokens would go with the pod" }}
{{- end }}
{{- if .Values.persistence.enabled }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "shunter.metadata" . | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.persistence.size | quote }}}
{{- end }}
