# Other work has left GPUs free here and there. The gang that suffers most from the network gets the one free node, the
# next a rack, and the one that hardly cares takes what is left. The overheads are made up.
nodes:
  - {name: a-free, rack: a, resources: {gpu: 8}}
  - {name: a-busy, rack: a, resources: {gpu: 8}, used: {gpu: 4}}
  - {name: b-busy, count: 2, rack: b, resources: {gpu: 8}, used: {gpu: 4}}
  - {name: c-busy, rack: c, resources: {gpu: 8}, used: {gpu: 4}}

jobs:
  - name: tolerant
    workers: &gang [{count: 8, resources: {gpu: 1}}]
    communication: {node: 0.01, rack: 0.05, cluster: 0.08}
    remaining_work: 7200
  - name: sensitive
    workers: *gang
    communication: {node: 0.4, rack: 9, cluster: 50}
    remaining_work: 7200
  - name: middling
    workers: *gang
    communication: {node: 0.08, rack: 0.2, cluster: 7}
    remaining_work: 7200
