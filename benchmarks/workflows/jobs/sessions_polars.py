"""Split each user's events into sessions, and rank the users, in Polars."""

import polars as pl

events = pl.scan_parquet("events.parquet").sort("user", "ts").collect()
is_new = pl.col("ts").diff().over("user") > pl.duration(days=1)
events = events.with_columns(session=is_new.fill_null(True).cum_sum())
sessions = events.group_by("user", "session").agg(pl.col("amt").sum(), pl.col("cat").n_unique())
users = sessions.group_by("user").agg(pl.col("amt").median(), pl.len()).sort("amt")
events.join(users, on="user").write_parquet("sessions.parquet")
