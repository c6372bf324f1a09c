# docker build -t antiphon .                              for a CPU
# docker build -t antiphon:cuda --build-arg DEVICE=cuda . for an NVIDIA GPU; torch brings CUDA
ARG DEVICE=cpu

FROM python:3.12-slim-bookworm AS cpu
ENV TORCH_INDEX=https://download.pytorch.org/whl/cpu

FROM python:3.12-slim-bookworm AS cuda
ENV TORCH_INDEX=https://pypi.org/simple
# Triton compiles its launcher while the server runs. The base image has Python's headers.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -r /var/lib/apt/lists/*

FROM ${DEVICE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY constraints.txt .
RUN python -m venv /opt/antiphon \
    && /opt/antiphon/bin/pip install -c constraints.txt --no-deps --index-url "$TORCH_INDEX" torch
COPY . .
RUN /opt/antiphon/bin/pip install -c constraints.txt ".[voice]"

FROM ${DEVICE}
COPY --from=build /opt/antiphon /opt/antiphon
RUN useradd --uid 10001 --home-dir /data --create-home antiphon
USER 10001
# The models and Triton's compiled kernels are kept under the home.
ENV PATH=/opt/antiphon/bin:$PATH HOME=/data ANTIPHON_HOST=0.0.0.0
WORKDIR /data
VOLUME /data
EXPOSE 8000
# The first start downloads the models. With another port or with TLS, replace this check.
HEALTHCHECK --start-period=10m CMD ["python", "-c", \
    "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health', timeout=5)"]
ENTRYPOINT ["antiphon"]
CMD ["serve"]
