"""From outcomes to numbers: counts, rates, curves and their statistics."""
