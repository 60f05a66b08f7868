"""The published methods of the two papers, apart from the default path."""
