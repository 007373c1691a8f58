"""An ordinary imagezmq sender, which knows nothing of streamgpu. It needs `pip install imagezmq`.

streamgpu run configs/motion.yaml
streamgpu tap tcp://127.0.0.1:5556
python examples/imagezmq_camera.py [VIDEO or WEBCAM] [ADDRESS]
"""

import socket
import sys

import cv2
import imagezmq

source = sys.argv[1] if len(sys.argv) > 1 else "0"
address = sys.argv[2] if len(sys.argv) > 2 else "tcp://127.0.0.1:5555"

camera = cv2.VideoCapture(int(source) if source.isdigit() else source)
if not camera.isOpened():
    sys.exit(f"can't open {source}; give a video file, or a webcam's number")

with imagezmq.ImageSender(connect_to=address) as sender:
    while (read := camera.read())[0]:
        sender.send_image(socket.gethostname(), read[1])
