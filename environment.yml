# The compiler and libraries. `./dev` creates this environment in .env/.
name: convlane
channels:
  - conda-forge
dependencies:
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - cmake=4
  - ninja
  - ccache
  - mold
  - pkg-config
  - zlib
  - cli11=2.7
  - gtest=1.18
  - hdrhistogram-c=0.11
  - indicators=2.3
  - libabseil=20260526
  - libgrpc=1.83
  - libjpeg-turbo=3.2
  - libonnx=1.22
  - libpng=1.6
  - libprotobuf=7.35
  - nlohmann_json=3.12
  - onednn=3.13
  - prometheus-cpp=1.3
  # CUDA
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-nvrtc-dev
  - cuda-cuobjdump
  - cuda-nvdisasm
  - libcudnn-dev=9.17
  - libnvjpeg-dev
  # Tests and linters
  - clang-tools=22
  - python=3.12
  - pip
  - ruff=0.16
  - mypy=1.20
