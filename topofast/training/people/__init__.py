"""A generator of dressed, posed and rendered people, whose bodies are known exactly."""
