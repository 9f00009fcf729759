"""The doctor: checks of Blender and its devices, and the button that runs them."""
