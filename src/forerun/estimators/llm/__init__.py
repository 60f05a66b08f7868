"""Guesses by a language model, alone or with similar runs from the knowledge base."""
