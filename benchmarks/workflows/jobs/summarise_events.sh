#!/bin/sh
jq -r 'select(.amount > 10) | [.user, (.url | sub("\\?.*"; "")), .amount] | @csv' events.jsonl >events.csv
awk -F, '{ spent[$1] += $3 } END { for (user in spent) print spent[user], user }' events.csv |
    sort -rn >spenders.txt
gzip -9 events.csv
