import numpy as np
import pytest

from tests.in_process import base  # noqa: F401


@pytest.fixture
def rng():
    return np.random.default_rng(0)
