"""`--on` between real machines."""
