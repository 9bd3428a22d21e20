# More work than GPUs: two teams share 16 H100s and 8 V100s. The throughputs are made up.
nodes:
  - {name: h100, count: 2, gpu_type: H100, rack: new, resources: {gpu: 8, cpu: 128, memory_gb: 2048}}
  - {name: v100, count: 2, gpu_type: V100, rack: old, resources: {gpu: 4, cpu: 32, memory_gb: 256}}

tenants:
  - {name: research, max_gpus: 20}
  - {name: product, max_gpus: 8}

profiles:
  large-llm:
    - {name: tp8, throughput: 4.0, workers: [{gpu_type: H100, resources: {gpu: 8, cpu: 32}}]}
    - {name: tp8-dp2, throughput: 7.6, span: rack, workers: [{count: 2, gpu_type: H100, resources: {gpu: 8, cpu: 32}}]}
  small-llm:
    - {name: offload, throughput: 1.0, workers: [{gpu_type: V100, resources: {gpu: 1, cpu: 16, memory_gb: 120}}]}
    - {name: zero2-v100, throughput: 5.2, workers: [{gpu_type: V100, resources: {gpu: 4, cpu: 16}}]}
    - {name: zero2-h100, throughput: 24.0, workers: [{gpu_type: H100, resources: {gpu: 4, cpu: 16}}]}

jobs:
  - {name: pretrain, tenant: research, profile: large-llm, weight: 4, restart_seconds: 260, remaining_work: 20000}
  - name: chat-tune
    tenant: product
    profile: small-llm
    min_throughput: 20
    restart_seconds: 60
    remaining_work: 90000
    running: {plan: zero2-h100, nodes: [h100-0]}
  - name: rerank
    tenant: product
    profile: small-llm
    restart_seconds: 60
    remaining_work: 30000
    running: {plan: zero2-h100, nodes: [h100-1]}
  - name: ablation
    tenant: research
    profile: small-llm
    restart_seconds: 60
    remaining_work: 9000
    running: {plan: offload, nodes: [v100-0]}
  - {name: probe, tenant: research, workers: [{resources: {gpu: 4, cpu: 8}}], remaining_work: 600}
  - {name: long-sweep, tenant: research, profile: small-llm, weight: 0.5, remaining_work: 4000000}
  - {name: typo, tenant: research, workers: [{gpu_type: H10, resources: {gpu: 1}}]}
