"""Hypothesis strategies for documents that a stranger has changed."""

import copy
import os

from hypothesis import settings
from hypothesis import strategies as st

any_json = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from([10**400, 2**64 - 1, 1e308, -1, "\ud800", "\0", "%s", "throughput", [[]]]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)


def examples(count):
    """That many seeded examples; with TCPBENCH_TEST_FUZZ=N, N times as many random ones."""
    times = int(os.environ.get("TCPBENCH_TEST_FUZZ", 0))
    return settings(max_examples=count * max(times, 1), derandomize=not times)


@st.composite
def mangled(draw, originals):
    """One of `originals`, with a few of its values replaced or removed, at any depth."""
    document = copy.deepcopy(originals[draw(st.integers(0, len(originals) - 1))])
    for _ in range(draw(st.integers(1, 3))):
        part = document
        while part:
            keys = list(part) if isinstance(part, dict) else range(len(part))
            key = draw(st.sampled_from(keys))
            if isinstance(part[key], (dict, list)) and part[key] and draw(st.integers(0, 7)):
                part = part[key]
                continue
            if draw(st.integers(0, 7)):
                part[key] = copy.deepcopy(draw(any_json))
            else:
                del part[key]
            break
    return document
