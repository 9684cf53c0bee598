"""The paper's transient memory: tokens, MinHash and tables."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, Shaped

from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.features.minhash import MinHash, mix
from ptq.features.tokens import AbstractTokenizer
from ptq.transient.base import AbstractTransient
from ptq.transient.table import AbstractTable, Address


class HashedMemory(AbstractTransient):
    """The paper's transient: tables of action values, addressed by locality-sensitive hashing.

    The signature of an observation's tokens is cut into one band per table, and each band hashes
    to a bin. Sets of Jaccard similarity J share a band of R = hashes / tables values with
    probability J^R, so short bands make similar observations neighbours.

    Attributes:
        tokenizer: From an observation to its set of tokens.
        minhash: From that set to its signature, whose length is a multiple of the number of tables.
        tables: Where the values are held, such as `SlotTables` or `IndexHashTable`.

    Example:
        Four tables, with bands of two hashes:

        ```python
        memory = ptq.HashedMemory(
            ptq.GridTokens(env.layout),
            ptq.MinHash(4 * 2, key=jax.random.key(0)),
            ptq.SlotTables(4, num_bins=1024, num_slots=8, num_actions=env.num_actions, rho=0.85),
        )
        address = memory.address(obs)
        memory = memory.put(address).update(address, action=0, step=0.5)
        memory.get(address)  # 0.5 for action 0.
        ```
    """

    tokenizer: AbstractTokenizer
    minhash: MinHash
    tables: AbstractTable

    def __check_init__(self) -> None:
        if self.minhash.num_hashes % self.tables.num_tables != 0:
            raise ConfigError(
                f"{self.minhash.num_hashes} hashes cannot be cut into equal bands for "
                f"{self.tables.num_tables} tables"
            )

    def address(self, obs: Shaped[ArrayLike, "..."]) -> Address:
        tokens, mask = self.tokenizer(obs)
        signature = self.minhash(tokens, mask)
        # A band's hash is a sum, so each value is first mixed with its position. Otherwise two
        # bands with the same values in another order would share a bin.
        positions = mix(jnp.arange(self.minhash.num_hashes, dtype=jnp.uint32))
        bands = mix(signature ^ positions).reshape(self.tables.num_tables, -1)
        band_hashes = bands.sum(axis=1, dtype=jnp.uint32)
        bins = band_hashes % np.uint32(self.tables.num_bins)
        return Address(bins=bins, tag=self.minhash.tag(tokens, mask))

    def get(self, address: Address) -> Float[Array, " actions"]:
        return self.tables.get(address)

    def get_as_if_put(self, address: Address) -> Float[Array, " actions"]:
        return self.tables.get_as_if_put(address)

    def put(self, address: Address) -> "HashedMemory":
        return replace(self, tables=self.tables.put(address))

    def put_batch(self, addresses: Address, mask: Bool[ArrayLike, " envs"]) -> "HashedMemory":
        return replace(self, tables=self.tables.put_batch(addresses, mask))

    def update(
        self, address: Address, action: Int[ArrayLike, ""], step: Real[ArrayLike, ""]
    ) -> "HashedMemory":
        return replace(self, tables=self.tables.update(address, action, step))

    def update_batch(
        self, addresses: Address, actions: Int[ArrayLike, " envs"], steps: Real[ArrayLike, " envs"]
    ) -> "HashedMemory":
        return replace(self, tables=self.tables.update_batch(addresses, actions, steps))

    def decay(self, factor: Real[ArrayLike, ""]) -> "HashedMemory":
        return replace(self, tables=self.tables.decay(factor))

    def report(self) -> tuple["HashedMemory", dict[str, Float[Array, ""]]]:
        tables, metrics = self.tables.report()
        return replace(self, tables=tables), metrics
