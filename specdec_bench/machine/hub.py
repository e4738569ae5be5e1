"""Where this machine keeps what it has from the Hugging Face hub, as an engine with its own variables sees it."""

import os
from collections.abc import Mapping
from pathlib import Path

_TRUE = ("1", "ON", "YES", "TRUE")


def user_cache(env: Mapping[str, str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(env.get("XDG_CACHE_HOME") or "~/.cache")))


def _home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HF_HOME") or user_cache(env) / "huggingface")


def hub_cache(engine_env: Mapping[str, str]) -> str:
    env = {**os.environ, **engine_env}
    folder = env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or _home(env) / "hub"
    return os.path.abspath(os.path.expandvars(os.path.expanduser(folder)))


def is_offline(engine_env: Mapping[str, str]) -> bool:
    env = {**os.environ, **engine_env}
    return (env.get("HF_HUB_OFFLINE") or env.get("TRANSFORMERS_OFFLINE", "")).upper() in _TRUE


def repository_of(name: str) -> str:
    """A GGUF's name may end in its quantisation, as in `Qwen/Qwen3-8B-GGUF:Q4_K_M`."""
    return name.partition(":")[0]


def cached_snapshot(name: str, revision: str | None, cache: str) -> Path:
    """Raise OSError if the cache lacks that revision."""
    folder = Path(cache, f"models--{repository_of(name).replace('/', '--')}")
    reference = folder / "refs" / (revision or "main")
    snapshot = folder / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision or "main")
    snapshot.stat()
    return snapshot


def saved_token(engine_env: Mapping[str, str]) -> str | None:
    """Return the token that `hf auth login` saved, if the hub's client would use it."""
    env = {**os.environ, **engine_env}
    if (
        env.keys() & {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}
        or env.get("HF_HUB_DISABLE_IMPLICIT_TOKEN", "").upper() in _TRUE
    ):
        return None
    try:
        return Path(os.path.expanduser(env.get("HF_TOKEN_PATH") or _home(env) / "token")).read_text().strip() or None
    except (OSError, ValueError):
        return None
