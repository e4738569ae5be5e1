"""What a rule may say. Each engine ships a file of them, and a cell can add its own."""

from typing import Annotated, Any, Literal

from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from specdec_bench.cells.fields import Keyword, Label, PassThrough, Section, listed

_READABLE = ("engine.", "speculation.", "sampling.", "load.", "config.")
_WRITABLE = ("engine.args.", "engine.env.", "speculation.args.")
_OPERATORS = ("not", "above", "below", "set")


def _version(value: Any) -> str:
    if isinstance(value, float):
        raise ValueError("should be in quotes, because YAML reads 0.30 as the number 0.3")
    try:
        return str(Version(str(value)))
    except InvalidVersion:
        raise ValueError('should be a version, such as "0.32" or "0.32.0"') from None


def _tests(tests: dict[str, Any]) -> dict[str, Any]:
    def check(test: Any) -> None:
        if isinstance(test, dict) and not (test and test.keys() <= set(_OPERATORS)):
            raise ValueError(f"should test with a value, a list or one of {', '.join(_OPERATORS)}")
        for inner in test.values() if isinstance(test, dict) else test if isinstance(test, list) else []:
            check(inner)

    if not all(path.startswith(_READABLE) for path in tests):
        raise ValueError(f"should have dotted keys that begin with one of {', '.join(_READABLE)}")
    check(list(tests.values()))
    return tests


def _changes(changes: dict[str, Any]) -> dict[str, Any]:
    if not all(path.startswith(_WRITABLE) for path in changes):
        raise ValueError(f"should have dotted keys that begin with one of {', '.join(_WRITABLE)}")
    return changes


VersionText = Annotated[str, BeforeValidator(_version)]
_Words = Annotated[tuple[Keyword, ...], BeforeValidator(listed)]
_Texts = Annotated[tuple[Label, ...], BeforeValidator(listed)]
_Architectures = Annotated[tuple[Annotated[str, Field(pattern=r"^sm\d+$")], ...], BeforeValidator(listed)]
_Tests = Annotated[PassThrough, AfterValidator(_tests)]


class Family(Section):
    """Patterns match the `model_type` in a config.json, or the model's name where that cannot be read."""

    types: _Texts = ()
    names: _Texts = ()


class Condition(Section):
    """All that is given must hold. What is unknown, such as the GPU on a login node, does not."""

    engine: _Words = ()
    since: VersionText | None = None
    before: VersionText | None = None
    gpu: _Architectures = ()
    not_gpu: _Architectures = ()
    on_cpu: bool | None = None
    model: Family | None = None
    draft_model: Family | None = None
    speculating: bool | None = None
    settings: _Tests = Field(default_factory=dict)
    any_of: tuple[_Tests, ...] = ()
    log: _Texts = ()
    """One of these texts stands in the engine's log, after a job."""


class Rule(Section):
    name: Label
    when: Condition = Condition()
    action: Literal["refuse", "adjust", "warn", "unavailable"]
    set: Annotated[PassThrough, AfterValidator(_changes)] = Field(default_factory=dict)
    parity: bool = True
    """This is false if the parity check means nothing, or cannot be made, where the rule holds."""
    handicap: bool = False
    """The warning is of something that speculation turns off in the engine, and that the baseline keeps."""
    reason: Label
    reference: Label | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> "Rule":
        if (self.action == "adjust") != bool(self.set):
            raise ValueError("should have 'set' if its action is 'adjust', and only then")
        if self.when.log and self.action not in ("refuse", "warn"):
            raise ValueError("should refuse or warn, since a log exists only after the start")
        return self

    @property
    def message(self) -> str:
        return f"{self.reason} [rule {self.name}" + (f"; source: {self.reference}]" if self.reference else "]")

    @property
    def stops(self) -> bool:
        return self.action in ("refuse", "unavailable")


class RuleChoices(Section):
    add: tuple[Rule, ...] = ()
    disable: _Texts = ()
