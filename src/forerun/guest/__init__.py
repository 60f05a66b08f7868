"""The part of the leap probe that runs inside the job's own interpreter.

It is copied beside the job under another name, so its imports are relative. It uses only the
standard library of Python 3.9. `events` lists what it tells the host.
"""
