"""What Fluid shipped as experimental."""
