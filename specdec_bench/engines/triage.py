"""Find the cause of a failure in an engine's log."""

import re
from collections.abc import Iterable

_DECORATION = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|^(\([^()]* pid=\d+\) ?)+|^\[rank\d+\]: ?")
_LOG_HEAD = re.compile(r"^(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL) [\d-]+ [\d:.]+ \[[^\]]*\] ?")
_EXCEPTION = re.compile(r"^([\w.]*(Error|Exception|Exit)\b(: .*|$)|[\w .-]+: error: .*)")
# What an engine raises last, after another of its processes has logged the real cause.
_SYMPTOM = re.compile(r"(?i)initialization failed|see (the )?(root cause|stack trace)|EngineDeadError|CancelledError")
_LONGEST = 600


def first_cause(lines: Iterable[str]) -> str:
    """The first exception that is no mere symptom; else the first logged error; else the last line."""
    cause: list[str] = []
    first_error = symptom = last = ""
    superseded = False
    for raw in lines:
        line = _DECORATION.sub("", _DECORATION.sub("", raw.rstrip()[:4000]))
        head = _LOG_HEAD.match(line)
        text = line[head.end() :] if head else line
        level = head["level"] if head else None
        last = text.strip() or last
        if level in ("DEBUG", "INFO", "WARNING"):
            continue
        if cause and not superseded:
            # Within a chain of exceptions the last is the one that explains. Details may follow it, indented.
            if text.startswith(("During handling of", "The above exception was")):
                superseded = True
            elif text.strip() and (text.startswith(" ") or "validation error" in cause[-1]) and len(cause) < 4:
                cause.append(text.strip())
            elif text.strip():
                break
        elif _EXCEPTION.match(text):
            if _SYMPTOM.search(text):
                symptom = symptom or text
                if cause:
                    break
            else:
                cause, superseded = [text], False
        elif level or (re.search(r"(?i)\b(error|fatal)\b", text[:80]) and not text.startswith(" ")):
            first_error = first_error or text
    found = " ".join(cause) or first_error or symptom or (f"its last line is: {last}" if last else "its log is empty")
    return re.sub(r" \[type=\w+, input_value=.*", "", found)[:_LONGEST]
