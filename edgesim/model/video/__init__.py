"""The parts of a run with video that are outside the kernel."""
