# Build from the repository's root; see docs/sandboxes.md.

# For `--sandbox docker`: the tools that agents and verifying commands use. Add your own.
# skill-evals is left out, because it holds the example skills' evals.
FROM python:3.13-slim-trixie AS trials
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates curl git jq libatomic1 libstdc++6 procps ripgrep \
    && rm -rf /var/lib/apt/lists/*

FROM node:22-trixie-slim AS npm
RUN npm install --no-audit --no-fund --prefix /opt/harnesses \
    @earendil-works/pi-coding-agent@1.11.0 @github/copilot@1.0.102 \
    @google/gemini-cli@0.72.0 opencode-ai@1.19.5

# For Dagster's runs and workers: skill-evals and the six harnesses. Give logins at run time.
FROM trials
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap socat \
    && rm -rf /var/lib/apt/lists/*
COPY --from=npm /usr/local/bin/node /usr/local/bin/node
COPY --from=npm /opt/harnesses /opt/harnesses
ENV PATH="/opt/harnesses/node_modules/.bin:$PATH"
COPY pyproject.toml README.md LICENSE /source/
COPY skill_evals /source/skill_evals
COPY data/skills /source/data/skills
COPY docs /source/docs
ARG EXTRAS=harnesses
RUN pip install --no-cache-dir "/source[$EXTRAS]" && useradd --create-home --uid 1000 evals
USER evals
WORKDIR /home/evals
CMD ["skill-evals", "--help"]
