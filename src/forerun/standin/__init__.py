"""A stand-in for a CUDA card, which runs inside the job's own interpreter.

It is copied beside the job under another name, so its imports are relative. The job's tensors
live on PyTorch's `meta` device and hold no data. What a card would have done with them goes into a
log, which `forerun.estimators.card` replays for each card.

`allocator`, `timing`, `recorder` and `boot` use only the standard library of Python 3.9. The other
modules import PyTorch, and are loaded once the job has imported it.
"""
