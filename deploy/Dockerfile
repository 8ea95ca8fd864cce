# One image for the three services and the migration. From the repository's root:
#   docker build -f deploy/Dockerfile -t anabranch .
FROM python:3.11.17-slim-trixie AS base

FROM base AS build
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /src
RUN pip install --no-cache-dir uv==0.13.15 && uv venv /opt/anabranch
# As a constraint the lock fixes every version, and its test tools stay out.
COPY pyproject.toml requirements.lock ./
RUN uv pip install --python /opt/anabranch -r pyproject.toml -c requirements.lock
# The wheel's build fetches Node from conda-forge for the console.
COPY . .
RUN uv pip install --python /opt/anabranch --no-deps --build-constraints requirements.lock .

FROM base
RUN useradd --uid 10001 --user-group --home-dir /data anabranch && install -d -o anabranch -g anabranch /data
COPY --from=build /opt/anabranch /opt/anabranch
# /data holds the embedding model, and the vectors where there is no Qdrant server. Both refill by themselves.
ENV PATH=/opt/anabranch/bin:$PATH ANABRANCH_DATA_DIR=/data HF_HOME=/data/huggingface
USER 10001:10001
WORKDIR /data
EXPOSE 8000
ENTRYPOINT ["anabranch"]
CMD ["gateway", "--host", "0.0.0.0"]
