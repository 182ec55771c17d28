import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tcnet_lightning.history.visibility import Timeline

EVENTS = st.tuples(st.integers(-1, 2), st.integers(0, 5), st.integers(0, 2), st.booleans())


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(EVENTS, min_size=1, max_size=25))
def test_sums_equal_those_of_a_double_loop(events):
    stream, order, split, labelled = map(np.array, zip(*events, strict=True))
    values, decay = np.random.default_rng(0).random((len(events), 3)), np.array([1, 0.5, 0])
    expected = np.zeros_like(values)
    for now in np.flatnonzero(stream >= 0):
        seen = (stream == stream[now]) & (order < order[now]) & (split <= split[now]) & labelled
        for then in np.flatnonzero(seen):
            expected[now] += values[then] * decay ** len(set(order[seen & (order > order[then])]))
    np.testing.assert_allclose(Timeline(stream, order, split, labelled).earlier_sums(values, decay), expected)
