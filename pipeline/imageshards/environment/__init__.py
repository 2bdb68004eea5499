"""What the process that we run in has: its cores, the optional packages, and TensorFlow."""
