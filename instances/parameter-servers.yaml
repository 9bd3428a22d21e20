# Three jobs train with parameter servers and would each like the four GPUs. The one that gains least from them gets CPU
# workers. The step times and losses are made up. Work is in steps.
nodes:
  - {name: gpu, gpu_type: V100, resources: {gpu: 4, cpu: 32}}
  - {name: cpu, count: 2, resources: {cpu: 48}}

jobs:
  - name: images
    requested_plan: 2xV100-5c+1ps
    parameter_servers:
      global_batch: 128
      max_servers: 3
      kinds:
        - device: V100
          runs:
            - {workers: 1, servers: 1, step_seconds: 1.46}
            - {workers: 2, servers: 1, step_seconds: 0.89}
            - {workers: 4, servers: 1, step_seconds: 0.71}
            - {workers: 2, servers: 2, step_seconds: 0.85}
            - {workers: 4, servers: 2, step_seconds: 0.62}
        - {device: cpu, coefficients: [0.25, 2, 0.05, 0, 0.02, 0.01, 0]}
    convergence:
      target_loss: 0.2
      losses: [[0, 1.1], [50, 0.77], [100, 0.6], [200, 0.43], [300, 0.35], [400, 0.3]]

  - name: clicks
    requested_plan: 2xV100-5c+1ps
    parameter_servers:
      global_batch: 512
      max_servers: 3
      kinds:
        - {device: V100, coefficients: [0.0005, 0.03, 0.1, 0, 0.01, 0.01, 0]}
        - {device: cpu, cores: [4, 8], coefficients: [0.0006, 0.03, 0.1, 0, 0.01, 0.01, 0], efficiency: [-1, 0.3, 1]}
    convergence: {target_loss: 0.15, coefficients: [0.004, 1, 0.1]}

  - name: speech # its losses level off above the target, so it is unpredictable
    requested_plan: 2xV100-5c+1ps
    parameter_servers:
      global_batch: 64
      max_servers: 3
      kinds:
        - {device: V100, coefficients: [0.02, 0.1, 0.05, 0, 0.02, 0.01, 0]}
    convergence:
      target_loss: 0.2
      losses: [[0, 1.4], [100, 0.9], [200, 0.73], [400, 0.6], [800, 0.51]]
