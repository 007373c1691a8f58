"""Steps on sampled signals."""
