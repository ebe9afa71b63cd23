"""The flags that choose a cluster, a login and a mode."""

import re
from dataclasses import dataclass
from typing import Annotated

from typer import BadParameter, Option

_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"

VALUED_FLAGS = {
    "--kubeconfig": "kubeconfig",
    "--context": "context",
    "--as": "as_user",
    "--as-group": "as_groups",
    "--as-service-account": "service_account",
    "--service-namespace": "service_namespace",
}


@dataclass(frozen=True)
class ClusterFlags:
    kubeconfig: Annotated[str | None, Option(metavar="PATH", help="The kubeconfig file to use.")] = None
    context: Annotated[str | None, Option(metavar="NAME", help="The kubeconfig context to use.")] = None
    as_user: Annotated[str | None, Option("--as", metavar="USER", help="Impersonate this user.")] = None
    as_groups: Annotated[
        list[str] | None, Option("--as-group", metavar="GROUP", help="With --as, also this group. Repeat it.")
    ] = None
    service_account: Annotated[
        str | None,
        Option("--as-service-account", metavar="NAMESPACE/NAME", help="Call the service with its token."),
    ] = None
    service_namespace: Annotated[
        str | None, Option(metavar="NAME", help="Where the service is, if the cluster does not say.")
    ] = None
    local: Annotated[bool, Option(help="Do the work in this command, even if the cluster has Caretaker.")] = (
        False
    )

    def __post_init__(self) -> None:
        for flag, value in self._values():
            if not value.strip():  # a variable that was not set must not lead to the current context
                raise BadParameter("it is empty; give it a value or leave it out", param_hint=flag)
        if self.as_groups and not self.as_user:
            raise BadParameter("--as-group needs --as")
        if self.service_account and not re.fullmatch(f"{_LABEL}/[a-z0-9][-a-z0-9.]*", self.service_account):
            raise BadParameter(
                f"{self.service_account!r} is not NAMESPACE/NAME", param_hint="--as-service-account"
            )
        if self.service_namespace and not re.fullmatch(_LABEL, self.service_namespace):
            raise BadParameter(f"{self.service_namespace!r} is not a name", param_hint="--service-namespace")

    @property
    def are_given(self) -> bool:
        return bool(self.words())

    def words(self) -> list[str]:
        return [word for pair in self._values() for word in pair] + ["--local"] * self.local

    def _values(self) -> list[tuple[str, str]]:
        values = {flag: getattr(self, name) for flag, name in VALUED_FLAGS.items()}
        return [
            (flag, each)
            for flag, value in values.items()
            for each in ([value] if isinstance(value, str) else value or ())
        ]
