apiVersion: v1
kind: ServiceAccount
metadata: {{- include "shunter.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "shunter.wideName" . }}
rules:
  - apiGroups: [""]
    resources: [nodes, namespaces, pods, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims]
    verbs: [list, watch]
  # Only those that hold the configuration file which a pod's command names.
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  # The objects that say what a gang is made of, and what would make its pods again.
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups, workloads]
    verbs: [get]
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
  - apiGroups: &owners [batch, jobset.x-k8s.io, trainer.kubeflow.org, kubeflow.org, ray.io]
    resources: [jobs, jobsets, trainjobs, pytorchjobs, tfjobs, mpijobs, xgboostjobs, paddlejobs, jaxjobs, rayjobs]
    verbs: [get, list]
  {{- if not .Values.shadow }}
  - apiGroups: *owners
    resources: [jobs, jobsets, trainjobs, pytorchjobs, tfjobs, mpijobs, xgboostjobs, paddlejobs, jaxjobs, rayjobs]
    verbs: [patch]
  # A taint keeps other schedulers out of the room that a preemption has made.
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  # A node that Kueue has assigned to a workload must not be tainted.
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, patch, update]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [pods/binding, pods/eviction, events], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "shunter.wideName" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "shunter.wideName" . }}}
{{ include "shunter.subjects" . }}
{{- if not .Values.shadow }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "shunter.metadata" . | nindent 2 }}
rules:
  # RBAC cannot limit this verb by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Values.schedulerName | quote }}]
    verbs: [get, update]
  # A service that is stopped leaves its taints only if another is coming.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [{{ .Release.Name | quote }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "shunter.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name | quote }}}
{{ include "shunter.subjects" . }}
{{- end }}
