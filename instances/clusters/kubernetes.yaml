# A small cluster, in the form that `kubectl get` prints, less the fields that are never read.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: h1
    labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3, topology.kubernetes.io/rack: r1}
  status:
    allocatable: {cpu: 95500m, memory: 1000Gi, pods: "110", nvidia.com/gpu: "8"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: h2
    labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3, topology.kubernetes.io/rack: r1}
  status:
    allocatable: {cpu: 95500m, memory: 1000Gi, pods: "110", nvidia.com/gpu: "8"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: a1
    labels: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB, topology.kubernetes.io/rack: r2}
  status:
    allocatable: {cpu: 95500m, memory: 1000Gi, pods: "110", nvidia.com/gpu: "8"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: a2
    labels: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB, topology.kubernetes.io/rack: r2}
  spec:
    taints: [{key: maintenance, effect: NoSchedule}]
  status:
    allocatable: {cpu: 95500m, memory: 1000Gi, pods: "110", nvidia.com/gpu: "8"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Pod
  metadata:
    name: dns
    namespace: kube-system
  spec:
    nodeName: a1
    containers:
    - name: main
      image: trainer
      resources: {requests: {cpu: 500m, memory: 256Mi}}
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata:
    name: serve
    namespace: vision
    labels: {kueue.x-k8s.io/queue-name: main}
  spec:
    nodeName: a1
    containers:
    - name: main
      image: trainer
      resources: {requests: {cpu: "8", memory: 64Gi}, limits: {nvidia.com/gpu: "2"}}
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata:
    name: pretrain-0
    namespace: nlp
    labels: {kueue.x-k8s.io/queue-name: main, scheduling.x-k8s.io/pod-group: pretrain}
  spec:
    containers:
    - name: main
      image: trainer
      resources: {requests: {cpu: "64", memory: 512Gi}, limits: {nvidia.com/gpu: "8"}}
  status: {phase: Pending}
- apiVersion: v1
  kind: Pod
  metadata:
    name: pretrain-1
    namespace: nlp
    labels: {kueue.x-k8s.io/queue-name: main, scheduling.x-k8s.io/pod-group: pretrain}
  spec:
    containers:
    - name: main
      image: trainer
      resources: {requests: {cpu: "64", memory: 512Gi}, limits: {nvidia.com/gpu: "8"}}
  status: {phase: Pending}
- apiVersion: v1
  kind: Pod
  metadata:
    name: tune
    namespace: vision
    labels: {kueue.x-k8s.io/queue-name: main}
    annotations: {rubick-opt/model: vit-base, rubick-opt/global-batch: "1024"}
  spec:
    containers:
    - name: main
      image: trainer
      resources: {requests: {cpu: "8", memory: 32Gi}, limits: {nvidia.com/gpu: "2"}}
  status: {phase: Pending}
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: ResourceFlavor
  metadata: {name: h100}
  spec: {nodeLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: ResourceFlavor
  metadata: {name: a100}
  spec: {nodeLabels: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}}
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: ClusterQueue
  metadata: {name: nlp}
  spec:
    cohortName: research
    resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
      - {name: h100, resources: [{name: nvidia.com/gpu, nominalQuota: "16"}]}
      - {name: a100, resources: [{name: nvidia.com/gpu, nominalQuota: "0"}]}
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: LocalQueue
  metadata: {name: main, namespace: nlp}
  spec: {clusterQueue: nlp}
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: ClusterQueue
  metadata: {name: vision}
  spec:
    cohortName: research
    resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
      - {name: h100, resources: [{name: nvidia.com/gpu, nominalQuota: "0"}]}
      - {name: a100, resources: [{name: nvidia.com/gpu, nominalQuota: "16"}]}
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: LocalQueue
  metadata: {name: main, namespace: vision}
  spec: {clusterQueue: vision}
