"""Put a hub model into the shared cache, for nodes that have no network."""

import glob
import re
from collections.abc import Iterable, Mapping

from specdec_bench.machine.hub import cached_snapshot, hub_cache, is_offline, repository_of
from specdec_bench.secrets import reveal

_NEVER_LOADED = ["original/*", "onnx/*", "metal/*", "runs/*", "*.onnx", "*.gguf", "*.h5", "*.msgpack"]
_OLDER_WEIGHTS = ["*.bin", "*.pt", "*.pth"]
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth")
_USUAL_QUANTISATIONS = ("Q4_K_M", "Q8_0")


def fetch_model(name: str, revision: str | None, engine_env: Mapping[str, str]) -> str | None:
    """Return why the model cannot be had, or None."""
    import huggingface_hub as hub

    env = {key: reveal(value) for key, value in engine_env.items()}
    token = env.get("HF_TOKEN") or env.get("HUGGING_FACE_HUB_TOKEN")
    api, repository = hub.HfApi(endpoint=env.get("HF_ENDPOINT"), token=token), repository_of(name)
    cause = "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set"
    try:
        if not is_offline(env):
            files, cache = api.list_repo_files(repository, revision=revision), hub_cache(env)
            if ggufs := _ggufs(name, files):
                wanted = list(map(glob.escape, ggufs))
                api.snapshot_download(repository, revision=revision, cache_dir=cache, allow_patterns=wanted)
            elif name != repository:
                return f"needs the model {name}, but {repository} has no such GGUF file. Correct what follows the ':'."
            else:
                has_safetensors = any(file.endswith(".safetensors") for file in files)
                ignored = _NEVER_LOADED + (_OLDER_WEIGHTS if has_safetensors else [])
                api.snapshot_download(name, revision=revision, cache_dir=cache, ignore_patterns=ignored)
            return None
    except Exception as error:  # The hub's client raises errors of several HTTP libraries.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
    if _is_cached(name, revision, hub_cache(env)):
        return None
    remedy = "Map it to a folder under 'models' in the profile, or set 'nodes_online: true' if the nodes can get it"
    return f"needs the model {name}, which is not in the cache and cannot be fetched ({cause}). {remedy}."


def _ggufs(name: str, files: Iterable[str]) -> list[str]:
    """Return the files of the named quantisation. A repository with no other weights has a default, as in llama.cpp."""
    files, named = sorted(files), name.partition(":")[2]
    if not named and any(file.endswith(_WEIGHTS) for file in files):
        return []
    models = [file for file in files if file.endswith(".gguf") and not re.search("mmproj|imatrix", file)]
    for quantisation in [named] if named else _USUAL_QUANTISATIONS:
        if found := [file for file in models if re.search(rf"(?i){re.escape(quantisation)}[.-]", file)]:
            return found
    stems = [re.sub(r"-\d{5}-of-\d{5}", "", file) for file in models]
    return [] if named else [file for file, stem in zip(models, stems, strict=True) if stem == stems[0]]


def _is_cached(name: str, revision: str | None, cache: str) -> bool:
    try:
        snapshot = cached_snapshot(name, revision, cache)
    except (OSError, ValueError):
        return False
    files = [str(file.relative_to(snapshot)) for file in snapshot.rglob("*")]
    has_weights = any(file.endswith(_WEIGHTS) and "/" not in file for file in files)
    return bool(_ggufs(name, files)) or (name == repository_of(name) and "config.json" in files and has_weights)
