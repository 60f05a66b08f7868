"""The catalogue of GPU cards: the shipped ones, and the user's own."""
