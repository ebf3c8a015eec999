"""DesenAT: drop the points that a model leans on, warp the rest, and distil the clean view into them."""
