# All that orch needs in the namespace where it runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: orch
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # To tell you why a pod was refused.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # For --env. Each Secret is deleted with its Job, and orch reads none.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
