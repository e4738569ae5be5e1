"""Parse server-sent events, as the HTML standard defines them, from bytes in any fragmentation."""

import codecs

MAX_EVENT_MIB = 16
_SHORT = 65_536
_LF, _CR = b"\n\r"


class EventTooLarge(Exception):
    pass


class EventParser:
    __slots__ = ("_after_cr", "_data", "_first_line", "_kind", "_partial", "_size")

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._kind = b""
        self._size = 0
        self._after_cr = False
        self._first_line = True

    def feed(self, fragment: bytes) -> list[tuple[bytes, bytes]]:
        # Nearly always, a fragment is one whole event of one line.
        if fragment[:6] == b"data: " and not (self._size or self._kind) and len(fragment) < _SHORT:
            data = fragment[6:-2]
            if fragment[-1] == fragment[-2] == _LF and _LF not in data and _CR not in data:
                self._after_cr = self._first_line = False
                return [(b"", data)]
        if not fragment:
            return []
        if self._after_cr or b"\r" in fragment:
            # A CR ends its line at once, so that the event is timed now. An LF right after it is the same end.
            rest = fragment.removeprefix(b"\n") if self._after_cr else fragment
            self._after_cr = fragment.endswith(b"\r")
            fragment = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, unfinished = fragment.split(b"\n")
        if lines and self._partial:
            self._size -= sum(map(len, self._partial))
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        if lines and self._first_line:
            lines[0], self._first_line = lines[0].removeprefix(codecs.BOM_UTF8), False
        events = []
        for line in lines:
            if not line:
                if self._data:
                    events.append((self._kind, b"\n".join(self._data)))
                self._data, self._kind, self._size = [], b"", 0
                continue
            field, _, value = line.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
                self._grow(len(line))
            elif field == b"event":
                self._kind = value.removeprefix(b" ")
        if unfinished:
            self._partial.append(unfinished)
            self._grow(len(unfinished))
        return events

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_EVENT_MIB * 2**20:
            raise EventTooLarge(f"the server sent an event beyond the limit of {MAX_EVENT_MIB} MiB")
