"""Kernels in machine code for x86 CPUs, written here through LLVM. Both tiers call them."""
