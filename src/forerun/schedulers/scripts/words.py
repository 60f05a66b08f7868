"""The words of a directive. Each knows where it stands, so that it can be replaced in place."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

Edit = tuple["Word", str]


@dataclass(frozen=True)
class Word:
    """`text` is without quotes, and `places` has the offset in the script of each character."""

    text: str
    places: tuple[int, ...]
    line: int

    def __getitem__(self, part: slice) -> "Word":
        return Word(self.text[part], self.places[part], self.line)

    @property
    def end(self) -> "Word":
        """What replaces this is added to the word."""
        return Word("", self.places[-1:], self.line)

    def find_all(self, pattern: str) -> list["Word"]:
        """The first group of each match."""
        return [self[slice(*found.span(1))] for found in re.finditer(pattern, self.text, re.I)]


def split_words(text: str, start: int, end: int, line: int) -> Iterator[Word]:
    """Quotes and backslashes group, a `#` starts a comment, and nothing is expanded."""
    places: list[int] = []
    quote, escaped, begun = "", False, False
    for at in range(start, end + 1):
        char = text[at] if at < end else " "
        if escaped and at < end:
            escaped = False
            places += [at] * (char != "\n")
        elif char == "\\":
            escaped = True
        elif char == quote:
            quote = ""
        elif not quote and char in "\"'":
            quote, begun = char, True
        elif quote or not (char.isspace() or char == "#"):
            places.append(at)
        else:
            if places or begun:
                yield Word("".join(text[place] for place in places), tuple(places), line)
            places, begun = [], False
            if char == "#":
                return
    if quote:
        raise ValueError(f"The quote {quote} is not closed.")


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Quotes in and around a word stay where they are."""
    chars, appended = list(text), [""] * len(text)
    for word, new in edits:
        if not word.text:
            appended[word.places[0]] += new
            continue
        for place in word.places:
            chars[place] = ""
        chars[word.places[0]] = new
    return "".join(char + more for char, more in zip(chars, appended, strict=True))
