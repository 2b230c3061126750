"""What a Candidate has to show before it may be promoted."""

import json
import math
import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.records import Settings

# Strict, because `margin = true` would otherwise be read as 1.
Number = Annotated[float, Field(strict=True)]
Count = Annotated[int, Field(strict=True)]

# Below this many cases, the narrowest margin that a harmless edit can show is too wide to protect anything.
SMALL_SUITE = 100

_MARGINS = {"non_inferior": 0.05, "no_new_failures": 0.1, "improve": 0.0}


RELEASE_KEYS = {
    "version",
    "auto_promote",
    "auto_promote_non_reproducible",
    "approvals",
    "approval_hours",
    "approvers",
    "required_roles",
    "self_approval",
    "observation",
}
"""These have no bearing on a verdict."""


class Approver(Settings):
    key: str
    """An SSH public key."""
    roles: tuple[str, ...] = ()
    """Those that `required_roles` counts."""

    @field_validator("key")
    @classmethod
    def _type_and_key_only(cls, line: str) -> str:
        if not (found := re.fullmatch(r"((?:ssh|ecdsa|sk)-[\w@.-]+)\s+(AAAA[\w+/]+=*)(\s.*)?", line.strip(), re.ASCII)):
            raise ValueError("must be an SSH public key: the line in a file such as ~/.ssh/id_ed25519.pub.")
        return f"{found[1]} {found[2]}"


class Limit(Settings):
    """What a metric's mean in production must stay within."""

    min: Annotated[Number, Field(gt=0, lt=1)] | None = None
    """The metric's mean in production must stay above this."""
    max: Annotated[Number, Field(gt=0, lt=1)] | None = None
    """Or below this."""

    @model_validator(mode="after")
    def _have_one_side(self) -> Self:
        if (self.min is None) == (self.max is None):
            raise ValueError("give either 'min' or 'max', such as { min = 0.8 }.")
        return self


class ObservationRules(Settings):
    results: Count = Field(default=100, ge=1)
    """The results that each guard needs before a Candidate is accepted."""
    hours: Number = Field(default=24.0, ge=0, le=24 * 366)
    """The time that must have passed too."""
    alpha: Number = Field(default=0.01, ge=1e-9, le=0.25)
    """The chance that any guard ever fires although its limit holds."""
    guards: dict[str, Limit] = Field(default_factory=dict)


