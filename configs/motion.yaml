# Finds moving objects in camera frames, and publishes their boxes as JSON.
inputs:
  - socket: rep                 # takes the place of an imagezmq hub
    bind: ${MOTION_INPUT:-tcp://127.0.0.1:5555}
steps:
  - gray
  - gaussian: {size: 5}
  - background: {rate: 0.02, threshold: 25, into: mask}
  - open: {size: 3}
  - blobs: {min_area: 400, into: objects}
outputs:
  - socket: pub
    bind: ${MOTION_OUTPUT:-tcp://127.0.0.1:5556}
    format: json
