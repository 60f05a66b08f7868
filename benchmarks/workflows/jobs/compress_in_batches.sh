#!/bin/bash
started=0
for book in books/*.txt; do
    xz -6 -k "$book" &
    if ((++started % 2 == 0)); then wait; fi
done
wait
