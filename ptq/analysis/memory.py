"""What a hashed memory holds, as a table."""

from typing import TYPE_CHECKING, Any

import numpy as np

import ptq
from ptq._core.deferred import jax
from ptq._core.errors import ConfigError

if TYPE_CHECKING:
    from pandas import DataFrame


def memory_table(part: Any) -> "DataFrame":
    """A row for each entry of a hashed memory: its place, and its true value for each action.

    The columns are `table` and `bin`; for `SlotTables` also `slot`, `tag` and `age`, which is 0 for
    a bin's latest put; and then `value_0`, `value_1` and so on. Without tags, rows of zeros are
    left out. Q_T of an observation is a weighted sum of such entries, and `memory.address(obs)`
    gives its bins and its tag.

    Args:
        part: An agent, a memory or its tables.

    Example:
        ```python
        tables = ptq.SlotTables(num_tables=1, num_bins=8, num_slots=4, num_actions=2, rho=0.85)
        address = ptq.Address(bins=[5], tag=42)
        tables = tables.put(address).update(address, action=1, step=1.0).decay(0.5)
        entries = ptq.analysis.memory_table(tables)
        assert entries.loc[0, ["bin", "tag", "value_1"]].tolist() == [5, 42, 0.5]
        ```
    """
    import pandas as pd  # Slow to import.

    nodes = jax.tree.leaves(part, is_leaf=lambda node: isinstance(node, ptq.AbstractTable))
    found = [node for node in nodes if isinstance(node, ptq.AbstractTable)]
    if len(found) != 1:
        raise ConfigError(
            f"a table of the memory needs one hashed memory, and this {type(part).__name__} has "
            f"{len(found)}"
        )
    (tables,) = found
    values = np.asarray(tables.true_values)
    if isinstance(tables, ptq.SlotTables):
        in_use = np.asarray(tables.ages) < tables.num_slots
    else:
        in_use = values.any(axis=-1)

    places = np.nonzero(in_use)
    names = ["table", "bin", "slot", *(f"slot_{axis}" for axis in range(1, in_use.ndim))]
    columns = dict(zip(names, places, strict=False))
    if isinstance(tables, ptq.SlotTables):
        columns["tag"] = np.asarray(tables.tags)[places]
        columns["age"] = np.asarray(tables.ages)[places]
    for action, column in enumerate(values[places].T):
        columns[f"value_{action}"] = column
    return pd.DataFrame(columns)
