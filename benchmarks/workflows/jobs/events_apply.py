"""A function for each user and one for each row, then a join."""

import pandas as pd

events = pd.read_csv("events.csv", parse_dates=["ts"])
users = events.groupby("user").apply(
    lambda g: pd.Series({"gap": g.ts.sort_values().diff().mean(), "top": g.cat.mode().iloc[0]})
)
events["band"] = events.apply(lambda row: f"{row['cat']}_{int(row['amt']) // 10}", axis=1)
events.merge(users.reset_index(), on="user").to_csv("out.csv", index=False)
