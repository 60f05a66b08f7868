"""Libraries that keep a job's loops inside them.

Only the listed loops are rewritten, and each has a `LoopAdapter` that knows its end and its
counters. A module that has no such loop gets a module adapter, which wraps its functions.
"""

from __future__ import annotations

_LIGHTNING = {
    "loops.fit_loop": {("run", "while"): "lightning.LightningEpochs"},
    "loops.training_epoch_loop": {("run", "while"): "lightning.LightningSteps"},
    "loops.evaluation_loop": {("run", "while"): "lightning.LightningBatches"},
    "loops.prediction_loop": {("run", "while"): "lightning.LightningBatches"},
    "loops.loop": {("run", "while"): "lightning_1.{owner}"},
    "callbacks.timer": {},  # for its clock alone
}
_KERAS = {
    ("fit", "epoch"): "keras.KerasEpochs",
    ("fit", "epoch_iterator"): "keras.KerasSteps",
    ("evaluate", "epoch_iterator"): "keras.KerasSteps",
    ("predict", "epoch_iterator"): "keras.Predictions",
    ("fit", "epoch_iterator.enumerate_epoch()"): "keras.EnumeratedSteps",
    ("evaluate", "epoch_iterator.enumerate_epoch()"): "keras.EnumeratedSteps",
    ("predict", "epoch_iterator.enumerate_epoch()"): "keras.EnumeratedPredictions",
}

# By module, function, and the loop's target or what it walks. `{owner}` in an adapter's name
# stands for the class of `self`.
LOOP_ADAPTERS: dict[str, dict[tuple[str, str], str]] = {
    **{
        f"{package}.{module}": loops
        for package in ("lightning.pytorch", "pytorch_lightning")
        for module, loops in _LIGHTNING.items()
    },
    **{f"keras.src.backend.{name}.trainer": _KERAS for name in ("torch", "jax", "tensorflow")},
    "transformers.trainer": {
        ("_inner_training_loop", "epoch"): "huggingface.TrainerEpochs",
        ("_inner_training_loop", "range(total_updates)"): "huggingface.TrainerSteps",
        ("_inner_training_loop", "enumerate(epoch_iterator)"): "huggingface.TrainerMicroSteps",
        ("_run_epoch", "update_step"): "huggingface.TrainerSteps",
        ("evaluation_loop", "enumerate(dataloader)"): "huggingface.TrainerBatches",
    },
    "sklearn.neural_network._multilayer_perceptron": {
        ("_fit_stochastic", "it"): "scikit.Perceptron",
        ("_fit_stochastic", "batch_slice"): "adapter.LoopAdapter",
    },
    "sklearn.ensemble._gb": {("_fit_stages", "i"): "scikit.Stages"},
    "sklearn.ensemble._hist_gradient_boosting.gradient_boosting": {
        ("fit", "iteration"): "scikit.HistogramStages"
    },
    "lightgbm.engine": {("train", "i"): "boosters.LightGbm", ("cv", "i"): "boosters.LightGbmFolds"},
    "xgboost.training": {("train", "i"): "boosters.XgBoost", ("cv", "i"): "boosters.XgBoostFolds"},
    "optuna.study._optimize": {
        ("_optimize_sequential", "while"): "studies.Trials",
        ("_optimize", "n_submitted_trials"): "studies.ThreadedTrials",
    },
}

# Adapters for older versions, and those whose place they take.
STANDS_FOR = {
    "huggingface.TrainerMicroSteps": "huggingface.TrainerSteps",
    "keras.EnumeratedSteps": "keras.KerasSteps",
    "keras.EnumeratedPredictions": "keras.Predictions",
}

# Each is called with the module's variables once it has run.
MODULE_ADAPTERS = {
    "simpy.core": "libraries.simulation.adapt",
    "scipy.integrate": "libraries.solvers.adapt",
    "IPython": "libraries.notebooks.adapt",
    "pandas": "frames.readers.adapt_pandas",
    "polars": "frames.readers.adapt_polars",
    "duckdb": "frames.readers.adapt_duckdb",
    "pyarrow.parquet": "frames.batches.adapt",
    "queue": "pools.queues.adapt",
    "asyncio": "pools.coroutines.adapt",
    "joblib.parallel": "pools.joblib.adapt",
    "multiprocessing.pool": "pools.processes.adapt",
    "multiprocessing.queues": "pools.process_queues.adapt",
    "multiprocessing.spawn": "pools.processes.adapt_spawn",
    "concurrent.futures._base": "pools.futures.adapt_waits",
    "concurrent.futures.thread": "pools.futures.adapt_executor",
    "concurrent.futures.process": "pools.futures.adapt_executor",
}
