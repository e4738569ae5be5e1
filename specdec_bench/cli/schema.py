"""`specdec-bench schema`"""

import json
from enum import StrEnum
from typing import Annotated

import typer


class Kind(StrEnum):
    cell = "cell"
    profile = "profile"


def schema(kind: Annotated[Kind, typer.Argument(case_sensitive=False)] = Kind.cell) -> None:
    """Print the JSON Schema of a cell or a runner profile, for completion in editors."""
    from specdec_bench.api.schemas import cell_schema, profile_schema

    print(json.dumps(cell_schema() if kind == Kind.cell else profile_schema(), indent=1))
