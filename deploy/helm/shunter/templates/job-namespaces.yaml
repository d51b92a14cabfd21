{{- if not .Values.shadow }}
{{- range $namespace := .Values.jobNamespaces }}
---
# Gives each pod of `shunter submit --image` a name, by which the other ranks find the first.
apiVersion: v1
kind: Service
metadata: {name: shunter-jobs, namespace: {{ $namespace | quote }}}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/managed-by: shunter}
---
# A job's phase reaches its pods in an annotation.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ include "shunter.wideName" $ }}, namespace: {{ $namespace | quote }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ include "shunter.wideName" $ }}, namespace: {{ $namespace | quote }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "shunter.wideName" $ }}}
{{ include "shunter.subjects" $ }}
{{- end }}
{{- end }}
