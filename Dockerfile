ARG BASE=debian:trixie-slim
FROM ${BASE}

# pyjags brings its own JAGS. Debian's is here for its `jags` command.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates jags python3 python3-venv \
 && rm -rf /var/lib/apt/lists/*

COPY . /usr/src/jagsbridge
# Every dependency comes as a wheel, so no compiler is needed. pip compiles the bytecode.
RUN python3 -m venv /opt/jagsbridge \
 && /opt/jagsbridge/bin/pip install --no-cache-dir --only-binary :all: /usr/src/jagsbridge

RUN useradd --create-home --uid 1000 analyst && install -d -o analyst -g analyst /work
# With `docker run --user` there is no home, so matplotlib keeps its font list in /tmp.
ENV PATH=/opt/jagsbridge/bin:$PATH MPLCONFIGDIR=/tmp/matplotlib LANG=C.UTF-8
USER analyst
WORKDIR /work
CMD ["jagsbridge", "--help"]
