# The project with CUDA builds. They bring CUDA's libraries, so the host needs only a driver. See docs/cluster.md.
FROM python:3.12-slim

# torch.compile calls a compiler.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*

COPY . /opt/dome-detr
WORKDIR /opt/dome-detr
# A build sees no GPU, so the variable asks for the CUDA builds.
RUN CONDA_OVERRIDE_CUDA=12.9 ./run true && rm -rf /root/.cache

ENTRYPOINT ["/opt/dome-detr/run"]
CMD ["--help"]
