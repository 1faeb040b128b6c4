# From the project's root: docker build -f deploy/Dockerfile -t cellpost .
FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /source/
COPY dataflow /source/dataflow
COPY io/cellpost_io /source/io/cellpost_io
RUN pip install --no-cache-dir "/source[all]" && rm -r /source && useradd --create-home --uid 1000 cellpost

USER 1000
WORKDIR /home/cellpost
ENV NUMBA_CACHE_DIR=/home/cellpost/.cache/numba
# Compiles the kernels. A worker on another kind of processor compiles them again, once.
RUN cellpost demo /tmp/demo && rm -r /tmp/demo

CMD ["cellpost", "--help"]
