apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
# The API server has no client certificate with which to ask for logs.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# No registry could bring an image back.
imageGCHighThresholdPercent: 100
