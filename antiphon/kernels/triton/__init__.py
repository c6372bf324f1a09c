"""The back end for NVIDIA GPUs. Upper-case parameters of a kernel are fixed when it is compiled.

Whatever changes from step to step is listed under `do_not_specialize`, or Triton would compile
again, in the middle of serving, for each new alignment of a pointer or divisibility of a count.
Triton reads annotations as its own types, so the other parameters have none.
"""
