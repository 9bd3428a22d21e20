# Cells on two GPU types come from a table, whose figures are made up. Work is in samples.
# `report` asked for A40s, but meets its deadline only on all eight A100s.
cells: measured-cells.csv
nodes:
  - {name: a100, count: 2, gpu_type: A100, resources: {gpu: 4}}
  - {name: a40, count: 4, gpu_type: A40, resources: {gpu: 2}}

jobs:
  - name: report
    model: experts
    requested_plan: "pp4@2x2:A40"
    remaining_work: 900000
    restart_seconds: 40
    deadline_seconds: 7200
  - name: search
    model: ranker
    requested_plan: "pp1@1x4:A100"
    remaining_work: 200000
    restart_seconds: 40
    deadline_seconds: 21600
  - name: feed
    model: ranker
    requested_plan: "pp1@1x2:A100"
    remaining_work: 300000
    restart_seconds: 40
    deadline_seconds: 21600
