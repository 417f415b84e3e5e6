# Numba's cache is valid for one CPU model, so the image names a baseline. polars requires x86-64-v3 too.
FROM python:3.14-slim AS base-amd64
ENV NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=""

FROM python:3.14-slim AS base-arm64
ENV NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=""

FROM base-${TARGETARCH:-amd64} AS base

FROM base AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY app app
RUN python -m venv /opt/logitd \
    && /opt/logitd/bin/pip install --no-cache-dir --constraint constraints.txt '.[onnx,s3,dask,readstat]'
RUN NUMBA_CACHE_DIR=/opt/logitd/cache/numba MPLCONFIGDIR=/opt/logitd/cache/matplotlib \
    /opt/logitd/bin/python -c "import logitd.optimizer.kernels, matplotlib.font_manager"

FROM base
COPY --from=build /opt/logitd /opt/logitd
RUN useradd --uid 10001 --no-create-home logitd && install -d -o logitd /models
ENV PATH=/opt/logitd/bin:$PATH \
    LOGITD_MODELS_DIR=/models \
    NUMBA_CACHE_DIR=/tmp/numba \
    MPLCONFIGDIR=/tmp/matplotlib
USER 10001
WORKDIR /models
VOLUME /models
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=3s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/healthz')"]
# Numba and matplotlib ignore a cache directory that is not writable.
ENTRYPOINT ["sh", "-c", "cp -R /opt/logitd/cache/* /tmp && exec \"$@\"", "sh"]
CMD ["logitd", "serve", "--host", "0.0.0.0"]
