"""Records what real processes ask of the disk, and opens each home that a power cut could have left."""
