"""Model files of earlier formats, brought up to the current one as they are read."""

from bagwise.tasks.registry import task_class
from bagwise.utils.state import State

# In format 1 every neural model had `alpha`. Without a GP it only scaled the loss.
_WITH_KL_TERM = {"att-gp", "gp-att", "att-dgp", "agp", "bleed-net"}
_IMPLIED_BY_FORMAT_1: dict[str, State] = {
    "vgpmil": {"intercept": False, "balance_bags": False},
    "mil-forest": {"patience": None, "balance_bags": False},
}
_OF_SECOND_STAGE = {"second_stage", "weighted", "inducing_points"}


def migrate(state: State, version: int) -> State:
    """A model's state in the current format. It gives the same predictions."""
    return _from_format_1(state) if version == 1 else state


def _from_format_1(old: State) -> State:
    state = _renamed(old, outputs="labels", decision="calibration")
    name, settings, learned = state["name"], dict(state["settings"]), state["learned"]
    if preprocessing := state["preprocessing"]:
        of_format_1 = task_class(preprocessing["task"]).format_1_settings
        state["preprocessing"] = preprocessing | {
            "settings": {**preprocessing["settings"], **of_format_1}
        }
    if name not in _WITH_KL_TERM:
        settings.pop("alpha", None)
    if name == "wildcat":
        settings = _renamed(settings, low_weight="alpha")
    settings |= _IMPLIED_BY_FORMAT_1.get(name, {})
    if "networks" in learned:
        learned = _renamed(
            learned,
            networks="weights",
            frozen="frozen_weights",
            familiarity="ood_check",
            by_maximum="max_pooling",
        )
        learned["backbones"] = None
        settings["precision"] = "float32"
    if name == "summary-trees":
        learned = {"trees": learned}
    elif name == "auto":
        members = {title: _from_format_1(member) for title, member in learned["members"].items()}
        learned = _renamed(learned, lines="calibrations") | {"members": members}
    elif name == "2ss":
        of_network = {key: value for key, value in settings.items() if key not in _OF_SECOND_STAGE}
        first_stage = state | {"settings": of_network, "learned": learned}
        learned = {
            "first_stage": first_stage,
            "gp": _from_format_1(learned["gp"]),
            "history": learned["history"],
        }
        del settings["members"]
    return state | {"settings": settings, "learned": learned}


def _renamed(values: State, **names: str) -> State:
    return {names.get(key, key): value for key, value in values.items()}
