"""The checks: each finds one kind of fault, or measures one thing."""
