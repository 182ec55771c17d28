import pytest

import tcnet_lightning as tc
from tcnet_lightning.data_modules.simulator import HOTEL_COLUMNS


@pytest.fixture(scope="session")
def train(tmp_path_factory, private_cache):
    """Fit a model on a frame of hotel searches, briefly, and give its run folder."""

    def fit(frame, model="MNL", epochs=1, **columns):
        data = tc.LongTable(frame, **HOTEL_COLUMNS | columns)
        return tc.fit(data, model, run_dir=tmp_path_factory.mktemp("run"), trainer={"max_epochs": epochs}).path

    return fit


@pytest.fixture(scope="session")
def mnl(train):
    """Its weights are all 1, but it has a weight column and an availability column."""
    frame = tc.simulate_hotels(1500).with_columns(guests=1, open=1)
    return train(frame, tc.MNL(item_constants=False), weight="guests", available="open")


@pytest.fixture(scope="session")
def net(train):
    return train(tc.simulate_hotels(3000).with_columns(open=1), "TCNet", epochs=3, available="open")
