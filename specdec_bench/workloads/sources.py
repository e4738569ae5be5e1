"""Find the files that a workload's `dataset` names: built in, on the hub, or on this machine."""

import os
import re
from pathlib import Path

from specdec_bench.errors import suggest
from specdec_bench.workloads.formats.files import FORMATS, unpacked_name

_BUILTIN = Path(__file__).parent / "builtin"
_HUB = re.compile(r"hf://(?:datasets/)?(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/?(?P<inside>.*?)/?")


class NoSuchDataset(Exception):
    """The cell names something that is not there: bad input."""


class Unavailable(Exception):
    """A hub dataset cannot be had here. The cell may be right, so its jobs are only unavailable."""


def builtin_file(name: str) -> Path:
    files = {path.stem: path for path in _BUILTIN.glob("*.jsonl")}
    if name.lower() not in files:
        raise NoSuchDataset(f"there is no built-in prompt set '{name}'. {suggest(name, files)}")
    return files[name.lower()]


def fetch(address: str) -> Path:
    """Download `hf://OWNER/NAME[@REVISION]/PATH` into the hub's cache, or find it there."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    parts = _HUB.fullmatch(address)
    if not parts:
        raise NoSuchDataset(f"'{address}' is not a hub address. Write hf://OWNER/NAME/PATH.")
    inside = parts["inside"]

    class Quiet(tqdm):
        def __init__(self, *args: object, **kwargs: object) -> None:
            super().__init__(*args, **kwargs | {"disable": True})  # type: ignore[no-untyped-call]

    try:
        root = snapshot_download(
            parts["repo"],
            repo_type="dataset",
            revision=parts["revision"],
            allow_patterns=[inside, f"{inside}/*"] if inside else None,
            tqdm_class=Quiet,
        )
    except Exception as error:  # The hub's client raises errors of several HTTP libraries.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"the hub answers {status}" if status else "the hub cannot be reached"
        raise Unavailable(f"{address} cannot be fetched ({cause}). Point 'dataset' at a local copy.") from None
    if not (Path(root) / inside).exists():
        raise Unavailable(f"{parts['repo']} has no '{inside}', or it is not in the cache. Check the path.")
    return Path(root) / inside


def files_at(path: Path) -> list[Path]:
    """Return the file itself, or the prompt files of a folder: those of its `test` split, if it has one."""
    # A prepared SPEED-Bench has `qualitative.jsonl` where the hub's copy has the folder `qualitative`.
    path = next(filter(os.path.exists, [path, *(Path(f"{path}{suffix}") for suffix in FORMATS)]), path)
    if not os.path.exists(path):
        beside = [other.name for other in sorted(path.parent.glob("*"))] if os.path.isdir(path.parent) else []
        hint = suggest(path.name, beside) if beside else "A relative path starts at the cell's folder."
        raise NoSuchDataset(f"the prompt file {path} does not exist. {hint}")
    if not path.is_dir():
        return [path]
    visible = [entry for entry in sorted(path.glob("*")) if not entry.name.startswith((".", "~$"))]
    for suffix in FORMATS:
        if files := [entry for entry in visible if unpacked_name(entry).suffix.lower() == suffix and entry.is_file()]:
            splits = {re.sub(r"[-_]?\d+(-of-\d+)?$", "", unpacked_name(file).stem.lower()): file.name for file in files}
            if "test" not in splits and len(splits) > 1:
                raise NoSuchDataset(f"the folder {path} holds {', '.join(splits.values())}. Name one file.")
            return [
                file
                for file in files
                if "test" not in splits or re.match(r"(?i)test($|[-_]?\d)", unpacked_name(file).stem)
            ]
    folders = [entry.name for entry in visible if entry.is_dir()]
    hint = f"Name one of its folders: {', '.join(folders)}." if folders else "Name a file."
    raise NoSuchDataset(f"the folder {path} holds no prompt file ({', '.join(FORMATS)}). {hint}")
