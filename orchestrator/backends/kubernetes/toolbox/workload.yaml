description: The image in which orch first looks at a Kubernetes node, and from which it lends Python to other images
stack: python
benchmarks:
  toolbox: {}
