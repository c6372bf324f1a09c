"""NVIDIA's Parakeet: a FastConformer with a TDT, RNN-T or CTC head."""
