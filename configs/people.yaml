# Tells an MQTT broker when a person is in a camera's zone, with a snapshot.
# It needs the extras `video` and `mqtt`, onnxruntime, and a detector: see docs/connectors.md.
inputs:
  - name: cameras
    python: streamgpu.connectors:video
    parameters:
      url:
        door: ${PEOPLE_DOOR:-rtsp://127.0.0.1:8554/door}
        yard: ${PEOPLE_YARD:-rtsp://127.0.0.1:8554/yard}
streams:                        # left, top, right and bottom, as shares of the frame
  "*": {zone: [0, 0, 1, 1]}
  yard: {zone: [0.5, 0, 1, 1]}
steps:
  - resize: {width: 320, method: area, into: small}
  - gray
  - gaussian: {size: 5}
  - background: {rate: 0.02, threshold: 25, into: moving}
  - filter: {condition: "count_nonzero(moving) > 200", id: still}
  - infer:
      column: data
      model: ${PEOPLE_MODEL:-detr.onnx}
      mean: [0.485, 0.456, 0.406]
      std: [0.229, 0.224, 0.225]
      method: area
  - nms: {column: pred_boxes, logits: logits, score: 0.9, into: boxes}
  - expr: >-
      people = boxes[boxes.label == 1
      and zone[0] <= boxes.cx / data.shape[1] <= zone[2]
      and zone[1] <= boxes.cy / data.shape[0] <= zone[3]]
  - filter: {condition: "len(people) > 0", id: nobody}
  - throttle: 30s
  - draw: {column: people}
  - encode: {column: data, quality: 80, into: snapshot}
outputs:
  - name: alerts
    python: streamgpu.connectors:mqtt_out
    parameters:
      url: ${PEOPLE_BROKER:-mqtt://127.0.0.1:1883}
      topic: people/{stream}
    send: [people, snapshot]
    overload: drop_oldest       # so that the cameras are watched while the broker is away
    max_age: 1h
