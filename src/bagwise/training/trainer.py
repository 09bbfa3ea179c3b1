"""Training an ensemble's networks, in turn or side by side, and on from a checkpoint."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from bagwise.training.checkpoint import Checkpoint
from bagwise.training.devices import Device, fabric_for, repeatable
from bagwise.training.loop import Loop, Outcome
from bagwise.utils.parallel import cores, parallel_map
from bagwise.utils.parallel.threads import threads_at_most
from bagwise.utils.progress import track
from bagwise.utils.state import State

LoopOf = Callable[[int, State | None], Loop]
"""A member's loop: new, or going on from a state of it."""


@dataclass
class Ensemble:
    """`states` has each member's `Loop.state`, or None if it has not begun."""

    loop_of: LoopOf
    device: Device
    checkpoint: Checkpoint
    states: list[State | None]

    @classmethod
    def resumed(
        cls, loop_of: LoopOf, device: Device, checkpoint: Checkpoint, members: int
    ) -> "Ensemble":
        fabric = fabric_for(device)
        saved = fabric.broadcast(checkpoint.load() if fabric.is_global_zero else None)
        return cls(loop_of, device, checkpoint, saved["members"] if saved else [None] * members)

    @property
    def outcomes(self) -> list[Outcome]:
        return [Outcome(**state["outcome"]) if state else Outcome() for state in self.states]

    @property
    def waiting(self) -> list[int]:
        return [member for member, outcome in enumerate(self.outcomes) if not outcome.finished]

    def train_in_turn(self) -> None:
        with repeatable(self.device):
            for member in self.waiting:
                loop = self.loop_of(member, self.states[member])
                remaining = range(len(loop.outcome.history), loop.course.epochs)
                for _ in track(remaining, f"Network {member + 1} of {len(self.states)}: epochs"):
                    loop.run_epoch()
                    if loop.outcome.finished:
                        break
                    self._keep(member, loop.state)
                self.states[member] = loop.state()
                self._keep(member, loop.state)
        self._finish()

    def train_side_by_side(self, epochs: int) -> None:
        """Worker processes take one epoch at a time, so that this one alone writes."""

        def rounds() -> Iterator[list[tuple[int, State | None]]]:
            while waiting := self.waiting:
                yield [(member, self.states[member]) for member in waiting]

        # Rounding follows the threads, so a member that is left alone gets no more of them.
        work = partial(_one_epoch, self.loop_of, self.device, max(1, cores() // len(self.states)))
        done = min(len(outcome.history) for outcome in self.outcomes)
        for jobs in track(rounds(), "Epochs", total=epochs - done):
            for member, state in parallel_map(
                work, jobs, "Networks", prefer="processes", ordered=False
            ):
                self.states[member] = state
                self._keep(member, state.copy)
        self._finish()

    def _keep(self, member: int, state: Callable[[], State]) -> None:
        def of_all() -> State:
            return {"members": [*self.states[:member], state(), *self.states[member + 1 :]]}

        if fabric_for(self.device).is_global_zero:
            self.checkpoint.save(of_all)

    def _finish(self) -> None:
        fabric = fabric_for(self.device)
        if fabric.is_global_zero:
            self.checkpoint.finish({"members": self.states})
        fabric.barrier()


def _one_epoch(
    loop_of: LoopOf, device: Device, threads: int, job: tuple[int, State | None]
) -> tuple[int, State]:
    with repeatable(device), threads_at_most(threads):
        loop = loop_of(*job)
        loop.run_epoch()
    return job[0], loop.state()
