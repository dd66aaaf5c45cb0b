"""The wait between attempts grows, up to its limit."""

import random

from hypothesis import given
from hypothesis import strategies as st

from transport.backoff import Backoff


@given(st.integers())
def test_backoff_starts_at_a_second_and_reaches_but_never_passes_five_minutes(seed):
    backoff = Backoff(random.Random(seed))
    delays = [backoff.next() for _ in range(40)]
    assert delays == sorted(delays)
    assert 1 <= delays[0] <= 1.25 and 2 <= delays[1] <= 2.5 and delays[-1] == 300
    backoff.reset()
    assert backoff.next() <= 1.25
