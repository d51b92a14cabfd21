image:
  # Build it from deploy/Dockerfile, and push it where your nodes can pull it.
  repository: shunter
  # By default the chart's appVersion.
  tag: ""
  pullSecrets: []

# What pods put in spec.schedulerName. It also names the Lease.
schedulerName: shunter
# Without persistence, one leads and the others stand by. Otherwise, and with shadow, there is one.
replicas: 2
# Only read the cluster, and log what would have been done.
shadow: false
# The only namespaces in which `shunter submit --image` may run jobs. Each must exist.
# Whoever has a token for one of these teams can run any image there.
jobNamespaces: []
# The pod template on which those jobs' pods are built, for volumes, RDMA and the like.
jobTemplate: {}
# Keep holds, usage, what was learned, tokens and submitted jobs on a volume. jobNamespaces needs it.
persistence:
  enabled: true
  size: 10Gi
  # By default the cluster's. Choose block storage: SQLite is not safe on NFS.
  storageClassName: ""

# Further keys of the service's configuration file, such as {policy: allox}.
config: {}
# The content of a teams file. A team is a namespace.
teams: {}

port: 8750
# Serve /metrics without a token, for Prometheus. It shows teams' names and usage.
openMetrics: false

resources:
  requests: {cpu: "1", memory: 512Mi}
  limits: {memory: 2Gi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
