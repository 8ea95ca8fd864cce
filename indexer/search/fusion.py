"""Joins the keyword and the dense ranking."""

from indexer.store.interface import Scores


def fuse(keywords: Scores, dense: Scores, understood: float) -> Scores:
    """The best first."""
    top, floor = max(keywords.values(), default=1), min(dense.values(), default=0)
    fused = {
        point: keywords.get(point, 0) / top + understood * (dense.get(point, floor) - floor)
        for point in keywords.keys() | dense.keys()
    }
    return dict(sorted(fused.items(), key=lambda item: -item[1]))
