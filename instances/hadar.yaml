# No GPU type has the four devices that `gang` needs, so it mixes two, at the pace of the slower.
# Try --policy hadar, or plan its next slots with rubick_opt.plan_horizon.
nodes:
  - {name: v100, gpu_type: V100, resources: {gpu: 3}}
  - {name: p100, gpu_type: P100, resources: {gpu: 2}}
  - {name: k80, gpu_type: K80, resources: {gpu: 1}}

profiles:
  small:
    - {name: V100, throughput: 8, workers: [{gpu_type: V100, resources: {gpu: 1}}]}
    - {name: P100, throughput: 7, workers: [{gpu_type: P100, resources: {gpu: 1}}]}
    - {name: K80, throughput: 3, workers: [{gpu_type: K80, resources: {gpu: 1}}]}

jobs:
  - name: gang
    mix_gpu_types: true
    remaining_work: 8640
    plans:
      - {name: V100, throughput: 40, workers: [{count: 4, gpu_type: V100, resources: {gpu: 1}}]}
      - {name: P100, throughput: 24, workers: [{count: 4, gpu_type: P100, resources: {gpu: 1}}]}
      - {name: K80, throughput: 8, workers: [{count: 4, gpu_type: K80, resources: {gpu: 1}}]}
  - {name: tune, profile: small, remaining_work: 5000}
  - {name: probe, profile: small, remaining_work: 1000}
