"""How much of the decode time went to other requests' prefills."""

from collections.abc import Sequence

import numpy as np

from specdec_bench.traffic.reply import Reply


def prefill_stall_share(good: Sequence[Reply], usual_step_ms: float | None) -> float | None:
    """A step that ends with another request's first token had its prefill in it. Its excess over a free step counts.

    It is a lower bound: the earlier parts of a chunked prefill show no token. Without any free step, it is unknown.
    """
    if not usual_step_ms:
        return None
    firsts_ms = np.sort([reply.sent_s * 1000 + reply.chunk_ms[0] for reply in good])
    sums = np.zeros((2, 2))
    for reply in good:
        # The chunks of one step reach the client a moment apart.
        ends_ms = reply.sent_s * 1000 + np.asarray(reply.chunk_ms) + usual_step_ms / 4
        gaps_ms, has_prefill = np.diff(ends_ms), np.diff(np.searchsorted(firsts_ms, ends_ms)) > 0
        sums += [[(own := has_prefill == kind).sum(), gaps_ms[own].sum()] for kind in (False, True)]
    (free, free_ms), (stalled, stalled_ms) = sums
    return max(0.0, float(stalled_ms - stalled * free_ms / free) / (free_ms + stalled_ms)) if free else None
