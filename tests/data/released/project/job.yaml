version: 1
name: tune
gpu: cpu
image: 127.0.0.1:44075/gpuyard/shell@sha256:6a1529ac94ef32a29b754d7f3bbcf2cb654147ef2308fe9d768acb8345d11201
workdir: code
setup: echo setting up
command: |
  sh train.sh
env: {LR: 1e-4, MODE: no}
framework: pytorch
time_limit: 1h30m
retries: 2
resumable: yes
