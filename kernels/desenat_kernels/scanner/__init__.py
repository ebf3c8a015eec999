"""The second stage of the damage: a simulated scanner. `damage.op` runs it."""
