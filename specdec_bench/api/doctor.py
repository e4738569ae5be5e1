"""What this machine has, and a short self-check of a cell's engines."""

import platform
import shutil
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from specdec_bench.api.planning import plan_with_runner
from specdec_bench.cells.schema import EngineSettings
from specdec_bench.engines.programs import ask
from specdec_bench.engines.protocol import Engine
from specdec_bench.engines.registry import engine_names, get_engine
from specdec_bench.errors import BadInput
from specdec_bench.machine.gpus import architecture_of, driver_version, visible_gpus
from specdec_bench.measure.validation import Judgement, validate
from specdec_bench.results.access import make_restricted
from specdec_bench.results.parts import latest_part
from specdec_bench.results.records import JobRecord
from specdec_bench.results.tables import read_folder
from specdec_bench.secrets import revealing
from specdec_bench.sweeps.fixed import SelfCheck
from specdec_bench.sweeps.loop import Observer, RunOptions, Sweep

_SMALL = (
    "workloads=[{name: self-check, dataset: 'builtin:mixed', categories: code_edit, requests: 2, warmup: 1}]",
    "sampling.max_tokens=32",
    "repeats=1",
    "baseline=false",
)


def inventory(with_remedies: bool = True) -> Iterator[tuple[str, str]]:
    yield "specdec-bench", f"{version('specdec-bench')} on Python {platform.python_version()}"
    yield from ((name, _engine_state(name, with_remedies)) for name in engine_names())
    gpus = Counter(f"{gpu.name} ({architecture_of([gpu])})" if gpu.name else "unknown type" for gpu in visible_gpus({}))
    listed = ", ".join(f"{count} × {name}" for name, count in gpus.items())
    yield "GPUs", f"{listed}; driver {driver_version() or 'not found'}" if gpus else "none"
    slurm = (ask(["sbatch", "--version"], {}, 10) or "").strip()
    yield "Slurm", slurm or ("found, but not configured" if shutil.which("sbatch") else "not found")
    runtimes = [name for name in ("docker", "podman", "apptainer") if shutil.which(name)]
    runtimes += ["pyxis"] if "--container-image" in (ask(["srun", "--help"], {}, 10) or "") else []
    yield "containers", ", ".join(runtimes) or "no runtime found"


def check_settings(cell: Path, runner: str, out: Path, overrides: list[str], observer: Observer) -> list[Judgement]:
    """These are the launches of a real run, since rules size an engine for the cell's own loads."""
    try:
        plan, _ = plan_with_runner(cell, runner, overrides, (), None, observer.notify)
    except BadInput as error:  # An engine can be tried before its prompts are at hand.
        plan, _ = plan_with_runner(cell, runner, [*_SMALL, *overrides], (), None, observer.notify)
        observer.notify(f"{error}\nThat would stop 'run'. The settings are checked for a few built-in prompts instead.")
    make_restricted(out / "settings", (source for job in plan.jobs for source in job.sources))
    with revealing(plan.vault):
        return validate([launch for launch in plan.launches if not launch.repeat], out / "settings")


def self_check(cell: Path, runner: str, out: Path, overrides: list[str], observer: Observer) -> list[JobRecord]:
    plan, place = plan_with_runner(cell, runner, [*_SMALL, *overrides], (), None, observer.notify)
    sweep = Sweep(plan, place, out, RunOptions(rerun=True), observer)
    sweep.run(SelfCheck())
    # An earlier check that worked still stands in the tables, and must not answer for this one.
    latest = {job_id: part.record() for job_id in sweep.baselines.launched if (part := latest_part(out, job_id))}
    return [latest.get(job.job_id, job) for job in read_folder(out).jobs if job.job_id in sweep.asked]


def _engine_state(name: str, with_remedies: bool) -> str:
    try:
        engine, settings = get_engine(name), EngineSettings(name=name)
    except BadInput as error:
        return str(error)
    if type(engine).invocation is Engine.invocation:
        return "needs no installation: it measures the server at 'engine.url'"
    if missing := engine.missing(settings):
        return missing if with_remedies else "not found"
    return engine.installed_version(settings) or "found, of unknown version"
