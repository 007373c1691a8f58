# From the top of a checkout:
#
#   docker build -f examples/deploy/Dockerfile -t streamgpu .
#   docker run --gpus all --stop-timeout 60 -p 127.0.0.1:5555-5556:5555-5556 \
#       -v ./pipeline.yaml:/etc/streamgpu/pipeline.yaml:ro -v streamgpu:/var/lib/streamgpu streamgpu
#
# The config must bind 0.0.0.0, as loopback is the container's own. The stop timeout must be more
# than `drain_timeout`. HTTP on port 8080 serves only health checks unless STREAMGPU_TOKEN is set.

ARG CUDA=13.0.1

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
# PyCUDA takes minutes to compile, so it has a layer that a change to the source leaves alone.
RUN python3 -m venv /opt/streamgpu \
    && /opt/streamgpu/bin/pip install --no-cache-dir "pycuda>=2025.1"
COPY . /source
ARG EXTRAS=cuda,fft,arrow
RUN /opt/streamgpu/bin/pip install --no-cache-dir "/source[${EXTRAS}]"

FROM nvidia/cuda:${CUDA}-base-ubuntu24.04
# PyCUDA links to cuRAND, which this image lacks. NVRTC, nvJPEG and cuFFT come as wheels.
COPY --from=build /usr/local/cuda/lib64/libcurand.so.10 /usr/local/lib/
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/* \
    && ldconfig \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/streamgpu streamgpu
COPY --from=build /opt/streamgpu /opt/streamgpu
ENV PATH=/opt/streamgpu/bin:$PATH XDG_CACHE_HOME=/var/lib/streamgpu/cache
USER 10001:10001
WORKDIR /var/lib/streamgpu
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["streamgpu"]
CMD ["run", "/etc/streamgpu/pipeline.yaml", "--http", "0.0.0.0:8080"]
