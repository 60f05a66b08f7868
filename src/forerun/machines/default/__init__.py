"""The default model: a new machine as a blend of known ones, corrected by its few runs."""
