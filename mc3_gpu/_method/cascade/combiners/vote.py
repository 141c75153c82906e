"""The paper's majority vote."""

from __future__ import annotations

from dataclasses import dataclass

from mc3_gpu._device import Array, array_namespace
from mc3_gpu._method.cascade.model import Key
from mc3_gpu._utils.serializable import serializable


@serializable("vote")
@dataclass(eq=False)
class Vote:
    """The mean probability counts as one more voter: it breaks ties, and overturns nothing."""

    inputs: list[Key]

    @property
    def parts(self) -> list[float]:
        return [1 / len(self.inputs)] * len(self.inputs)

    def predict(self, probas: dict[Key, Array], table: Array) -> Array:
        voters = [probas[key] for key in self.inputs]
        classes = array_namespace(voters[0]).arange(voters[0].shape[1])
        total = sum(voters) / len(voters)
        for proba in voters:
            total += proba.argmax(axis=1)[:, None] == classes
        return total / (len(voters) + 1)
