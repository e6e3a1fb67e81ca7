"""The CPU backend: launchers for the C++ kernels in `kernels/`, one module for each operation."""
