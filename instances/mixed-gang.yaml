# One job whose workers differ: trainers on two GPU types, and parameter servers that need no GPU.
nodes:
  - {name: a100, count: 2, gpu_type: A100, resources: {gpu: 4, cpu: 32, rdma: 2}}
  - {name: t4, gpu_type: T4, resources: {gpu: 2, cpu: 16, rdma: 1}}
  - {name: cpu, resources: {cpu: 64, rdma: 1}}

jobs:
  - name: recommender
    plans:
      - name: a100-only
        throughput: 10
        span: node
        workers:
          - {count: 2, gpu_type: A100, resources: {gpu: 2, cpu: 8}}
      - name: everything
        throughput: 17
        distinct_nodes: true
        workers:
          - {count: 2, gpu_type: A100, resources: {gpu: 4, cpu: 16, rdma: 1}}
          - {gpu_type: [T4, L4], resources: {gpu: 2, cpu: 8, rdma: 1}}
          - {resources: {cpu: 48, rdma: 1}}
  - {name: tokenise, workers: [{count: 3, resources: {cpu: 16}}]}
