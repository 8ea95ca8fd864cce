# Two images. From the repository's root:
#   docker build -f deploy/Dockerfile --target slim -t anabranch-slim .    gateways, workers and the migration
#   docker build -f deploy/Dockerfile --target full -t anabranch .         the indexer, and every other command too
FROM python:3.11.17-slim-trixie AS base

FROM base AS tools
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /src
RUN apt-get update && apt-get install --yes --no-install-recommends binutils
RUN pip install --no-cache-dir uv==0.13.15 && uv venv /opt/anabranch
COPY pyproject.toml requirements.lock ./

FROM tools AS wheel
# The wheel's build fetches Node from conda-forge for the console.
COPY . .
RUN uv build --wheel --build-constraints requirements.lock --out-dir /wheel

FROM tools AS slim-packages
COPY deploy/slim-excludes.txt ./
# As a constraint the lock fixes every version, and its test tools stay out.
RUN uv pip install --python /opt/anabranch -r pyproject.toml -c requirements.lock --excludes slim-excludes.txt
# Most of what these packages' extension modules weigh is debugging information.
RUN cd /opt/anabranch/lib/python*/site-packages \
    && find aiohttp asyncpg chardet greenlet httptools multidict sqlalchemy uvloop yaml -name '*.so' \
        -exec strip --strip-debug {} +
COPY --from=wheel /wheel /wheel
RUN uv pip install --python /opt/anabranch --no-deps /wheel/*.whl

FROM tools AS full-packages
RUN uv pip install --python /opt/anabranch -r pyproject.toml -c requirements.lock
COPY --from=wheel /wheel /wheel
RUN uv pip install --python /opt/anabranch --no-deps /wheel/*.whl

FROM base AS runtime
RUN useradd --uid 10001 --user-group --home-dir /data anabranch && install -d -o anabranch -g anabranch /data
# /data holds the embedding model, and the vectors where there is no Qdrant server. Both refill by themselves.
ENV PATH=/opt/anabranch/bin:$PATH ANABRANCH_DATA_DIR=/data HF_HOME=/data/huggingface
USER 10001:10001
WORKDIR /data
EXPOSE 8000
ENTRYPOINT ["anabranch"]
CMD ["gateway", "--host", "0.0.0.0"]

FROM runtime AS slim
COPY --from=slim-packages /opt/anabranch /opt/anabranch

# The last stage is what a build without --target makes.
FROM runtime AS full
COPY --from=full-packages /opt/anabranch /opt/anabranch
