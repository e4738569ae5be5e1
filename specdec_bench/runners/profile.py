"""Runner profiles: what belongs to a site, and so never enters a job's id."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from specdec_bench.cells.fields import Command, Keyword, Label, Section, Variables
from specdec_bench.cells.rendering import Renderer
from specdec_bench.cells.sources import read_mapping
from specdec_bench.cells.validation import Blame, validate
from specdec_bench.engines.protocol import Setup
from specdec_bench.engines.registry import engine_names
from specdec_bench.errors import BadInput, Mistake, suggest
from specdec_bench.secrets import Vault


class SiteEngine(Section):
    command: Command | None = None


class Profile(Section):
    kind: Annotated[Literal["local"], BeforeValidator(lambda kind: str(kind).strip().lower())] = "local"
    env: Variables = Field(default_factory=dict)
    engines: dict[Keyword, SiteEngine] = Field(default_factory=dict)
    models: dict[Label, Label] = Field(default_factory=dict)

    def localise(self, setup: Setup) -> Setup:
        """A cell's own command and variables win over the site's."""
        settings, speculation = setup.engine, setup.speculation
        if settings.url:
            return setup
        command = settings.command or self.engines.get(settings.name, SiteEngine()).command
        drafter = speculation.draft_model and self.models.get(speculation.draft_model, speculation.draft_model)
        return Setup(
            model=self.models.get(setup.model, setup.model),
            engine=settings.model_copy(update={"command": command, "env": self.env | settings.env}),
            speculation=speculation.model_copy(update={"draft_model": drafter}),
            gpus=setup.gpus,
        )


def read_profile(runner: str | Path, vault: Vault, mistakes: list[Mistake]) -> Profile:
    """`runner` is a file, or the name of one in `runners/`. `local` needs no file."""
    candidates = [Path(runner), *(Path("runners", f"{runner}{suffix}") for suffix in (".yaml", ".yml"))]
    path = next(filter(os.path.isfile, candidates), None)
    try:
        if path:
            return _read(path, vault, mistakes)
        if str(runner).lower() != "local":
            names = dict.fromkeys(["local", *(file.stem for file in sorted(Path("runners").glob("*.y*ml")))])
            raise BadInput.at(f"--runner {runner}", f"no such profile or file. {suggest(str(runner), names)}")
    except BadInput as error:
        mistakes += error.mistakes
    return Profile()


def _read(path: Path, vault: Vault, mistakes: list[Mistake]) -> Profile:
    def beside(written: str) -> str:
        return os.path.abspath(path.parent / os.path.expanduser(written)) if written[:1] in (".", "~") else written

    root = read_mapping(path, mistakes)
    data = Renderer({}, vault, mistakes).render(root, {})
    data = data | {key: vault.hide(data[key]) for key in ("env", "engines") if key in data}
    blame = Blame(lambda key: root.nearest(key).place, mistakes)
    profile = validate(Profile, data, blame, {}, ("extends",))
    engines = {}
    for name, site in profile.engines.items():
        if name not in engine_names():
            blame(("engines", name), f"there is no engine '{name}'. {suggest(name, engine_names())}")
        engines[name] = SiteEngine(command=site.command and (beside(site.command[0]), *site.command[1:]))
    models = {name: beside(folder) for name, folder in profile.models.items()}
    return profile.model_copy(update={"engines": engines, "models": models})
