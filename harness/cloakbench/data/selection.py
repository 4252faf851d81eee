"""Choosing the images to protect from a pool, by how alike they are pixel for pixel."""

from itertools import combinations

import numpy as np

from cloakbench.config.schema import Selection
from cloakbench.data.images import Pixels


def select(pool: Pixels, count: int, selection: Selection) -> list[int]:
    """Their places in the pool, in order. Of equally good choices, the first is taken."""
    if selection == "first":
        return list(range(count))
    # From integers, so that every machine chooses alike.
    distance = np.sqrt([[np.square(a.astype(np.int32) - b).sum(dtype=np.int64) for b in pool] for a in pool])
    if selection == "mixed":
        pair = min(combinations(range(len(pool)), 2), key=lambda pair: distance[pair])
        others = sorted(
            set(range(len(pool))) - set(pair), key=lambda index: (-distance[index, list(pair)].sum(), index)
        )
        return sorted([*pair, *others[: count - 2]])
    groups = np.array(list(combinations(range(len(pool)), count)))
    spread = sum(distance[groups[:, i], groups[:, j]] for i, j in combinations(range(count), 2))
    return groups[np.argmin(spread) if selection == "consistent" else np.argmax(spread)].tolist()
