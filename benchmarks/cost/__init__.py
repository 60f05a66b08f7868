"""What a forecast and a plan cost, and where that time goes."""
