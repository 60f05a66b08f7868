"""Split a command's time into its parts. Pure."""

Span = tuple[str, float, float]  # a function, and when it began and ended
PARTS = ("command start", "sandbox set-up", "job's start-up", "sampling", "fingerprint", "wrap-up")


def split_s(
    spans: list[Span], began_s: float, wall_s: float, start_up_s: float
) -> dict[str, float]:
    """Each run of the job counts for its bare start-up, and for sampling beyond that."""

    def of(name: str) -> list[tuple[float, float]]:
        return sorted((began, ended) for own, began, ended in spans if own == name)

    def total_s(*names: str) -> float:
        return sum(ended - began for name in names for began, ended in of(name))

    runs_s = [
        min(closed for closed, _ in of("Job.close") if closed >= started) - started
        for _, started in of("Sandbox.start")
    ]
    starting_s = sum(min(run_s, start_up_s) for run_s in runs_s)
    known_s = (
        of("Sandbox.__enter__")[0][0] - began_s,
        total_s("Sandbox.__enter__", "Sandbox.start"),
        starting_s,
        sum(runs_s) - starting_s,
        total_s("fingerprint"),
    )
    return dict(zip(PARTS, (*known_s, wall_s - sum(known_s)), strict=True))
