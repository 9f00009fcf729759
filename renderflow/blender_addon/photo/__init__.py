"""The Photo to PBR panel: operators that predict the maps of a photo, and build a material from them."""
