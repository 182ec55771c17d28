import pytest

from tcnet_lightning.history import estimation


@pytest.fixture(scope="package", autouse=True)
def short_estimation():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(estimation, "MIN_STEPS", 40)
        yield
