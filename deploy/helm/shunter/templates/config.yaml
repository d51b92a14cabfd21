apiVersion: v1
kind: ConfigMap
metadata: {{- include "shunter.metadata" . | nindent 2 }}
data: {{- include "shunter.config" . | nindent 2 }}
