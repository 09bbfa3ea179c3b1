"""Watching and interrupting the training loop."""

from contextlib import contextmanager

import numpy as np
import pytest

from bagwise.nn.weights import weights_of
from bagwise.training import checkpoint
from bagwise.training.loop import EpochLoop


@contextmanager
def watched_epochs(before_each=lambda begun: None):
    """Yield the `(member, epoch)` of each epoch begun. However short, each is checkpointed."""
    begun, train_epoch = [], EpochLoop._train_epoch

    def watched(loop, epoch):
        begun.append((loop.seed[1], epoch))
        before_each(begun)
        return train_epoch(loop, epoch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EpochLoop, "_train_epoch", watched)
        patch.setattr(checkpoint, "_TRAINING_TO_SAVING", 0)
        yield begun


def ctrl_c_after(epochs):
    def interrupt(begun):
        if len(begun) > epochs:
            raise KeyboardInterrupt

    return watched_epochs(interrupt)


def interrupt(model, bags, y, *, after):
    with ctrl_c_after(after), pytest.raises(KeyboardInterrupt):
        model.fit(bags, y)


def weights(model):
    return [weights_of(network) for network in model.networks_]


def assert_same_model(ours, theirs):
    np.testing.assert_equal(weights(ours), weights(theirs))
    np.testing.assert_equal(vars(ours.calibrator_), vars(theirs.calibrator_))
    assert ours.history_ == theirs.history_
