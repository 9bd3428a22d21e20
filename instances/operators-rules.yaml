# Two teams with quotas, a protected job, a borrower that must give way, shared GPUs and planned maintenance.
max_disturbed_jobs: 2

nodes:
  - {name: a100, count: 2, gpu_type: A100, labels: {network: infiniband}, resources: {gpu: 8, cpu: 96}}
  - {name: t4, gpu_type: T4, taints: [notebooks-only], resources: {gpu: 1, cpu: 16}}
  - {name: spare, gpu_type: A100, resources: {gpu: 4, cpu: 48}}

reservations:
  - {name: firmware, nodes: [spare], starts_in_seconds: 3600}

tenants:
  - {name: speech, quota: {A100: 8}}
  - {name: vision, quota: {A100: 8}, borrowing_limit: {A100: 4}}

jobs:
  - name: flagship
    tenant: speech
    disruption: none
    workers: [{resources: {gpu: 8}}]
    running: {plan: default, nodes: [a100-0]}
  - name: borrower
    tenant: speech
    priority: 5
    workers: [{resources: {gpu: 8}}]
    running: {plan: default, nodes: [a100-1], since_checkpoint_seconds: 300}
  - {name: detector, tenant: vision, priority: 1, node_selector: {network: infiniband}, workers: [{resources: {gpu: 8}}]}
  - {name: quick-eval, tenant: vision, time_limit_seconds: 1800, workers: [{resources: {gpu: 2}}]}
  - {name: open-ended, tenant: vision, workers: [{resources: {gpu: 2}}]}
  - {name: notebook-a, tolerations: [notebooks-only], workers: [{gpu_type: T4, resources: {gpu: 0.5}}]}
  - {name: notebook-b, tolerations: [notebooks-only], workers: [{gpu_type: T4, resources: {gpu: 0.5}}]}
