"""How often a customer chose each item before."""

import numpy as np

from tcnet_lightning.data_modules.storage.store import Store
from tcnet_lightning.data_modules.validation.table import rows_of
from tcnet_lightning.history.visibility import Timeline, customer_chunks

DECAYS = (1.0, 0.75, 0.0)  # the whole history, its recent part, and the last time alone
LOYALTY_WIDTH = len(DECAYS) + 1


def loyalty(store: Store, unlabelled: bool = False) -> np.ndarray:
    """[R, LOYALTY_WIDTH] each item's smoothed share of the times that its customer was offered it, at each decay.

    The last column rises steeply with the first purchase, which in a large catalogue says the most.
    Unlabelled alternatives are all one item, since their places mean nothing.
    """
    columns = np.zeros((len(store.item), LOYALTY_WIDTH), np.float32)
    for situations in customer_chunks(store):
        rows, owner = rows_of(store.offsets, situations), np.repeat(situations, store.sizes[situations])
        events = np.stack([store.chosen[rows], store.taken[rows] == 0], 1) * store.frequency[owner, None]
        timeline = Timeline.of(store, owner, (store.item if unlabelled else store.item_id)[rows])
        sums = timeline.earlier_sums(events.repeat(len(DECAYS), 1), np.array(2 * DECAYS, np.float32))
        chosen, offered = np.split(sums, 2, 1)
        columns[rows] = np.hstack([2 * chosen / (offered + 1), chosen[:, :1] / (chosen[:, :1] + 1)])
    return columns
