"""CPU stand-ins for the GPU: a strict CuPy (`standin`) and a .cu emulator (`emulator`)."""
