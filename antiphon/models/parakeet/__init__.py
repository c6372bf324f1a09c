"""Parakeet: a FastConformer encoder with a CTC, RNN-T or TDT head."""
