"""Score the stand-in card on public measurements of real cards."""
