"""The second stage: fits a line by gradient descent."""

import csv
import json

with open("features.csv") as file:
    rows = [(float(row["first"]), float(row["second"])) for row in csv.DictReader(file)]
slope = offset = 0.0
for _ in range(2500):
    for x, y in rows:
        miss = slope * x + offset - y
        slope, offset = slope - 0.001 * miss * x, offset - 0.001 * miss
with open("model.json", "w") as file:
    json.dump({"slope": slope, "offset": offset}, file)
