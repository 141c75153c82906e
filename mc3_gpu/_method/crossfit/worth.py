"""Which pretrained members have not earned the time that they take on each new row."""

from __future__ import annotations

from mc3_gpu._learners.pretrained.base import Pretrained
from mc3_gpu._method.crossfit.blending import blend_losses
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._method.crossfit.members import CrossFitted
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._target.metrics import Gain
from mc3_gpu.ops._softmax import softmax


def no_better_than_chance(members: dict[Candidate, CrossFitted], held: HeldOut) -> list[Candidate]:
    """Those that do not clearly beat the classes' shares, unless that is every member.

    A blend would give such a member weight to soften the others, and a level above might read it.
    """
    tried = [c for c in members if c.screened and isinstance(c.learner, Pretrained)]
    if not tried:
        return []
    chance = blend_losses(held, [softmax(held.xp.tile(held.prior, (len(held.rows), 1)))])
    idle = [
        c
        for c in tried
        if not Gain.between(chance, blend_losses(held, [members[c].oof])).is_clear()
    ]
    return idle if len(idle) < len(members) else []
