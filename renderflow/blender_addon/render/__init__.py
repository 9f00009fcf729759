"""Final renders in the add-on: stills, animation sequences, their passes and the compositor."""
