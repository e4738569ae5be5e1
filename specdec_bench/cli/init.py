"""`specdec-bench init`"""

from pathlib import Path
from typing import Annotated

import typer

_STARTER = Path(__file__).parents[1] / "starter"


def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to put them.")] = Path()) -> None:
    """Write a starter cell and runner profiles. A file that exists is left as it is."""
    for source in sorted(_STARTER.glob("*/*.yaml")):
        target = folder / source.relative_to(_STARTER)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with target.open("xb") as file:
                file.write(source.read_bytes())
            print(f"Wrote {target}")
        except FileExistsError:
            print(f"Kept {target}")
    print(f"Next: specdec-bench run {folder / 'cells/quickstart.yaml'}")
