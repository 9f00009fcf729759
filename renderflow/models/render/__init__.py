"""The final-frame renderer: its inputs, codecs and keyframe adapter."""
