"""Reads RBAC objects as the API server does. Pure."""

from collections.abc import Sequence

from kubejoin.findings import Json
from kubejoin.formats.fields import dig, objects_at, text_at, texts_at
from kubejoin.frozen import frozen

GROUP = "rbac.authorization.k8s.io"


@frozen
class Right:
    """A verb on a resource, as RBAC grants it.

    `resource` may end in /SUBRESOURCE. Without a `name`, the right is to every object.
    """

    verb: str
    group: str
    resource: str
    name: str = ""

    def rule(self) -> Json:
        rule = {"verbs": [self.verb], "apiGroups": [self.group], "resources": [self.resource]}
        return rule | ({"resourceNames": [self.name]} if self.name else {})

    def within(self, rule: Json) -> bool:
        _, slash, subresource = self.resource.partition("/")
        spellings = {"*", self.resource, f"*{slash}{subresource}"}
        names = texts_at(rule, "resourceNames")
        return bool(
            {"*", self.verb} & set(texts_at(rule, "verbs"))
            and {"*", self.group} & set(texts_at(rule, "apiGroups"))
            and spellings & set(texts_at(rule, "resources"))
            and (not names or self.name in names)
        )


@frozen
class RBACSubject:
    """A user, group or service account that a role binding names."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.lower()} {self.name}"


@frozen
class RoleSet:
    """The ClusterRoles and their bindings, or one namespace's Roles and theirs."""

    roles: Sequence[Json]
    bindings: Sequence[Json]
    role_kind: str = "ClusterRole"

    def granting(self, right: Right) -> list[Json]:
        """The bindings whose role has `right`."""
        able = [role for role in self.roles if any(map(right.within, objects_at(role, "rules")))]
        for member in able:  # Grows while it is walked, as one aggregate may be part of another.
            able.extend(role for role in self.roles if _aggregates(role, member) and role not in able)
        wanted = {(self.role_kind, text_at(role, "metadata", "name")) for role in able}
        return [
            binding
            for binding in self.bindings
            if (text_at(binding, "roleRef", "kind"), text_at(binding, "roleRef", "name")) in wanted
        ]


def subjects_of(binding: Json) -> list[RBACSubject]:
    """The subjects of a RoleBinding or a ClusterRoleBinding."""
    return [
        RBACSubject(text_at(each, "kind"), text_at(each, "name")) for each in objects_at(binding, "subjects")
    ]


def collection(kind: str, namespace: str = "") -> str:
    """The API path of one kind of RBAC object."""
    return f"/apis/{GROUP}/v1{f'/namespaces/{namespace}' if namespace else ''}/{kind.lower()}s"


def _aggregates(role: Json, member: Json) -> bool:
    labels = dig(member, "metadata", "labels") or {}
    return any(_selects(each, labels) for each in objects_at(role, "aggregationRule", "clusterRoleSelectors"))


def _selects(selector: Json, labels: Json) -> bool:
    def holds(term: Json) -> bool:
        key, operator = text_at(term, "key"), text_at(term, "operator")
        if operator in ("Exists", "DoesNotExist"):
            return (key in labels) == (operator == "Exists")
        return (labels.get(key) in texts_at(term, "values")) == (operator == "In")

    equal = all(labels.get(key) == value for key, value in (selector.get("matchLabels") or {}).items())
    return equal and all(map(holds, objects_at(selector, "matchExpressions")))
