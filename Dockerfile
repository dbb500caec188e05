# Targets:
#   full  all three back ends; the default
#   slim  cuda and cpu, without cuDNN
#   cpu   cpu alone
# GPUs from sm_75 to sm_120 need NVIDIA's driver 580 or newer. Without one, the server uses the CPU.

# Any image with bash and micromamba.
ARG BUILD_BASE=docker.io/mambaorg/micromamba:2.3.3
# Any image with bash and glibc 2.28 or newer.
ARG RUNTIME_BASE=docker.io/library/debian:12-slim

FROM ${BUILD_BASE} AS source
# hadolint ignore=DL3002
USER 0
WORKDIR /src
COPY . .

FROM source AS build-cpu
RUN ./dev package cpu \
    && ./dev run tar --extract --file build/convlane-cpu.tar.zst --one-top-level=/out

FROM source AS build-cuda
# cuDNN opens its engines, cuBLAS and NVRTC while it runs, so no linker lists them. Its "adv" library
# holds recurrent and attention layers, which the graph API never opens.
RUN --mount=type=cache,target=/root/.cache/ccache \
    ./dev package \
    && ./dev run tar --extract --file build/convlane-release.tar.zst --one-top-level=/out \
    && cp --dereference .env/lib/libnvjpeg.so.13 /out/lib \
    && ./dev run python scripts/licences.py /out/licences .env/lib/libnvjpeg.so.13 \
    && mkdir -p /cudnn/lib \
    && cp --dereference .env/lib/libcudnn*.so.9 .env/lib/libcublas*.so.13 .env/lib/libnvrtc.so.13 \
       .env/lib/libnvrtc-builtins.so.13.0 /cudnn/lib \
    && rm /cudnn/lib/libcudnn_adv.so.9 \
    && ./dev run python scripts/licences.py /cudnn/licences \
       .env/lib/libcudnn.so.9 .env/lib/libcublas.so.13 .env/lib/libnvrtc.so.13

FROM ${RUNTIME_BASE} AS runtime
ENV PATH=/opt/convlane/bin:$PATH \
    CONVLANE_HOST=0.0.0.0 \
    CONVLANE_HTTP_PORT=8000 \
    CONVLANE_PORT=8001 \
    CONVLANE_METRICS_PORT=8002 \
    CONVLANE_MODELS=/models
WORKDIR /models
USER 10001:10001
EXPOSE 8000 8001 8002
# Unlike a gRPC call, this check needs no certificate or token.
HEALTHCHECK --interval=10s --timeout=3s --start-period=60s \
    CMD ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/$CONVLANE_METRICS_PORT && printf 'GET /v2/health/ready HTTP/1.0\\r\\n\\r\\n' >&3 && read -r _ status _ <&3 && [[ $status == 200 ]]"]
ENTRYPOINT ["convlane-server"]

FROM runtime AS cpu
COPY --from=build-cpu /out /opt/convlane

FROM runtime AS slim
# "video" mounts the driver's libnvcuvid, without which nvJPEG finds no hardware decoder.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
COPY --from=build-cuda /out /opt/convlane

FROM slim AS full
COPY --from=build-cuda /cudnn /opt/convlane
