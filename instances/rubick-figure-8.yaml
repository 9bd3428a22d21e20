# Figure 8 of Rubick (MLSys 2025): two jobs ask for the same four GPUs. An even split is worth 0.79 of one request.
# Giving T5 three is worth 1.43, as it can then leave offload for tensor parallelism.
# Throughputs are iterations per second, from its authors' measurements (AlibabaPAI/reconfigurable-dl-scheduler).
nodes:
  - {name: a800, gpu_type: A800, resources: {gpu: 4}}
jobs:
  - name: roberta
    requested_plan: dp4
    reference_throughput: 2.682
    plans:
      - {name: zero1, throughput: 1.462, workers: [{resources: {gpu: 1}}]}
      - {name: zero2, throughput: 1.433, workers: [{resources: {gpu: 2}}]}
      - {name: dp4, throughput: 2.682, workers: [{resources: {gpu: 4}}]}
  - name: t5
    requested_plan: tp4
    reference_throughput: 1.215
    plans:
      - {name: offload1, throughput: 0.248, workers: [{resources: {gpu: 1}}]}
      - {name: offload2, throughput: 0.305, workers: [{resources: {gpu: 2}}]}
      - {name: tp2, throughput: 0.280, workers: [{resources: {gpu: 2}}]}
      - {name: tp3, throughput: 1.075, workers: [{resources: {gpu: 3}}]}
      - {name: tp4, throughput: 1.215, workers: [{resources: {gpu: 4}}]}
