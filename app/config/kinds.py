"""The kinds that every cluster has, for the chart and for noticing a misspelt one without a cluster."""

from app.common.models import suggest

# Each line has plural.group, the kind, and kubectl's short names.
_TABLE = """
apiservices.apiregistration.k8s.io APIService
certificatesigningrequests.certificates.k8s.io CertificateSigningRequest csr
clusterrolebindings.rbac.authorization.k8s.io ClusterRoleBinding
clusterroles.rbac.authorization.k8s.io ClusterRole
configmaps ConfigMap cm
controllerrevisions.apps ControllerRevision
cronjobs.batch CronJob cj
csidrivers.storage.k8s.io CSIDriver
csinodes.storage.k8s.io CSINode
csistoragecapacities.storage.k8s.io CSIStorageCapacity
customresourcedefinitions.apiextensions.k8s.io CustomResourceDefinition crd crds
daemonsets.apps DaemonSet ds
deployments.apps Deployment deploy
deviceclasses.resource.k8s.io DeviceClass
endpoints Endpoints ep
endpointslices.discovery.k8s.io EndpointSlice
events Event ev
flowschemas.flowcontrol.apiserver.k8s.io FlowSchema
horizontalpodautoscalers.autoscaling HorizontalPodAutoscaler hpa
ingressclasses.networking.k8s.io IngressClass
ingresses.networking.k8s.io Ingress ing
ipaddresses.networking.k8s.io IPAddress ip
jobs.batch Job
leases.coordination.k8s.io Lease
limitranges LimitRange limits
mutatingadmissionpolicies.admissionregistration.k8s.io MutatingAdmissionPolicy
mutatingadmissionpolicybindings.admissionregistration.k8s.io MutatingAdmissionPolicyBinding
mutatingwebhookconfigurations.admissionregistration.k8s.io MutatingWebhookConfiguration
namespaces Namespace ns
networkpolicies.networking.k8s.io NetworkPolicy netpol
nodes Node no
persistentvolumeclaims PersistentVolumeClaim pvc
persistentvolumes PersistentVolume pv
poddisruptionbudgets.policy PodDisruptionBudget pdb
pods Pod po
podtemplates PodTemplate
priorityclasses.scheduling.k8s.io PriorityClass pc
prioritylevelconfigurations.flowcontrol.apiserver.k8s.io PriorityLevelConfiguration
replicasets.apps ReplicaSet rs
replicationcontrollers ReplicationController rc
resourceclaims.resource.k8s.io ResourceClaim
resourceclaimtemplates.resource.k8s.io ResourceClaimTemplate
resourcequotas ResourceQuota quota
resourceslices.resource.k8s.io ResourceSlice
rolebindings.rbac.authorization.k8s.io RoleBinding
roles.rbac.authorization.k8s.io Role
runtimeclasses.node.k8s.io RuntimeClass
secrets Secret
serviceaccounts ServiceAccount sa
servicecidrs.networking.k8s.io ServiceCIDR
services Service svc
statefulsets.apps StatefulSet sts
storageclasses.storage.k8s.io StorageClass sc
validatingadmissionpolicies.admissionregistration.k8s.io ValidatingAdmissionPolicy
validatingadmissionpolicybindings.admissionregistration.k8s.io ValidatingAdmissionPolicyBinding
validatingwebhookconfigurations.admissionregistration.k8s.io ValidatingWebhookConfiguration
volumeattachments.storage.k8s.io VolumeAttachment
volumeattributesclasses.storage.k8s.io VolumeAttributesClass vac
"""
BUILT_IN = {full: aliases for full, *aliases in map(str.split, _TABLE.lower().strip().splitlines())}
_PLURALS = [full.partition(".")[0] for full in BUILT_IN]


def doubt_about(kind: str) -> str | None:
    if "." in kind or any(kind.lower() in names for names in (_PLURALS, *BUILT_IN.values())):
        return None
    return (
        f"{kind!r} is not a built-in kind; {suggest(kind, _PLURALS)}. "
        "Write a custom kind with its group, such as widgets.example.com"
    )