class Policy(Settings):
    version: str = "1"
    """A label for reports."""
    metric: str | None = None
    """The metric that the rule decides on. Required if there are several."""
    rule: Literal["non_inferior", "no_new_failures", "improve"] = "non_inferior"
    """What the Candidate has to show."""
    margin: Number = Field(default=_MARGINS["non_inferior"], ge=0, lt=1)
    """The largest loss, or the least gain. The default is 0 under `improve`, and 0.1 under `no_new_failures`."""
    alpha: Number = Field(default=0.05, ge=1e-6, le=0.25)
    """How often a change that just misses the bar may qualify by luck."""
    repeats: Count = Field(default=1, ge=1, le=100)
    """Runs of each case on each side."""
    min_cases: Count = Field(default=1, ge=1)
    """No early stop before this many cases. A smaller suite cannot qualify."""
    pass_score: Number = Field(default=1.0, gt=0, le=1)
    """The least graded score that passes, for must-pass cases and `max_violations`."""
    slice_margin: Number | None = Field(default=None, ge=0, lt=1)
    """The loss that a slice is allowed. Left out, `margin` under `non_inferior`, and otherwise 0."""
    allowed_regressions: dict[str, Annotated[Number, Field(gt=0, le=1)]] = Field(default_factory=dict)
    """For each other metric, a loss that it must be shown to stay under. 1 ignores the metric."""
    max_violations: dict[str, Annotated[Count, Field(ge=0)]] = Field(default_factory=dict)
    """For each metric, the most cases that the Candidate may fail."""
    max_cost_per_case: Number | None = Field(default=None, ge=0)
    """The most that a run of a case may cost on average, in US dollars. An unknown price never passes."""
    max_p95_seconds: Number | None = Field(default=None, gt=0)
    """At most 5% of the Candidate's runs may take longer."""
    auto_promote: bool = False
    """Lets a qualified, low-risk Candidate be promoted without approval."""
    auto_promote_non_reproducible: bool = False
    """The same even if the evaluation cannot be reproduced."""
    approvals: Count = Field(default=1, ge=1)
    """Approvals that a promotion needs when it is not automatic."""
    approval_hours: Number = Field(default=72.0, gt=0, le=24 * 366)
    """How long an approval lasts."""
    approvers: dict[str, Approver] = Field(default_factory=dict)
    required_roles: dict[str, Annotated[Count, Field(ge=1)]] = Field(default_factory=dict)
    """How many approvals each role has to give."""
    self_approval: bool = True
    """Whether a Candidate's author may approve it."""
    observation: ObservationRules = Field(default_factory=ObservationRules)

    @model_validator(mode="after")
    def _can_be_approved(self) -> Self:
        if len({approver.key for approver in self.approvers.values()}) < len(self.approvers):
            raise ValueError("two approvers have the same key, so one person could count twice. Remove one.")
        if 0 < len(self.approvers) < self.approvals:
            raise ValueError(f"it needs {self.approvals} approvals and names {len(self.approvers)}. Add approvers.")
        for role, count in self.required_roles.items():
            if sum(role in approver.roles for approver in self.approvers.values()) < count:
                raise ValueError(f"required_roles: fewer than {count} of [approvers] have the role '{role}'. Add them.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _default_the_margin_by_rule(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(rule := data.get("rule"), str) and rule in _MARGINS:
            return {"margin": _MARGINS[rule], **data}
        return data

    @model_validator(mode="after")
    def _leave_room_for_a_tie(self) -> Self:
        if self.rule == "non_inferior" and not self.margin:
            raise ValueError(
                "no suite can show a loss of exactly 0. Set a margin above 0, or use the rule 'no_new_failures'."
            )
        return self

    @property
    def tolerated_loss(self) -> float:
        """A loss that the rule allows overall is no reason to reject a slice or another metric."""
        return self.margin if self.rule == "non_inferior" else 0.0

    @property
    def required_gain(self) -> float:
        """What a Candidate from a search has to gain more than."""
        return self.margin if self.rule == "improve" else 0.0

    def deciding_metric(self, metrics: Collection[str]) -> str:
        """The metric that the rule applies to, among metrics that passed `check`."""
        return next(iter(metrics)) if self.metric is None else self.metric

    def check(self, metrics: Collection[str], file: str) -> None:
        if self.metric is None and len(metrics) != 1:
            raise ForgeError(
                Code.VALIDATION,
                f"{file}: the suite has {len(metrics)} metrics, so the key 'metric' must say which one decides.",
                hint=suggest("", metrics),
            )
        metric = self.deciding_metric(metrics)
        named = {
            "metric": [metric],
            "allowed_regressions": self.allowed_regressions,
            "max_violations": self.max_violations,
        }
        for key, names in named.items():
            for name in names:
                if name not in metrics:
                    message = f"{file}: {key}: the suite has no metric '{name}'."
                    raise ForgeError(Code.VALIDATION, message, hint=suggest(name, metrics))
        if metric in self.allowed_regressions:
            raise ForgeError(
                Code.VALIDATION,
                f"{file}: allowed_regressions: '{metric}' is the metric that the rule decides on.",
                hint="Remove it there, and set 'margin' instead.",
            )


def recommend(cases: int, metric: str) -> tuple[str, str]:
    """The text of a policy that a harmless edit can pass on this many cases, and the reason for it."""
    if cases < SMALL_SUITE:
        rule, margin = "no_new_failures", _MARGINS["no_new_failures"]
        meaning = "For graded scores: a case fails when it drops by more than this."
        why = (
            f"A suite of {cases} is too small to show that a loss is slight (that takes {SMALL_SUITE} cases), "
            "so the policy rejects any case that newly and steadily fails."
        )
    else:
        rule, margin = "non_inferior", _margin_shown_by(cases)
        meaning = "The largest loss that may go unnoticed. More cases allow a narrower margin."
        why = (
            f"With {cases:,} cases a harmless edit can show that it loses less than {margin * 100:g} points, "
            "so the policy asks for that."
        )
    # JSON and TOML escape strings alike, except that TOML also forbids a raw DEL.
    name = json.dumps(metric, ensure_ascii=False).replace("\x7f", "\\u007f")
    text = f"""\
# {why}
version = "1"
metric = {name}

# non_inferior: shown to lose less than the margin. improve: shown to gain more than the margin.
# no_new_failures: no case that passed now fails steadily.
rule = "{rule}"

# {meaning}
margin = {margin:g}

# How often a change that just misses the bar may qualify by luck.
alpha = 0.05

auto_promote = false
"""
    return text, why


def _margin_shown_by(cases: int) -> float:
    """Fitted so that an edit passes over 90% of the time when 5% of each side's results flip at random."""
    return max(0.01, math.ceil(200 * (0.96 / math.sqrt(cases) + 2 / cases)) / 200)
