"""Compare what two jobs' names stood for."""

import json
from collections.abc import Mapping


def stored_fingerprint(provenance: object) -> dict[str, str | None]:
    return dict(json.loads(provenance).get("fingerprint", {})) if isinstance(provenance, str) else {}


def differences(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> list[str]:
    """Only what is known on both sides can differ."""
    return [f"{key} ({old[key]} → {new[key]})" for key in old if old[key] and new.get(key) not in (None, old[key])]
