"""Which of a customer's situations may inform which."""

import numpy as np

STRANGER = -1
"""The customer code of a situation whose customer is not known."""

LATEST = np.finfo(float).max
"""The order of a situation to predict that has none of its own: it follows all of its customer's history."""


def count_earlier(customer: np.ndarray, order: np.ndarray, split: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """[N] how many situations each one may see.

    Those are its customer's strictly earlier, labelled situations whose split is at most its own (train < val < test).
    """
    earlier = np.zeros(len(customer), np.int32)
    known = np.flatnonzero(customer != STRANGER)
    if not len(known):
        return earlier
    known = known[np.lexsort((order[known], customer[known]))]
    new_customer = np.diff(customer[known], prepend=STRANGER) != 0
    new_moment = new_customer | (np.diff(order[known], prepend=0) != 0)
    customer_start, moment_start = (np.flatnonzero(new)[new.cumsum() - 1] for new in (new_customer, new_moment))
    for level in np.unique(split):
        visible = np.append(0, np.cumsum(labelled[known] & (split[known] <= level)))
        own = split[known] == level
        earlier[known[own]] = (visible[moment_start] - visible[customer_start])[own]
    return earlier
