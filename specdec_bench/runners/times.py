"""Time limits, as Slurm's users write them."""

import math
import re

_FORM = re.compile(r"(?:(\d{1,5})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)
UNLIMITED = 0


def minutes(written: object) -> int:
    """Seconds round up, as in Slurm."""
    text = str(written).strip()
    if text.lower() in ("infinite", "unlimited"):
        return UNLIMITED
    if not (form := _FORM.fullmatch(text)):
        raise ValueError("should be a time as Slurm takes it: minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S")
    days, *rest = form.groups()
    units = (3600, 60, 1) if days or rest[2] else (60, 1, 0)
    seconds = int(days or 0) * 86400 + sum(int(part or 0) * unit for part, unit in zip(rest, units, strict=True))
    return math.ceil(seconds / 60)


def spelt(limit: int) -> str:
    if limit == UNLIMITED:
        return "unlimited"
    days, rest = divmod(limit, 1440)
    return (f"{days}-" if days else "") + f"{rest // 60:02}:{rest % 60:02}:00"
