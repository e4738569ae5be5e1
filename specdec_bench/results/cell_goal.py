"""The `--objective` and `--limit` of a command, which are stored with the cell that it runs."""

import msgspec


class CellGoal(msgspec.Struct, frozen=True):
    """What is None was not given."""

    objective: str | None = None
    limits: dict[str, float] | None = None

    def over(self, earlier: "CellGoal") -> "CellGoal":
        return CellGoal(self.objective or earlier.objective, earlier.limits if self.limits is None else self.limits)
