"""The machine that models run on: its cores, memory and kernels."""
