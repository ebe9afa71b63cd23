"""The kinds that every cluster has, for noticing a misspelt one without asking a cluster."""

from app.common.models import suggest

# Each line has the plural, the kind, and kubectl's short names.
_BUILT_IN = """
apiservices APIService
certificatesigningrequests CertificateSigningRequest csr
clusterrolebindings ClusterRoleBinding
clusterroles ClusterRole
configmaps ConfigMap cm
controllerrevisions ControllerRevision
cronjobs CronJob cj
csidrivers CSIDriver
csinodes CSINode
csistoragecapacities CSIStorageCapacity
customresourcedefinitions CustomResourceDefinition crd crds
daemonsets DaemonSet ds
deployments Deployment deploy
deviceclasses DeviceClass
endpoints Endpoints ep
endpointslices EndpointSlice
events Event ev
flowschemas FlowSchema
horizontalpodautoscalers HorizontalPodAutoscaler hpa
ingressclasses IngressClass
ingresses Ingress ing
ipaddresses IPAddress ip
jobs Job
leases Lease
limitranges LimitRange limits
mutatingadmissionpolicies MutatingAdmissionPolicy
mutatingadmissionpolicybindings MutatingAdmissionPolicyBinding
mutatingwebhookconfigurations MutatingWebhookConfiguration
namespaces Namespace ns
networkpolicies NetworkPolicy netpol
nodes Node no
persistentvolumeclaims PersistentVolumeClaim pvc
persistentvolumes PersistentVolume pv
poddisruptionbudgets PodDisruptionBudget pdb
pods Pod po
podtemplates PodTemplate
priorityclasses PriorityClass pc
prioritylevelconfigurations PriorityLevelConfiguration
replicasets ReplicaSet rs
replicationcontrollers ReplicationController rc
resourceclaims ResourceClaim
resourceclaimtemplates ResourceClaimTemplate
resourcequotas ResourceQuota quota
resourceslices ResourceSlice
rolebindings RoleBinding
roles Role
runtimeclasses RuntimeClass
secrets Secret
serviceaccounts ServiceAccount sa
servicecidrs ServiceCIDR
services Service svc
statefulsets StatefulSet sts
storageclasses StorageClass sc
validatingadmissionpolicies ValidatingAdmissionPolicy
validatingadmissionpolicybindings ValidatingAdmissionPolicyBinding
validatingwebhookconfigurations ValidatingWebhookConfiguration
volumeattachments VolumeAttachment
volumeattributesclasses VolumeAttributesClass vac
"""
_PLURALS = {name.lower(): names[0] for names in map(str.split, _BUILT_IN.splitlines()) for name in names}


def doubt_about(kind: str) -> str | None:
    if "." in kind or kind.lower() in _PLURALS:
        return None
    return (
        f"{kind!r} is not a built-in kind; {suggest(kind, _PLURALS.values())}. "
        "Write a custom kind with its group, such as widgets.example.com"
    )
