"""What generated code calls besides the ops. A converted model gets a copy of what it reaches."""
