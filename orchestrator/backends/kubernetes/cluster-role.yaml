# Optional. It lets orch find the nodes that match --node-selector, and the GPUs that each offers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: orch-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
