"""Tokenizers, seen as bytes."""
