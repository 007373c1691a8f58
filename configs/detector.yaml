# Corrects a DECTRIS detector's frames, and publishes each one's radial profile, and the hits.
inputs:
  - name: detector
    socket: pull                # Stream V2. V1 is on port 9999, and works too
    connect: ${DETECTOR_INPUT:-tcp://127.0.0.1:31001}
    queue: 32                   # compressed frames are small, and cheaper to take many at once
steps:
  # A pixel without data has all its bits set, and the exposure decides if it has 8, 16 or 32.
  - expr: "counts = nan if ~data == 0 else data"
  - flat_field:
      dark: ${DETECTOR_DARK:-0}     # a number, or a file such as dark.npy, with NaN for no data
      flat: ${DETECTOR_FLAT:-1}
  # The beam's centre is from the series' start. Rings are 4 pixels wide, and -1 is in none, nor is
  # a pixel more than 3,072 from the centre.
  - expr: "ring = -1 if isnan(counts) else hypot(x - beam_center_x, y - beam_center_y) // 4"
  - expr: "profile = bincount(ring, counts, minlength=768) / bincount(ring, minlength=768)"
  - expr: "bright = count_nonzero(counts > 20)"
limits:
  memory: 8GiB                  # which the CPU needs for frames of 16 million pixels
outputs:
  - name: profiles
    socket: pub
    bind: ${DETECTOR_PROFILES:-tcp://127.0.0.1:5556}
    format: msgpack
    send: [series_id, profile, bright, gap]
  - name: hits
    socket: pub
    bind: ${DETECTOR_HITS:-tcp://127.0.0.1:5557}
    format: json
    steps:
      - filter: "bright >= 10"
      - threshold: {column: counts, above: 20, into: mask}
      - blobs: {into: spots}
    send: [series_id, bright, spots]
