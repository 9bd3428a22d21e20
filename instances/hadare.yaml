# One job and three nodes. As three copies it does 10 steps a second, where the fastest node alone does 5.
# Try --policy hadare.
nodes:
  - {name: v100, gpu_type: V100, resources: {gpu: 1}}
  - {name: p100, gpu_type: P100, resources: {gpu: 1}}
  - {name: k80, gpu_type: K80, resources: {gpu: 1}}

jobs:
  - name: classify
    max_copies: 3
    aggregation_seconds: 0  # the pause in which the copies average their parameters, every 360 s
    remaining_work: 1000
    plans:
      - {name: V100, throughput: 5, workers: [{gpu_type: V100, resources: {gpu: 1}}]}
      - {name: P100, throughput: 3, workers: [{gpu_type: P100, resources: {gpu: 1}}]}
      - {name: K80, throughput: 2, workers: [{gpu_type: K80, resources: {gpu: 1}}]}
