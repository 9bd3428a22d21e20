# One round with plans from a model's name, a gang of mixed GPU types, copies, CPU workers and speeds by network level.
# The stated speeds are made up, and the generated ones are uncalibrated.
nodes:
  - {name: h100, count: 2, gpu_type: H100, rack: new, resources: {gpu: 8, cpu: 128, memory_gb: 2048}}
  - {name: a100, gpu_type: A100-80GB, rack: old, resources: {gpu: 4, cpu: 32, memory_gb: 512}}
  - {name: v100, gpu_type: V100, rack: old, resources: {gpu: 4, cpu: 32, memory_gb: 256}}
  - {name: t4, count: 2, gpu_type: T4, rack: edge, resources: {gpu: 1, cpu: 8, memory_gb: 64}}
  - {name: cpu, rack: edge, resources: {cpu: 64, memory_gb: 256}}

jobs:
  - {name: chat-tune, model: llama-2-7b, global_batch: 64, gpu_types: [H100], remaining_work: 400000, weight: 4}

  - name: detector # no type has eight GPUs for it, so it mixes two, within their rack
    plans:
      - {name: a100, throughput: 30, workers: [{count: 8, gpu_type: A100-80GB, resources: {gpu: 1, cpu: 4}}]}
      - {name: v100, throughput: 14, workers: [{count: 8, gpu_type: V100, resources: {gpu: 1, cpu: 4}}]}
    mix_gpu_types: true
    communication: {rack: 0.15, cluster: 1.5}
    remaining_work: 50000

  - name: tagger
    workers: [{gpu_type: T4, resources: {gpu: 1, cpu: 4}}]
    max_copies: 2
    aggregation_seconds: 20
    remaining_work: 3600

  - name: clicks
    parameter_servers:
      global_batch: 512
      max_servers: 3
      kinds:
        - {device: gpu, coefficients: [0.0005, 0.03, 0.1, 0, 0.01, 0.01, 0]}
        - {device: cpu, cores: [8], coefficients: [0.0006, 0.03, 0.1, 0, 0.01, 0.01, 0]}
    convergence: {target_loss: 0.15, coefficients: [0.004, 1, 0.1]}
