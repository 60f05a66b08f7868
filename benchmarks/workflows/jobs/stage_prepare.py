"""The first of three stages: writes a table of features."""

import csv
import hashlib

with open("features.csv", "w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["id", "first", "second"])
    for number in range(12_000):
        digest = hashlib.pbkdf2_hmac("sha256", str(number).encode(), b"salt", 1500)
        table.writerow([number, digest[0] / 255, digest[1] / 255])
