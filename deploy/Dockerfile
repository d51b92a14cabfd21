# From the repository's root: docker build -f deploy/Dockerfile -t shunter:0.1.0 .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE requirements-dev.txt ./
COPY src src
# The constraints hold each dependency at the version that the tests ran with.
RUN python -m venv /opt/shunter \
    && /opt/shunter/bin/pip install --no-cache-dir --constraint requirements-dev.txt '.[kubernetes]'

FROM ${BASE}
RUN useradd --uid 10001 --create-home --home-dir /var/lib/shunter shunter
COPY --from=build /opt/shunter /opt/shunter
ENV PATH=/opt/shunter/bin:$PATH OPENBLAS_NUM_THREADS=1
USER 10001
ENTRYPOINT ["shunter"]
CMD ["serve", "--backend", "kubernetes"]
