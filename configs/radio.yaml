# An FM receiver for a GNU Radio flowgraph: samples in, sound back, and JSON when a station
# comes or goes. Turn on Pass Tags in both of the flowgraph's blocks.
inputs:
  - socket: pull                # from a ZMQ PUSH Sink, complex
    connect: ${RADIO_INPUT:-tcp://127.0.0.1:5555}
    dtype: complex64
    rate: ${RADIO_RATE:-240000}
streams:
  "*":
    deviation: ${RADIO_DEVIATION:-75000}
    squelch: ${RADIO_SQUELCH:--30}
steps:
  - expr: "frequency = latest(rx_freq)"  # the radio tags only the sample at which it retunes
  - expr: "power = abs(data) ** 2"
  - stats: mean                 # unlike an expression's mean(), one kernel for every length
  - expr: "level = 10 * log10(power_mean)"
outputs:
  - name: audio
    socket: push                # to a ZMQ PULL Source, float
    bind: ${RADIO_AUDIO:-tcp://127.0.0.1:5556}
    format: gnuradio
    overload: drop_oldest       # so that events go on while nobody listens
    max_age: 10s
    steps:
      - fir: {column: data, taps: [0, 1], into: before}  # the signal, one sample late
      - expr: "hertz = angle(data * conj(before)) * rate / (2 * pi)"
      - expr: "audio = float32(hertz / deviation if level > squelch else 0)"
      - decimate: 5
    send: [audio, frequency]
  - name: events
    socket: pub
    bind: ${RADIO_EVENTS:-tcp://127.0.0.1:5557}
    format: json
    steps:
      - alert: {condition: "level > squelch", clear: "level < squelch - 3"}
    send: [alert, frequency, level]
