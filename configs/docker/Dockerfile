# Never built or run. From the repository's root:
#   docker build -f configs/docker/Dockerfile -t slotwise .
# compose.yaml has the arguments for CUDA.
ARG BUILD_IMAGE=ubuntu:24.04
ARG RUN_IMAGE=ubuntu:24.04

FROM ${BUILD_IMAGE} AS build
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential ca-certificates git python3-venv \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
# The engine is compiled for the CPU that builds the image, in a layer of its own because that takes minutes.
ARG CMAKE_ARGS=""
COPY pyproject.toml .
COPY runtime/__init__.py runtime/accelerators.py runtime/
COPY runtime/install runtime/install
RUN python3 -m venv /opt/slotwise && /opt/slotwise/bin/python -m runtime.install --engine source
COPY . .
RUN /opt/slotwise/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM ${RUN_IMAGE}
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl libgomp1 python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-log-init --create-home --home-dir /cache slotwise \
    && install --directory --owner slotwise --mode 700 /data
COPY --from=build /opt/slotwise /opt/slotwise
USER 10001
ENV PATH=/opt/slotwise/bin:$PATH LLAMA_ARG_HOST=0.0.0.0 SLOTWISE_CACHE_DIR=/cache HF_HOME=/cache/huggingface \
    SLOTWISE_DATA_DIR=/data
VOLUME /cache /data
EXPOSE 8080
HEALTHCHECK --start-period=10m CMD ["sh", "-c", "curl --fail --silent http://127.0.0.1:${LLAMA_ARG_PORT:-8080}/health"]
ENTRYPOINT ["slotwise", "serve"]
