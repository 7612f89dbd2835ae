"""Check that the cluster's RBAC rules give the user each right of the Role that orch ships."""

from __future__ import annotations

from pathlib import Path

from orchestrator.backends.kubernetes.kubectl import Kubectl, Object
from orchestrator.schema.health import Finding, ok, problem, warning
from orchestrator.schema.yaml_file import read_yaml

ROLE = Path(__file__).with_name("role.yaml")
CLUSTER_ROLE = Path(__file__).with_name("cluster-role.yaml")


def check_rights(kubectl: Kubectl) -> Finding:
    """Ask the cluster about each right in the Role, and return a finding that names those that are lacking."""
    wanted = {
        f"{verb} {resource}": _review(kubectl.namespace, verb, rule["apiGroups"][0], resource)
        for rule in read_yaml(ROLE)["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    reviews = {"apiVersion": "v1", "kind": "List", "items": list(wanted.values())}
    allowed = '--output=jsonpath={.status.allowed}{"\\n"}'
    answers = kubectl.run("create", "--filename=-", "--validate=false", allowed, given=reviews).split()
    lacking = [right for right, answer in zip(wanted, answers, strict=True) if answer != "true"]
    if not lacking:
        return ok("access", f"You have the rights that orch needs in the namespace {kubectl.namespace}.")
    return (warning if lacking == ["create secrets"] else problem)(  # only --env needs that one
        "access",
        f"In the namespace {kubectl.namespace} you may not: {', '.join(lacking)}.",
        f"Choose another --namespace, or have an administrator give you the Role in {ROLE}.",
    )


def _review(namespace: str, verb: str, group: str, resource: str) -> Object:
    kind, _, part = resource.partition("/")
    asked = {"namespace": namespace, "verb": verb, "group": group, "resource": kind, "subresource": part}
    return {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": asked},
    }
