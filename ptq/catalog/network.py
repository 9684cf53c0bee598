"""The permanent network: its flags and its builders."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq.catalog.rollout import RolloutFlags
from ptq.catalog.spec import Task
from ptq.cli.fields import option
from ptq.cli.numbers import Bounds, Count, Rate

Depth = Annotated[int, Bounds(0, 256)]
InputNorm = Literal["batch-renorm", "running", "running-affine", "none"]

LAYERS = ("width", "depth", "filters", "windows", "input_norm", "layer_norm", "crelu")


@dataclass(frozen=True, kw_only=True)
class NetworkFlags(RolloutFlags):
    help_title: ClassVar[str] = "network"

    width: Count = option(1024, needs=lambda c: c.depth > 0 or c.recurrent is not None)
    """Units in each dense hidden layer."""
    depth: Depth = 4
    """Number of dense hidden layers."""
    filters: tuple[Count, ...] | None = option(None, advanced=True)
    """Channels of each 3x3 convolution before the dense layers, for observations with a grid."""
    windows: Count | None = option(None, excludes=("filters",), advanced=True)
    """Number of learned Gaussian pooling windows over the grid, in place of convolutions."""
    input_norm: InputNorm = "running-affine"
    """Observation normalisation. running-affine adds a learned gain and bias to running.
    batch-renorm is the paper's, and inflates the permanent values in small minibatches."""
    layer_norm: bool = option(True, advanced=True)
    """Apply LayerNorm in each hidden layer."""
    crelu: bool = option(False, enables=True)
    """Use concatenated ReLU (CReLU) in place of ReLU, which gives each unit two outputs."""
    duelling: Rate | None = option(None, enables=True)
    """Use a duelling network, whose advantages are scaled by this factor."""
    recurrent: Literal["gru", "rtu"] | None = option(
        None, enables=True, requires="q_lambda", excludes=("filters", "windows")
    )
    """Make the permanent network recurrent: a gated recurrent unit, or recurrent trace units."""
    carry_size: Count | None = option(None, needs="recurrent")
    """Units in the recurrent layer. By default --width."""


def make_layers(
    c: NetworkFlags,
    task: Task,
    key: PRNGKeyArray,
    *,
    outputs: int,
    width: int,
    depth: int,
    input_norm: str,
) -> ptq.AbstractNetwork:
    """Dense layers, after `--windows` or the convolutions of `--filters`, if there are any."""
    if c.windows is not None:
        network = functools.partial(
            ptq.PermanentWindows, task.layout, windows=c.windows, embedding=task.embedding
        )
    elif c.filters is not None:
        kernels = [3] * len(c.filters)
        strides = [1] * len(c.filters)
        if task.tile is not None:  # The first convolution makes one cell of each tile.
            kernels[0] = task.tile
            strides[0] = task.tile
        network = functools.partial(
            ptq.PermanentConv, task.layout, filters=c.filters, kernel=kernels, stride=strides
        )
    else:
        network = functools.partial(ptq.PermanentMLP, task.layout.size)
    return network(
        num_actions=outputs,
        width=width,
        depth=depth,
        input_norm=input_norm,
        layer_norm=c.layer_norm,
        crelu=c.crelu,
        key=key,
    )


def make_network(
    c: NetworkFlags, task: Task, key: PRNGKeyArray, outputs: int
) -> ptq.AbstractNetwork:
    """The layers of the permanent part."""
    return make_layers(
        c, task, key, outputs=outputs, width=c.width, depth=c.depth, input_norm=c.input_norm
    )


def make_permanent(c: NetworkFlags, task: Task, key: PRNGKeyArray) -> ptq.AbstractPermanent:
    """The network of action values: plain, duelling or recurrent."""
    if c.recurrent is not None:
        recurrent = ptq.PermanentGRU if c.recurrent == "gru" else ptq.PermanentRTU
        return recurrent(
            obs_size=task.layout.size,
            num_actions=task.num_actions,
            width=c.width,
            depth=c.depth,
            carry_size=c.carry_size,
            input_norm=c.input_norm,
            layer_norm=c.layer_norm,
            crelu=c.crelu,
            duelling=c.duelling,
            key=key,
        )
    if c.duelling is None:
        return make_network(c, task, key, outputs=task.num_actions)
    network = make_network(c, task, key, outputs=task.num_actions + 1)  # The extra one is V(s).
    return ptq.Duelling(network, c.duelling)
