# Averages the spectrum of a radio's raw samples, and publishes it with its peaks as JSON.
inputs:
  - socket: pull                # as from GNU Radio's ZMQ PUSH Sink
    connect: ${SPECTRUM_INPUT:-tcp://127.0.0.1:5555}
    dtype: complex64
    rate: ${SPECTRUM_RATE:-2400000}
steps:
  - chunk: {size: 66048, overlap: 512}  # 128 segments, each sharing half with the one before
  - spectrum:
      size: 1024
      center: ${SPECTRUM_CENTER:-0}
      detrend: false
      decibels: true
      into: power
  - peaks: {prominence: 10, distance: 10kHz}
outputs:
  - socket: pub
    bind: ${SPECTRUM_OUTPUT:-tcp://127.0.0.1:5556}
    format: json
    send: [power, peaks, gap]
