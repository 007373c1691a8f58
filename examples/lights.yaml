# A camera's brightness is a value like any sensor's: this says when a room goes dark, and light.
#   streamgpu run examples/lights.yaml
inputs:
  - python: lights.py:camera    # or a socket, as in configs/motion.yaml
steps:
  - gray
  - stats: {compute: mean, into: brightness}
  - alert: {condition: "brightness_mean < 40", clear: "brightness_mean > 60", for: 2s, into: dark}
outputs:
  - python: lights.py:tell
