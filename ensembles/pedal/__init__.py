"""Votes on answers. `method` is PEDAL (Prabhu, 2024), `ensemble` the public class, and `fitting` learns from rows."""
