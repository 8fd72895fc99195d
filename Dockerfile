# docker build -t voxwarp .            add --build-arg EXTRAS=formats,cuda for an NVIDIA GPU
# docker run --rm -u "$(id -u)" -v "$PWD:/data" voxwarp segment scan.nii.gz
#                                      add --gpus all for a GPU, or to apptainer exec, --nv
# apptainer build voxwarp.sif docker-daemon://voxwarp:latest
FROM python:3.13 AS build
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.13-slim
ARG EXTRAS=formats
RUN --mount=from=build,source=/wheels,target=/wheels \
    pip install --no-cache-dir "$(echo /wheels/*.whl)[$EXTRAS]"
# Apptainer runs the image read-only, as the caller and with their home folder, whose packages
# must stay out and where the cache then lies. Docker's users get /home/voxwarp.
RUN install -d -m 1777 /home/voxwarp /data
ENV HOME=/home/voxwarp PYTHONNOUSERSITE=1
WORKDIR /data
CMD ["voxwarp", "--help"]
