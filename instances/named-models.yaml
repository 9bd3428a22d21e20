# Jobs name their models, and plans are generated for a mixed cluster. No run has been measured here,
# so every plan is marked uncalibrated. Work is in samples.
nodes:
  - {name: h100, count: 4, gpu_type: NVIDIA-H100-80GB-HBM3, rack: r1, resources: {gpu: 8, cpu: 192, memory_gb: 2048}}
  - {name: a100, count: 2, gpu_type: NVIDIA-A100-SXM4-80GB, rack: r2, resources: {gpu: 8, cpu: 96, memory_gb: 1024}}
  - {name: l40s, count: 2, gpu_type: NVIDIA-L40S, rack: r3, resources: {gpu: 4, cpu: 64, memory_gb: 512}}

jobs:
  - {name: distil, model: llama-2-70b, global_batch: 128, remaining_work: 40000, restart_seconds: 260, priority: 1}
  - {name: experts, model: qwen3-30b-a3b, global_batch: 128, remaining_work: 100000, restart_seconds: 200}
  - name: chat-tune
    model: llama-2-7b
    global_batch: 64
    remaining_work: 60000
    restart_seconds: 80
    running: {plan: "dp8-mb1-ga8-zero2@1x8:NVIDIA-A100-SXM4-80GB", nodes: [a100-0]}
  - {name: summarise, model: t5-large, global_batch: 128, remaining_work: 900000, restart_seconds: 40}
  - {name: rerank, model: bert-large, global_batch: 256, sequence_length: 256, max_gpus: 4, remaining_work: 2000000}
  - {name: classify, model: vit-base, global_batch: 1024, remaining_work: 9000000}
