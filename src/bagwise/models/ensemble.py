"""Training an ensemble's networks: from nothing, from another model, or on from a checkpoint."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from bagwise.models.checkpoint import Checkpoint
from bagwise.models.loop import Loop, Outcome
from bagwise.models.storage import State
from bagwise.models.weights import Weights, load_weights, weights_of
from bagwise.nn.network import Network

if TYPE_CHECKING:
    from lightning_fabric import Fabric


def train_in_turn(
    loop_of: Callable[[int], Loop], members: int, checkpoint: Checkpoint, fabric: "Fabric"
) -> tuple[list[Outcome], list[str]]:
    """Each member's outcome, and a note if an earlier run had done part of the work."""
    writes = fabric.is_global_zero
    saved = fabric.broadcast(checkpoint.load() if writes else None)
    outcomes = [Outcome(**outcome) for outcome in saved["finished"]] if saved else []
    notes = []

    def state(loop: Loop | None) -> State:
        return {"finished": [vars(done) for done in outcomes], "running": loop and loop.state()}

    def keep(loop: Loop) -> None:
        if writes:
            checkpoint.save(partial(state, loop))

    for member in range(len(outcomes), members):
        loop = loop_of(member)
        if saved and member == len(saved["finished"]):
            loop.resume(saved["running"])
            notes.append(
                f"Training went on from epoch {len(loop.outcome.history)} of network "
                f"{member + 1}, where an earlier run had stopped."
            )
        outcomes.append(loop.run(f"Network {member + 1} of {members}", partial(keep, loop)))
    if writes:
        checkpoint.finish(state(None))
    fabric.barrier()
    return outcomes, notes


def inherit(network: Network, source: Weights) -> None:
    """Take the weights that fit. A score map of other outputs starts as copies of the first."""
    weights = weights_of(network)
    for name, value in source.items():
        if value.shape == weights[name].shape:
            weights[name] = value
        elif name.startswith("encoder.readout.score."):
            weights[name][:] = value[0]
    load_weights(network, weights)
