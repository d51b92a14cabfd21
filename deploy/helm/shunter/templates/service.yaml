apiVersion: v1
kind: Service
metadata: {{- include "shunter.metadata" . | nindent 2 }}
spec:
  selector: {{- include "shunter.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.port }}, targetPort: http}
