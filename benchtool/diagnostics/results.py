"""The results of `doctor` and `check_device`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from benchtool.errors import format_list
from benchtool.result import Result

if TYPE_CHECKING:
    from benchtool.diagnostics.device_checks import Outcome
    from benchtool.diagnostics.requirements import Requirement


@dataclass(frozen=True, repr=False)
class DeviceCheck(Result):
    device: str
    outcomes: "list[Outcome]"

    @property
    def failed(self) -> list[str]:
        return [outcome.name for outcome in self.outcomes if not outcome.passed]

    def describe(self) -> str:
        if self.failed:
            count = f"{len(self.failed)} of {len(self.outcomes)}"
            return f"{self.device} fails {count} checks: {format_list(self.failed)}"
        return f"{self.device} passes all {len(self.outcomes)} checks"

    def to_rows(self) -> list[dict[str, Any]]:
        return [outcome.to_json() for outcome in self.outcomes]

    def to_dict(self) -> dict[str, Any]:
        return {"device": self.device, "failed": self.failed, "checks": self.to_rows()}


@dataclass(frozen=True, repr=False)
class Diagnosis(Result):
    checks: "list[Requirement]"

    def describe(self) -> str:
        return f"missing: {', '.join(check.name for check in self.checks if not check.status) or 'nothing'}"

    def to_rows(self) -> list[dict[str, Any]]:
        return [check.to_json() for check in self.checks]

    def to_dict(self) -> dict[str, Any]:
        return {"checks": self.to_rows()}
