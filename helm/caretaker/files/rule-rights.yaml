# What each rule needs, beyond the kinds that its own fields name. Whatever is written is also read.
finishedPods: {delete: [pods], read: [jobs]}
finishedJobs: {delete: [jobs]}
stuckPods: {delete: [pods]}
oldReplicaSets: {delete: [replicasets]}
enoSynthesis: {delete: [pods], read: [compositions.eno.azure.io, synthesizers.eno.azure.io]}
staleInstance:
  delete: [services, hpa, deployments, replicasets, pods]
  patch: [services, hpa, deployments, replicasets, pods]
unregisteredApps:
  delete: [ingresses, services, hpa, deployments, statefulsets, replicasets, pods, configmaps]
terminatedNodes: {delete: [nodes]}
