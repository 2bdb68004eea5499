"""How a step uses all of a machine's cores: threads, helper processes, and one engine for them all."""
