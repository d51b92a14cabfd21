apiVersion: apps/v1
kind: Deployment
metadata: {{- include "shunter.metadata" . | nindent 2 }}
  {{- if not .Values.shadow }}
  # The next upgrade reads this, to know whose taints there may be.
  annotations: {shunter/scheduler-name: {{ .Values.schedulerName | quote }}}
  {{- end }}
spec:
  replicas: {{ ternary 1 (int .Values.replicas) (or .Values.shadow .Values.persistence.enabled) }}
  strategy:
    {{- if .Values.persistence.enabled }}
    # The store takes one writer, so the old pod must be gone first.
    type: Recreate
    {{- else }}
    # Only the leader is ready, so a rollout that kept one ready would never end.
    rollingUpdate: {maxUnavailable: 100%}
    {{- end }}
  selector:
    matchLabels: {{- include "shunter.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "shunter.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "shunter.config" . | sha256sum | quote }}
        {{- if .Values.openMetrics }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ int .Values.port | quote }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- include "shunter.podSettings" (list . .Values.schedulerName) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "shunter.selector" . | nindent 14 }}
      containers:
        - name: shunter
          {{- include "shunter.containerSettings" . | nindent 10 }}
          args: [serve, --config, /etc/shunter/shunter.yaml]
          env:
            - {name: HOME, value: /var/lib/shunter}
            - {name: SHUNTER_STATE, value: /var/lib/shunter/state}
          ports:
            - {name: http, containerPort: {{ int .Values.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/shunter, readOnly: true}
            - {name: state, mountPath: /var/lib/shunter}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name | quote }}}}
        {{- if .Values.persistence.enabled }}
        - {name: state, persistentVolumeClaim: {claimName: {{ .Release.Name | quote }}}}
        {{- else }}
        - {name: state, emptyDir: {}}
        {{- end }}
        - {name: tmp, emptyDir: {}}
