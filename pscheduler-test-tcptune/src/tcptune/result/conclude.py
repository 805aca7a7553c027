"""The whole road from two participants' results to the result that users see."""

from __future__ import annotations

from tcptune import Json
from tcptune.plan import Trial
from tcptune.result.merge import merge


def conclude(trial: Trial, documents: list[object]) -> Json:
    """Merge the source's and the dest's results, and judge the run."""
    return merge(trial, documents)
