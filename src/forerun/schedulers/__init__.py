"""The pure step from a forecast to the text that a scheduler reads."""
