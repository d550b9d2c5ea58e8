"""What tells a process its place in the job."""
