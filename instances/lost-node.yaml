# The cluster changed under its jobs: node-2 is gone, and node-1 lost half its GPUs.
nodes:
  - {name: node-0, gpu_type: A100, resources: {gpu: 8}}
  - {name: node-1, gpu_type: A100, resources: {gpu: 4}}

profiles:
  train:
    - {name: two, throughput: 1.0, workers: [{resources: {gpu: 2}}]}
    - {name: four, throughput: 1.8, workers: [{resources: {gpu: 4}}]}

jobs:
  - {name: steady, profile: train, restart_seconds: 120, running: {plan: four, nodes: [node-0]}}
  - {name: crowded-a, profile: train, restart_seconds: 120, running: {plan: four, nodes: [node-1]}}
  - {name: crowded-b, profile: train, restart_seconds: 30, running: {plan: four, nodes: [node-1]}}
  - {name: orphan, profile: train, min_throughput: 1.0, restart_seconds: 120, running: {plan: four, nodes: [node-2]}}
