"""PEDAL (Prabhu, 2024): text in and text out, over any model. Start with `method`."""
