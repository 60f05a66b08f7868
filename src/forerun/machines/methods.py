"""Every model by its name. The heavy libraries load only for a model that needs them."""

from functools import partial

from forerun.domain.errors import ForerunError
from forerun.machines.default import training
from forerun.machines.interface import Trainer
from forerun.machines.paper import classical

NETWORKS = {"care-d": 128, **{f"care-d-{widest}": widest for widest in (64, 256, 512, 1024)}}
SAVABLE = ("default", *NETWORKS)
EVERY = (*SAVABLE, *classical.ESTIMATORS, "lstm", "gnn", "transformer")
LOSSES = ("absolute", "squared")


def trainer(name: str, loss: str, *, with_ranges: bool = False) -> Trainer:
    """The default always has ranges, and a baseline never."""
    try:
        if name == "default":
            return training.train
        if name in classical.ESTIMATORS:
            return classical.trainer(name)
        from forerun.machines.paper import care_d, deep
    except ImportError as error:
        message = f"The model {name} needs {error.name}. Install it: pip install 'forerun[learn]'"
        raise ForerunError("missing_extra", message) from None
    if name not in NETWORKS:
        return deep.trainer(name)
    train = care_d.with_ranges if with_ranges else care_d.train
    return partial(train, widest=NETWORKS[name], loss=loss)
