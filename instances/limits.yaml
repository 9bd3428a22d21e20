# Each rack has power for three busy nodes of its four, two licences serve three jobs, the replicas of a service must be
# in different racks, and each pair of the gang's workers needs one NVLink domain. The figures are made up.
topology: [nvlink, rack]
nodes:
  - {name: a1, count: 2, rack: a, topology: {nvlink: one}, resources: {gpu: 4}}
  - {name: a2, count: 2, rack: a, topology: {nvlink: two}, resources: {gpu: 4}}
  - {name: b1, count: 2, rack: b, topology: {nvlink: one}, resources: {gpu: 4}}
  - {name: b2, count: 2, rack: b, topology: {nvlink: two}, resources: {gpu: 4}}

limits:
  - {name: power, resource: watts, per: rack, at_most: 8400}
  - {name: licences, resource: seat, at_most: 2}
  - {name: replicas, jobs: [serve-1, serve-2], per: rack, at_most: 1}

jobs:
  - name: gang
    weight: 20
    workers: [{count: 4, segment: {workers: 2, span: nvlink}, resources: {gpu: 4, watts: 2800}}]
  - {name: serve-1, weight: 5, workers: &replica [{resources: {gpu: 2, watts: 1400}}]}
  - {name: serve-2, weight: 5, workers: *replica}
  - {name: solver-1, weight: 3, workers: &licensed [{resources: {gpu: 1, watts: 700, seat: 1}}]}
  - {name: solver-2, weight: 2, workers: *licensed}
  - {name: solver-3, weight: 1, workers: *licensed}
