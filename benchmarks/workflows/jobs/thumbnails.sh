#!/bin/sh
# A thumbnail of each picture, two at a time, and a list of their sizes.
set -e
mkdir -p small
find pictures -name '*.jpg' -print0 |
    xargs -0 -P 2 -I{} sh -c 'convert "$1" -blur 0x2 -resize 25% "small/$(basename "$1")"' _ {}
du -b small/*.jpg | sort -n >sizes.txt
